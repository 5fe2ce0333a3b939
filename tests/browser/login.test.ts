// Tests logging in to a server and out of it, through the real pages.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { type TestContext, test } from "node:test";
import { button, row, setUp, shows, signIn } from "./support/browser.ts";
import { keyOf, user } from "./support/gateway.ts";

/**
 * Starts an MCP server that is its own OAuth provider, and lets anybody in who clicks. It is on
 * another site than the gateway.
 */
async function hosted(t: TestContext) {
  const referrers: (string | undefined)[] = [];
  const server = createServer(async (request, reply) => {
    const [{ pathname, searchParams }, body] = [new URL(request.url ?? "", base), await text(request)];
    const json = (value: object) =>
      reply.writeHead(200, { "Content-Type": "application/json" }).end(JSON.stringify(value));
    if (pathname.startsWith("/.well-known/oauth-protected-resource")) {
      json({ resource: `${base}/mcp`, authorization_servers: [base], scopes_supported: ["issues"] });
    } else if (pathname === "/.well-known/oauth-authorization-server") {
      json({
        issuer: base,
        authorization_endpoint: `${base}/authorize`,
        token_endpoint: `${base}/token`,
        response_types_supported: ["code"],
        code_challenge_methods_supported: ["S256"],
      });
    } else if (pathname === "/authorize") {
      referrers.push(request.headers.referer);
      const back = `${searchParams.get("redirect_uri")}?code=c&amp;state=${searchParams.get("state")}`;
      reply.writeHead(200, { "Content-Type": "text/html" }).end(`<a href="${back}">Allow</a>`);
    } else if (pathname === "/token") {
      json({ access_token: "token", token_type: "Bearer", expires_in: 3600, scope: "issues" });
    } else if (request.headers.authorization !== "Bearer token") {
      reply.writeHead(pathname === "/mcp" ? 401 : 404, { "WWW-Authenticate": "Bearer" }).end();
    } else {
      const { id, method } = JSON.parse(body || "{}") as { id?: number; method?: string };
      const serverInfo = { name: "tracker", version: "1" };
      const hello = { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo };
      const tools = [{ name: "search", inputSchema: { type: "object" } }];
      if (id === undefined) reply.writeHead(request.method === "POST" ? 202 : 405).end();
      else json({ jsonrpc: "2.0", id, result: method === "initialize" ? hello : { tools } });
    }
  });
  t.after(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const base: string = `http://localhost:${(server.address() as AddressInfo).port}`;
  return { url: `${base}/mcp`, referrers };
}

for (const [mode, whom] of [
  ["shared", "everybody"],
  ["user", "<b>alice"],
] as const) {
  test(`an admin logs in to a server in the mode ${mode}, is named for it, and logs out`, async (t) => {
    const { url, referrers } = await hosted(t);
    const { page, gateway, faults } = await setUp(t, {
      mcpServers: { tracker: { url, protocol: "legacy", oauth: { mode, clientId: "greenroom" } } },
      groups: { eng: {} },
      users: [user("<b>alice", "eng", { admin: true })],
    });
    await signIn(page, `${gateway.url}/admin`, keyOf("<b>alice"));
    await shows(row(page, "tracker"), "unauthorized");
    assert.equal(await page.locator(".trouble").count(), mode === "shared" ? 1 : 0);
    await row(page, "tracker").getByRole("link").first().click();
    const logins = page.getByRole("region", { name: "Logins" });
    await shows(logins, "Nobody has logged in.");

    const [tab] = await Promise.all([page.waitForEvent("popup"), button(page, "Log in to tracker").click()]);
    tab.on("console", (message) => message.text().includes("Security Policy") && faults.push(message.text()));
    await button(tab, "Continue as <b>alice").click();
    await tab.getByRole("link", { name: "Allow" }).click();
    await shows(tab.getByRole("heading"), "tracker is connected");
    assert.deepEqual(referrers, [undefined]);
    await tab.close();

    await shows(row(logins, "<b>alice"), "issues");
    await shows(page.locator(".badge"), "ready");
    await button(logins, `Log out ${whom}`).click();
    await shows(logins, "Nobody has logged in.");
    await shows(page.locator(".badge"), "unauthorized");
  });
}

test("a link from elsewhere asks for proof, and takes only its own user's key", async (t) => {
  const { url } = await hosted(t);
  const { page, gateway, faults } = await setUp(t, {
    mcpServers: { tracker: { url, protocol: "legacy", oauth: { mode: "user", clientId: "greenroom" } } },
    groups: { eng: {} },
    users: [user("alice", "eng"), user("bob", "eng")],
  });
  const headers = { Authorization: `Bearer ${keyOf("alice")}` };
  const reply = await fetch(`${gateway.url}/v1/mcp/servers/tracker/login`, { method: "POST", headers });
  await page.goto(((await reply.json()) as { url: string }).url);
  const code = await page.getByLabel("Code", { exact: true }).innerText();
  assert.match(code, /^\w{4}-\w{4}-\w{4}$/);
  const enter = async (name: string) => {
    await page.getByLabel("your Greenroom key").fill(keyOf(name));
    await button(page, "Continue as alice").click();
  };
  await enter("bob");
  await shows(page.getByRole("alert"), "not this user's key");
  await shows(page.getByLabel("Code", { exact: true }), code);
  await enter("alice");
  await page.getByRole("link", { name: "Allow" }).click();
  await shows(page.getByRole("heading"), "tracker is connected");
  assert.deepEqual(faults, []);
});
