// Acts as the client in the authorization scenarios: `auth-wrapper.ts URL`. It puts a gateway
// before the suite's server at URL, calls each tool, and plays the browser whenever a login is
// asked for.

import assert from "node:assert/strict";
import { eventually } from "../support/eventually.ts";
import { Gateway } from "../support/gateway.ts";

const MAX_LOGINS = 3;

interface Answer {
  result?: { tools?: { name: string }[]; isError?: boolean };
}

const scenario = process.env.MCP_CONFORMANCE_SCENARIO ?? "";
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const needsLogin = !scenario.startsWith("auth/client-credentials");
const oauth = {
  mode: needsLogin ? "shared" : "clientCredentials",
  clientId: context.client_id,
  clientSecret: context.client_secret,
  privateKey: context.private_key_pem,
  // This scenario compares the URL with its own, and never fetches it.
  clientMetadataUrl:
    scenario === "auth/basic-cimd" ? "https://conformance-test.local/client-metadata.json" : undefined,
};
const gateway = await Gateway.start({ mcpServers: { suite: { url: process.argv[2], oauth } } });

async function post<T>(path: string, body?: object): Promise<T> {
  const { url, headers } = gateway.http(path);
  const json = { ...headers, "Content-Type": "application/json" };
  const reply = await fetch(url, { method: "POST", headers: json, body: JSON.stringify(body) });
  return (await reply.json()) as T;
}

async function logIn(): Promise<void> {
  let cookie = "";
  const visit = async (url: string, method = "GET") => {
    const reply = await fetch(url, { method, headers: { cookie }, redirect: "manual" });
    const text = (await reply.text()).replace(/<style>.*<\/style>/s, "");
    assert.ok(reply.status < 400, `HTTP ${reply.status}: ${text}`);
    cookie = reply.headers.get("set-cookie")?.split(";")[0] ?? cookie;
    return { text, location: reply.headers.get("location") };
  };
  const { url } = await post<{ url: string }>("/v1/mcp/servers/suite/login");
  const code = (await visit(url)).text.match(/([\w-]+)<\/output>/)?.[1];
  await post("/v1/mcp/servers/suite/login/confirm", { code });
  let next = (await visit(url, "POST")).location;
  while (next) next = (await visit(next)).location;
}

/** Returns what went wrong. */
async function useTools(): Promise<string | undefined> {
  const ask = (method: string, params = {}) =>
    post<Answer>("/mcp/suite", { jsonrpc: "2.0", id: 1, method, params });
  await eventually(async () => assert.notEqual((await gateway.status("suite")).state, "starting"));
  const listed = await ask("tools/list");
  const tools = listed.result?.tools?.filter(({ name }) => name !== "suite_login") ?? [];
  for (const { name } of tools) {
    const answer = await ask("tools/call", { name, arguments: {} });
    if (!answer.result || answer.result.isError) return JSON.stringify(answer);
  }
  return tools.length > 0 ? undefined : JSON.stringify(listed);
}

try {
  let failure = await useTools();
  for (let logins = 0; needsLogin && failure && logins < MAX_LOGINS; logins++) {
    await logIn();
    failure = await useTools();
  }
  assert.equal(failure, undefined, `no login was enough: ${failure}`);
} finally {
  await gateway.stop();
}
