// Tests usage against limits, and over a range of days.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { button, dashboard, row, shows, visit } from "./support/browser.ts";
import { Fixture, keyOf, user } from "./support/gateway.ts";

const config = () => ({
  mcpServers: { files: new Fixture().entry },
  groups: { eng: { limits: { requestsPerDay: 1000 } } },
  users: [user("alice", "eng", { limits: { requestsPerDay: 2 } }), user("=1+1", "eng")],
});

test("users and groups are shown against their limits as they spend them", async (t) => {
  const { page, gateway } = await dashboard(t, config());
  await visit(page, "Usage");
  const alice = row(page.getByRole("region", { name: "Users" }), "alice");
  await shows(alice, "0 of 2");
  for (const name of ["alice", "alice", "=1+1"]) await gateway.call("files_echo", {}, keyOf(name));
  await shows(alice, "2 of 2, spent");
  assert.equal(await alice.getByRole("progressbar").evaluate((bar: HTMLProgressElement) => bar.position), 1);
  await shows(row(page.getByRole("region", { name: "Groups" }), "eng"), "3 of 1,000");
});

test("a range is shown and downloaded as asked, and a name in the CSV is never a formula", async (t) => {
  const { page, gateway } = await dashboard(t, config());
  for (const name of ["alice", "alice", "=1+1"]) await gateway.call("files_echo", {}, keyOf(name));
  await visit(page, "Usage");
  const history = page.getByRole("region", { name: "History" });
  await history.getByLabel("server").check();
  await shows(history, /alice\s+files\s+2.*Requests in all: 3/s);

  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
  assert.match(download.suggestedFilename(), /^greenroom-usage-\d{4}-\d\d-01-\d{4}-\d\d-\d\d\.csv$/);
  const csv = readFileSync(await download.path(), "utf8");
  assert.match(csv, /^alice,files,2,/m);
  assert.match(csv, /^"?'=1\+1"?,files,1,/m);

  await button(page, "Last month").click();
  await shows(history, "No requests on these days");
  await history.getByLabel("From").fill("");
  await shows(history, "Choose a first and a last day");
});
