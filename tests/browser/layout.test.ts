// Tests that text from outside stays text, and no page outgrows its screen, however long that text
// is.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { button, dashboard, openTool, PHONE, shows, visit } from "./support/browser.ts";
import { Fixture, keyOf, user } from "./support/gateway.ts";

const hostile = (label: string) =>
  `"><img src=x onerror=alert(1)><script>${label}</script>/?#&%${"W".repeat(40)}`;

async function staysTextAndFits(page: Page, ...labels: string[]): Promise<void> {
  for (const label of labels) await shows(page.getByRole("main"), hostile(label));
  assert.equal(await page.locator("body :is(img, script)").count(), 0);
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  assert.equal(width, page.viewportSize()?.width, `${page.url()} scrolls sideways`);
}

for (const [screen, options] of Object.entries({ desktop: {}, phone: PHONE })) {
  test(`hostile names, errors, logs and schemas stay text and fit a ${screen}`, async (t) => {
    const properties = {
      [hostile("property")]: { type: "string", description: hostile("hint"), default: hostile("default") },
      choice: { enum: [hostile("choice")] },
      broken: null,
      odd: { type: "constructor", $ref: "#/$defs/__proto__", anyOf: 7, enum: "x" },
    };
    const tools = [
      {
        name: hostile("tool"),
        description: hostile("description"),
        inputSchema: { type: "object", properties },
      },
      {
        name: "shapeless",
        description: { not: "text" },
        annotations: null,
        inputSchema: { properties: [1] },
      },
    ];
    const config = {
      mcpServers: {
        [hostile("server")]: new Fixture({ tools, label: hostile("result").slice(1) }).entry,
        down: new Fixture({ die_at_start: hostile("stderr") }).entry,
      },
      groups: { [hostile("group")]: {} },
      users: [user(hostile("user"), hostile("group"), { limits: { requestsPerDay: 10 } })],
    };
    const { page, gateway } = await dashboard(t, config, options);
    await staysTextAndFits(page, "server", "stderr");
    await page.getByRole("link", { name: "Open log" }).click();
    await shows(page.getByRole("log"), hostile("stderr"));
    await staysTextAndFits(page);

    await visit(page, "Tools");
    await openTool(page, "shapeless");
    const tool = await openTool(page, hostile("tool"));
    await button(tool, "Call tool").click();
    await shows(tool.getByRole("status"), hostile("result").slice(1));
    await staysTextAndFits(page, "tool", "description", "property", "hint", "choice");

    const key = keyOf(hostile("user"));
    await gateway.call(hostile("unknown"), {}, key, await gateway.openSession(key, hostile("client")));
    await visit(page, "Calls");
    await staysTextAndFits(page, "server", "user");
    await page.getByRole("link", { name: hostile("server") }).click();
    await button(page, `Restart ${hostile("server")}`).click();
    await shows(page.getByRole("status"), `${hostile("server")} is ready`);
    await staysTextAndFits(page, "server");
    await visit(page, "Sessions");
    await shows(page.getByRole("main"), "<script>client</script>");
    await staysTextAndFits(page, "user");
    await visit(page, "Usage");
    await shows(page.getByRole("region", { name: "History" }), hostile("user"));
    await staysTextAndFits(page, "user", "group", "server");
    await visit(page, "Gateway");
    await shows(page.locator(".config"), "<script>server</script>");
    gateway.configure({ ...config, [hostile("key")]: 1 });
    await shows(page.getByRole("alert"), '"><img src');
    await staysTextAndFits(page);
  });
}

test("the theme follows the system until it is switched, and a switch is remembered", async (t) => {
  const { page } = await dashboard(t, { mcpServers: {} }, { colorScheme: "dark" });
  const theme = async () => {
    const { color, backgroundColor } = await page.evaluate(() => {
      const { color, backgroundColor } = getComputedStyle(document.body);
      return { color, backgroundColor };
    });
    const green = (rgb: string) => Number(rgb.split(",")[1]);
    assert.ok(Math.abs(green(color) - green(backgroundColor)) > 180, "text stands out from the page");
    return green(backgroundColor) < 128 ? "dark" : "light";
  };
  assert.equal(await theme(), "dark");
  await page.emulateMedia({ colorScheme: "light" });
  assert.equal(await theme(), "light");
  await button(page, "Switch theme").click();
  await page.reload();
  assert.equal(await theme(), "dark");
  await button(page, "Switch theme").click();
  assert.equal(await theme(), "light");
});
