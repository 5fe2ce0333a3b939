// Tests that two users reach one server as two accounts of a real OpenID provider.

import assert from "node:assert/strict";
import { createPublicKey, type JsonWebKey, verify } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  ElicitationCompleteNotificationSchema,
  UrlElicitationRequiredError,
} from "@modelcontextprotocol/sdk/types.js";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { call, type Endpoint, MODERN } from "./clients/client.ts";
import { connectSdk1, typescript1 } from "./clients/typescript1.ts";
import { connectSdk2, typescript2 } from "./clients/typescript2.ts";
import { eventually } from "./support/eventually.ts";
import { Listener } from "./support/listener.ts";
import { GREENROOM, scratchFolder } from "./support/paths.ts";
import { CookieJar, Provider, SCOPE } from "./support/provider.ts";

interface Claims {
  sub: string;
  aud: string;
  exp: number;
}

const keyOf = (name: string) => `the-key-of-${name}-0123456789abcdef`;

/**
 * Starts a server that takes only the provider's live tokens for itself. Its tool `whoami` gives
 * their claims.
 */
async function tracker(t: TestContext, provider: Provider): Promise<string> {
  const { keys } = (await (await fetch(`${provider.issuer}/jwks`)).json()) as { keys: [JsonWebKey] };
  const key = createPublicKey({ key: keys[0], format: "jwk" });
  const claimsOf = (authorization = ""): Claims | undefined => {
    const [head, body = "", signature = ""] = authorization.replace("Bearer ", "").split(".");
    if (!verify("sha256", Buffer.from(`${head}.${body}`), key, Buffer.from(signature, "base64url"))) return;
    const claims = JSON.parse(Buffer.from(body, "base64url").toString()) as Claims;
    return claims.aud === `${base}/mcp` && claims.exp * 1000 > Date.now() ? claims : undefined;
  };
  const http = createServer((request, reply) => {
    const claims = claimsOf(request.headers.authorization);
    if (request.url === "/resource") {
      reply.writeHead(200, { "Content-Type": "application/json" });
      reply.end(JSON.stringify({ resource: `${base}/mcp`, authorization_servers: [provider.issuer] }));
    } else if (claims) {
      const build = () => {
        const server = new McpServer({ name: "tracker", version: "1" });
        server.registerTool("whoami", {}, () => ({
          content: [{ type: "text", text: JSON.stringify(claims) }],
        }));
        return server;
      };
      void toNodeHandler(createMcpHandler(build))(request, reply);
    } else {
      const challenge = `Bearer resource_metadata="${base}/resource", scope="${SCOPE}"`;
      reply.writeHead(401, { "WWW-Authenticate": challenge }).end();
    }
  });
  t.after(() => http.close().closeAllConnections());
  await once(http.listen(0, "127.0.0.1"), "listening");
  const base: string = `http://127.0.0.1:${(http.address() as AddressInfo).port}`;
  return `${base}/mcp`;
}

/**
 * Follows a login link as a person would. They enter their key on its page, or hand its code back.
 */
async function follow(
  link: string,
  provider: Provider,
  account: string,
  proof: { key: string } | ((code: string) => Promise<unknown>),
): Promise<void> {
  const jar = new CookieJar();
  const page = await (await jar.fetch(link)).text();
  assert.match(page, /Connect your account to tracker/);
  assert.equal((await jar.fetch(link, { method: "POST" })).status, 403);
  if (typeof proof === "function") await proof(page.match(/([\w-]+)<\/output>/)?.[1] ?? "");
  const body = new URLSearchParams(typeof proof === "function" ? {} : proof);
  const confirmed = await jar.fetch(link, { method: "POST", body });
  assert.equal(confirmed.status, 303, await confirmed.text());
  const callback = await provider.signIn(confirmed.headers.get("Location") ?? "", account, jar);
  assert.match(await (await jar.fetch(callback)).text(), /tracker is connected/);
}

