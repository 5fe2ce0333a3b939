// Tests finding a tool, and trying it with a form made from its schema.

import assert from "node:assert/strict";
import { test } from "node:test";
import { button, dashboard, openTool, shows, visit } from "./support/browser.ts";
import { Fixture } from "./support/gateway.ts";

const inputSchema = {
  type: "object",
  required: ["title"],
  $defs: { Priority: { type: "string", enum: ["low", "high"] } },
  properties: {
    title: { type: "string" },
    project: { anyOf: [{ type: "integer" }, { type: "null" }] },
    weight: { type: ["number", "null"] },
    priority: { $ref: "#/$defs/Priority" },
    urgent: { type: "boolean", default: true },
    labels: { type: "array", items: { type: "string" } },
    untouched: { type: "string", default: "left out" },
  },
};

test("search narrows by every word, and by server", async (t) => {
  const { page } = await dashboard(t, {
    mcpServers: { files: new Fixture().entry, notes: new Fixture().entry },
  });
  await visit(page, "Tools");
  await shows(page.getByRole("main"), "36 tools");
  await page.getByLabel("Search").fill("answers NEVER");
  assert.deepEqual(await page.locator(".tool:visible code").allInnerTexts(), ["hang", "hang"]);
  await page.getByLabel("Server").selectOption("notes");
  await shows(page.getByRole("main"), /1 of 36 tools\s+hang\s+notes/);
});

test("the form sends each field as its type, and nothing until it is valid", async (t) => {
  const fixture = new Fixture({ tools: [{ name: "create", inputSchema }] });
  const { page } = await dashboard(t, { mcpServers: { tracker: fixture.entry } });
  await visit(page, "Tools");
  const tool = await openTool(page, "create");
  const input = (name: string) => tool.getByRole("textbox", { name });
  await input("project").fill("1.5");
  await input("labels").fill("[oops");
  await button(tool, "Call tool").click();
  assert.equal(await tool.locator(":is(input, textarea):invalid").count(), 3);
  assert.equal(await tool.getByRole("status").innerText(), "");

  await input("title").fill('Say "hi"\nagain');
  await input("project").fill("9007199254740993");
  await input("weight").fill(" 2.5 ");
  await tool.getByLabel("priority").selectOption({ label: "high" });
  await tool.getByLabel("urgent").selectOption({ label: "false" });
  await input("labels").fill('["a", 1]');
  await button(tool, "Call tool").click();
  await shows(tool.getByRole("status"), '"project":9007199254740993');
  const { project: _, ...rest } = JSON.parse(
    await tool.getByRole("status").locator("pre").first().innerText(),
  ).arguments;
  assert.deepEqual(rest, {
    title: 'Say "hi"\nagain',
    weight: 2.5,
    priority: "high",
    urgent: false,
    labels: ["a", 1],
  });

  await tool.getByLabel("Edit as JSON").check();
  assert.match(await input("Arguments as JSON").inputValue(), /"priority": "high"/);
  await input("Arguments as JSON").fill('{"extra": true}');
  await button(tool, "Call tool").click();
  await shows(tool.getByRole("status"), '"arguments":{"extra":true}');
});

test("a tool's error, a server's error and an image each show as what they are", async (t) => {
  const { page } = await dashboard(t, { mcpServers: { files: new Fixture().entry } });
  await visit(page, "Tools");
  const call = async (name: string, args: object) => {
    const tool = await openTool(page, name);
    await tool.getByLabel("Arguments as JSON").fill(JSON.stringify(args));
    await button(tool, "Call tool").click();
    return tool.getByRole("status");
  };
  await shows(
    await call("fault", { fault: "Error", code: -32000, message: "out of order" }),
    /^error.*out of order/s,
  );

  const data = (
    await page.screenshot({ clip: { x: 0, y: 0, width: 7, height: 7 }, caret: "initial" })
  ).toString("base64");
  const content = [
    { type: "text", text: "no such file" },
    { type: "image", mimeType: "image/png", data },
  ];
  const result = await call("result", { result: { isError: true, content } });
  await shows(result, /^tool error.*no such file/s);
  const width = (image: HTMLImageElement) => image.decode().then(() => image.naturalWidth);
  assert.equal(await result.getByRole("img").evaluate(width), 7);
});
