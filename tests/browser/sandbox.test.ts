// Tests that the dashboard shows what confines each server.

import { test } from "node:test";
import { dashboard, row, shows, visit } from "./support/browser.ts";
import { Fixture } from "./support/gateway.ts";

test("the overview and a server's page show its sandbox", async (t) => {
  const narrow = new Fixture();
  const { page } = await dashboard(t, {
    mcpServers: {
      narrow: { ...narrow.entry, sandbox: { write: [narrow.folder], read: [], network: false } },
      unconfined: { ...new Fixture().entry, sandbox: false },
    },
  });
  await shows(row(page, "narrow"), "narrowed, no network");
  await shows(row(page, "unconfined"), /\boff\b/);

  await page.getByRole("link", { name: "narrow", exact: true }).first().click();
  await shows(page.getByRole("main"), new RegExp(`Writes\\s+${narrow.folder}\\s+Network\\s+no`));

  await visit(page, "Overview");
  await page.getByRole("link", { name: "unconfined", exact: true }).first().click();
  await shows(page.getByRole("main"), "Nothing confines this server");
});