test("two users reach one server as two accounts, through a restart and an expiry", async (t) => {
  const provider = await Provider.start({ tokenSeconds: 4 });
  t.after(() => provider.stop());
  const [file, data] = [join(scratchFolder(), "greenroom.json"), scratchFolder()];
  const config = {
    mcpServers: { tracker: { url: await tracker(t, provider), oauth: { mode: "user" } } },
    groups: { eng: {} },
    users: ["alice", "bob"].map((name) => ({ name, group: "eng", apiKey: keyOf(name) })),
  };
  writeFileSync(file, JSON.stringify(config));
  const args = ["serve", "--config", file, "--listen", "127.0.0.1:0", "--data-dir", data];
  let gateway = await Listener.start({ command: GREENROOM, args });
  t.after(() => gateway.stop());
  const headers = (name: string) => ({ Authorization: `Bearer ${keyOf(name)}` });
  const as = (name: string): Endpoint => ({
    transport: "http",
    url: `${gateway.url}/mcp`,
    headers: headers(name),
  });

  // Alice's client is of the legacy era: it is refused with a page to visit, and told when that is done.
  const legacy = await connectSdk1(as("alice"), { name: "alice" });
  const completed: string[] = [];
  legacy.setNotificationHandler(ElicitationCompleteNotificationSchema, ({ params }) => {
    completed.push(params.elicitationId);
  });
  const listed = async () => (await legacy.listTools()).tools.map(({ name }) => name);
  assert.deepEqual(await listed(), ["tracker_login"]);
  const refusal: unknown = await legacy.callTool({ name: "tracker_login" }).catch((error) => error);
  assert.ok(refusal instanceof UrlElicitationRequiredError, String(refusal));
  const [page] = refusal.elicitations;
  assert.ok(page);
  await follow(page.url, provider, "alice@tracker", (code) =>
    legacy.callTool({ name: "tracker_login", arguments: { code } }),
  );
  await eventually(() => assert.deepEqual(completed, [page.elicitationId]));
  await eventually(async () => assert.deepEqual(await listed(), ["tracker_whoami"]));
  await legacy.close();

  // Bob's is modern. It calls again as soon as he agrees to open the page, and that one call succeeds.
  const modern = await connectSdk2(as("bob"), { name: "bob" }, MODERN);
  const visits: Promise<void>[] = [];
  modern.setRequestHandler("elicitation/create", ({ params }) => {
    if (params.mode === "url")
      visits.push(follow(params.url, provider, "bob@tracker", { key: keyOf("bob") }));
    return { action: "accept" };
  });
  assert.match(JSON.stringify(await modern.callTool({ name: "tracker_whoami" })), /bob@tracker/);
  assert.equal((await Promise.all(visits)).length, 1);
  await modern.close();

  const accounts = async () => {
    const clients = [
      await typescript1(as("alice"), { name: "alice" }),
      await typescript2(as("bob"), { name: "bob" }, MODERN),
    ];
    const seen = await Promise.all(
      clients.map(async (it) => JSON.parse(await call(it, "tracker_whoami")) as Claims),
    );
    await Promise.all(clients.map((it) => it.close()));
    assert.deepEqual(
      seen.map(({ sub }) => sub),
      ["alice@tracker", "bob@tracker"],
    );
    return Math.max(...seen.map(({ exp }) => exp)) * 1000;
  };
  await accounts();
  assert.equal(await gateway.stop(), 0, gateway.stderr);
  gateway = await Listener.start({ command: GREENROOM, args });
  const expiry = await accounts();
  await eventually(() => assert.ok(Date.now() > expiry));
  assert.ok((await accounts()) > expiry);
  assert.equal(provider.grants.filter((grant) => grant === "authorization_code").length, 2);

  const logout = `${gateway.url}/v1/mcp/servers/tracker/logout`;
  const reply = await fetch(logout, { method: "POST", headers: headers("alice") });
  assert.deepEqual(await reply.json(), { loggedOut: true });
  assert.deepEqual(provider.revoked, ["alice@tracker"]);
  assert.doesNotMatch(gateway.stderr, /panicked|eyJ/);
});
