// Tests that the page works by keyboard, and its updates leave alone what the operator is doing.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Locator, Page } from "playwright-core";
import { eventually } from "../interop/support/eventually.ts";
import { button, dashboard, hasFocus, openTool, row, shows, visit } from "./support/browser.ts";
import { Fixture } from "./support/gateway.ts";

async function tabTo(page: Page, target: Locator, key = "Tab"): Promise<void> {
  await target.waitFor();
  for (let presses = 0; !(await hasFocus(target)); presses++) {
    assert.ok(presses < 30, `${key} never reaches ${target}`);
    await page.keyboard.press(key);
  }
  assert.equal(await target.evaluate((node) => getComputedStyle(node).outlineStyle), "solid");
}

test("the keyboard alone reads a chart, restarts a server and calls a tool", async (t) => {
  const tools = [{ name: "echo", inputSchema: { type: "object", properties: { text: { type: "string" } } } }];
  const { page } = await dashboard(t, { mcpServers: { files: new Fixture({ tools }).entry } });
  const chart = page.getByRole("figure", { name: "Requests" });
  await tabTo(page, chart);
  await page.keyboard.press("ArrowLeft");
  await shows(chart, /at \d\d:\d\d:\d\d/);

  const restart = button(page, "Restart files");
  await tabTo(page, restart);
  await page.keyboard.press("Enter");
  await shows(page.getByRole("status"), "files is ready");
  assert.ok(await hasFocus(restart));

  await tabTo(page, page.getByRole("link", { name: "Tools" }), "Shift+Tab");
  await page.keyboard.press("Enter");
  await tabTo(page, page.locator(".tool > summary"));
  await page.keyboard.press("Enter");
  await tabTo(page, page.getByRole("textbox", { name: "text" }));
  await page.keyboard.type("typed by hand");
  await tabTo(page, button(page, "Call tool"));
  await page.keyboard.press("Enter");
  await shows(page.getByRole("status", { name: "Result" }), /ok.*typed by hand/s);
});

test("a focused row keeps the focus when rows and cards appear above it", async (t) => {
  const files = new Fixture().entry;
  const { page, gateway } = await dashboard(t, { mcpServers: { files } });
  const restart = button(page, "Restart files");
  await restart.focus();
  gateway.configure({ mcpServers: { archive: { command: "no-such-command" }, files } });
  await shows(page.getByRole("article"), "no-such-command");
  assert.ok(await hasFocus(restart));
});

test("a half-filled form keeps its text, focus and place through a restart and a new tool list", async (t) => {
  const fixture = new Fixture();
  const { page, gateway } = await dashboard(t, { mcpServers: { files: fixture.entry } });
  await visit(page, "Tools");
  const region = (await openTool(page, "regional")).getByRole("textbox", { name: "region" });
  await region.fill("eu-we");
  const before = await region.boundingBox();
  assert.ok((await page.evaluate(() => scrollY)) > 0);

  gateway.configure({
    mcpServers: { archive: new Fixture().entry, files: { ...fixture.entry, env: { A: "b" } } },
  });
  await shows(page.getByRole("main"), "36 tools");
  await page.keyboard.type("st");
  assert.equal(await region.last().inputValue(), "eu-west");
  const after = await region.last().boundingBox();
  assert.ok(before && after && Math.abs(before.y - after.y) < 2, "the field is where it was");
});

test("the log follows new lines, except while it is scrolled up", async (t) => {
  const { page, gateway } = await dashboard(t, { mcpServers: { files: new Fixture().entry } });
  await page.getByRole("link", { name: "files" }).click();
  const log = page.getByRole("log");
  const print = async (text: string) => {
    await gateway.call("files_stderr", { text, times: 40 });
    await eventually(async () => assert.equal(await log.getByText(text).count(), 40));
  };
  await print("first");
  assert.ok(
    await log.evaluate(
      (pane) => pane.scrollTop > 0 && pane.scrollHeight - pane.scrollTop < pane.clientHeight + 2,
    ),
  );
  await log.evaluate((pane) => pane.scrollTo(0, 100));
  await print("second");
  assert.equal(await log.evaluate((pane) => pane.scrollTop), 100);
});

test("calls arrive as they happen, and a pause holds them back", async (t) => {
  const { page, gateway } = await dashboard(t, { mcpServers: { files: new Fixture().entry } });
  await gateway.call("files_echo");
  await gateway.call("files_fault", { fault: "Error", code: -32603, message: "no" });
  await shows(page.getByRole("figure", { name: "Errors" }), "1 of 2 requests");
  await shows(page.getByRole("figure", { name: "Latency" }), /s median · .* p99/);

  await visit(page, "Calls");
  await row(page, "echo").waitFor();
  await page.getByLabel("Pause").check();
  await gateway.call("files_count");
  // Reads never overlap, so once a later one begins, the one that saw the call has been dealt with.
  await page.waitForResponse(
    async (reply) => reply.url().includes("/calls") && /"count"/.test(await reply.text()),
  );
  await page.waitForRequest(/\/calls/);
  assert.equal(await row(page, "count").count(), 0);
  await page.getByLabel("Pause").uncheck();
  await row(page, "count").waitFor();
  await page.getByLabel("User").fill("nobody");
  await shows(page.getByRole("main"), "No recent call matches");
});
