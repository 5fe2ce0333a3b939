// Tests reading what a server has changed, and approving exactly that.

import assert from "node:assert/strict";
import { test } from "node:test";
import { button, dashboard, row, shows } from "./support/browser.ts";
import { Fixture } from "./support/gateway.ts";

const saying = (description: string) => ({
  tools: [{ name: "read", description, inputSchema: { type: "object" } }],
});

test("a withheld change is shown with nothing invisible, and only what was shown is approved", async (t) => {
  const fixture = new Fixture(saying("Reads"));
  const { page, gateway } = await dashboard(t, {
    mcpServers: { files: { ...fixture.entry, approval: "required" } },
  });
  const reword = async (description: string) => {
    fixture.script(saying(description));
    const headers = { Authorization: `Bearer ${gateway.key}` };
    const reply = await fetch(`${gateway.url}/admin/api/servers/files/restart`, { method: "POST", headers });
    assert.equal(reply.status, 200);
  };
  assert.ok((await gateway.call("files_read")).result);
  await reword("Reads\u200b <b>all</b>");
  await row(page, "files").getByRole("link", { name: "1 withheld" }).click();
  const approval = page.getByRole("region", { name: "Approval" });
  await shows(approval.locator("pre.bad"), '"Reads",');
  await shows(approval.locator("pre.good"), '"Reads\\u{200b} <b>all</b>",');

  await reword("Something else");
  await button(approval, "Show what is withheld now").click();
  await shows(approval.locator("pre.good"), "Something else");
  assert.ok((await gateway.call("files_read")).error);
  await button(approval, "Approve 1 change").click();
  await shows(approval, "Nothing is withheld.");
  assert.ok((await gateway.call("files_read")).result);
});
