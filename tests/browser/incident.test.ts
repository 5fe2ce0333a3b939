// Tests an incident: something breaks, the dashboard shows the cause, and then shows the recovery.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually } from "../interop/support/eventually.ts";
import { button, dashboard, openTool, row, shows, visit } from "./support/browser.ts";
import { Fixture } from "./support/gateway.ts";

test("a server breaks, the cause and the fix are on screen, and restart brings calls back", async (t) => {
  const { folder, entry } = new Fixture();
  const command = join(folder, "tracker-mcp");
  writeFileSync(command, `#!/bin/sh\nexec "${entry.command}" "$@"\n`, { mode: 0o755 });
  const { page, gateway } = await dashboard(t, {
    mcpServers: { files: new Fixture().entry, tracker: { ...entry, command } },
  });
  const headline = page.getByRole("heading", { level: 1 });
  await shows(headline, "Every server is ready");

  chmodSync(command, 0o644);
  await gateway.call("tracker_crash");
  await shows(headline, "1 server needs attention");
  const card = page.getByRole("article", { name: "tracker" });
  await shows(card, /failed.*Why.*permission denied/is);
  const headers = { Authorization: `Bearer ${gateway.key}` };
  const { advice } = await (await fetch(`${gateway.url}/admin/api/servers/tracker`, { headers })).json();
  await shows(card, advice.replaceAll("`", "").slice(1));
  const box = await card.boundingBox();
  assert.ok(box && box.y + box.height < 400, "the card is at the top of the first screen");
  assert.equal(await page.title(), "(1) Overview · Greenroom");
  assert.ok((await gateway.call("tracker_echo")).error);

  await button(card, "Restart tracker").click();
  await shows(page.getByRole("status"), /Could not restart tracker: .*permission denied/is);

  chmodSync(command, 0o755);
  await button(card, "Restart tracker").click();
  await shows(headline, "Every server is ready");
  assert.equal(await card.count(), 0);
  assert.equal((await gateway.call("tracker_echo", { text: "back" })).result?.content[0]?.text, "back");
  await visit(page, "Calls");
  await shows(row(page, "tracker").first(), /echo\s+ok/);
  await page.getByLabel("Only failures").check();
  await shows(row(page, "tracker").first(), /error/);
});

test("a crash loop shows the server's last words and the next try", async (t) => {
  const fixture = new Fixture({ die_at_start: "fatal: DATABASE_URL is not set" });
  const { page } = await dashboard(t, { mcpServers: { db: fixture.entry } });
  await shows(page.getByRole("article", { name: "db" }), /DATABASE_URL is not set.*next try in \d+ s/is);
  await page.getByRole("link", { name: "Open log" }).click();
  await shows(page.getByRole("log"), /stderr\s+fatal: DATABASE_URL is not set/);
});

test("stop and start act on the server", async (t) => {
  const { page, gateway } = await dashboard(t, { mcpServers: { files: new Fixture().entry } });
  await page.getByRole("link", { name: "files" }).click();
  await button(page, "Stop files").click();
  await shows(page.getByRole("status"), "files is stopped");
  assert.match((await gateway.call("files_echo")).error?.message ?? "", /stopped/);
  await button(page, "Start files").click();
  await shows(page.getByRole("status"), "files is ready");
  assert.ok((await gateway.call("files_echo")).result);
});

test("a rejected reload has a banner on every page until a good one", async (t) => {
  const mcpServers = { files: new Fixture().entry };
  const { page, gateway } = await dashboard(t, { mcpServers });
  gateway.configure({ mcpServers, timeoots: {} });
  const banner = page.getByRole("alert");
  await shows(banner, /The new config was rejected.*timeoots/s);
  await visit(page, "Tools");
  await openTool(page, "echo");
  await button(page, "Reload config").click();
  await shows(page.locator(".toasts"), /not reloaded.*timeoots/s);
  assert.equal(await banner.count(), 1);

  gateway.configure({ mcpServers: { ...mcpServers, notes: new Fixture().entry } });
  await button(page, "Reload config").click();
  await shows(page.locator(".toasts"), "Config reloaded");
  await banner.waitFor({ state: "detached" });
  await shows(page.locator(".tools"), "notes");
  await visit(page, "Gateway");
  await shows(page.locator(".config"), '"notes"');
});

test("a store that cannot be written has a banner", async (t) => {
  const { page, gateway } = await dashboard(t, { mcpServers: { files: new Fixture().entry } });
  execFileSync("prlimit", ["--pid", gateway.pid, "--fsize=0"]);
  await eventually(async () => {
    assert.ok((await gateway.call("files_echo")).result);
    assert.match((await page.getByRole("alert").allInnerTexts()).join(), /Usage is not being saved/);
  });
});

test("the page says when the gateway is gone, and follows it again when it is back", async (t) => {
  const { page, gateway } = await dashboard(t, { mcpServers: { files: new Fixture().entry } });
  await gateway.stop();
  await shows(page.getByRole("alert"), "The gateway is not answering");
  await shows(row(page, "files"), "stdio");

  gateway.configure({ mcpServers: { notes: new Fixture().entry } });
  await gateway.start();
  await shows(page.getByRole("banner"), "Live");
  await shows(row(page, "notes"), "ready");
  assert.equal(await page.getByRole("alert").count(), 0);
});
