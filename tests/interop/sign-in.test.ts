// Tests that the SDKs' clients sign in to the gateway through a real OpenID provider.

import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import * as v2 from "@modelcontextprotocol/client";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CLIENT_INFO, LEGACY, MODERN } from "./clients/client.ts";
import { everything } from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import { Gateway } from "./support/gateway.ts";
import { Provider, SCOPE } from "./support/provider.ts";

/** Nothing listens there: the browser stops at the redirect. */
const CALLBACK = "http://127.0.0.1/callback";

/** Returns the state that an application keeps for the SDK, which does the rest. */
function application(provider: Provider, account: string) {
  let information: v2.OAuthClientInformationMixed | undefined;
  let tokens: v2.OAuthTokens | undefined;
  let verifier = "";
  const self = {
    callback: new URLSearchParams(),
    redirectUrl: CALLBACK,
    clientMetadata: {
      redirect_uris: [CALLBACK],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
    },
    clientInformation: () => information,
    saveClientInformation(saved: v2.OAuthClientInformationMixed) {
      information = saved;
    },
    tokens: () => tokens,
    saveTokens(saved: v2.OAuthTokens) {
      tokens = saved;
    },
    codeVerifier: () => verifier,
    saveCodeVerifier(saved: string) {
      verifier = saved;
    },
    async redirectToAuthorization(url: URL) {
      self.callback = (await provider.signIn(url, account)).searchParams;
    },
  };
  return self;
}

type Application = ReturnType<typeof application>;

async function signIn1(url: URL, authProvider: Application) {
  const transport = () => new StreamableHTTPClientTransport(url, { authProvider });
  const first = transport();
  await assert.rejects(new Client1(CLIENT_INFO).connect(first), /Unauthorized/);
  await first.finishAuth(authProvider.callback.get("code") ?? "");
  const client = new Client1(CLIENT_INFO);
  await client.connect(transport());
  return client;
}

async function signIn2(url: URL, authProvider: Application) {
  const transport = () => new v2.StreamableHTTPClientTransport(url, { authProvider });
  const sdk = () => new v2.Client(CLIENT_INFO, { versionNegotiation: { mode: "auto" } });
  const first = transport();
  await assert.rejects(sdk().connect(first), /Unauthorized/);
  await first.finishAuth(authProvider.callback);
  const client = sdk();
  await client.connect(transport());
  assert.equal(client.getNegotiatedProtocolVersion(), MODERN);
  return client;
}

describe("sign-in at a real OpenID provider", () => {
  let provider: Provider;
  let gateway: Gateway;

  before(async () => {
    provider = await Provider.start({ groups: { alice: ["eng"] }, tokenSeconds: 4 });
    const config = (audience: string) => ({
      mcpServers: { everything: everything() },
      groups: { eng: {} },
      oidc: { issuer: provider.issuer, audience, scopes: [SCOPE] },
    });
    gateway = await Gateway.start(config("not known until it listens"));
    await gateway.reload(config(gateway.http().url));
  });
  after(() => Promise.all([gateway.stop(), provider.stop()]));

  for (const [era, signIn] of [
    [LEGACY, signIn1],
    [MODERN, signIn2],
  ] as const) {
    for (const [path, name] of [
      ["/mcp", "everything_echo"],
      ["/mcp/everything", "echo"],
    ] as const) {
      it(`a client of ${era} goes from 401 to a call on ${path}, and through an expiry`, async (t) => {
        const app = application(provider, "alice");
        const client = await signIn(new URL(gateway.http(path).url), app);
        t.after(() => client.close());
        const echo = async () => {
          const result = await client.callTool({ name, arguments: { message: "hi" } });
          assert.deepEqual(result.content, [{ type: "text", text: "Echo: hi" }]);
        };
        await echo();

        const headers = { Authorization: `Bearer ${app.tokens()?.access_token}` };
        await eventually(async () => {
          const reply = await fetch(gateway.http(path).url, { method: "POST", headers, body: "{}" });
          assert.match(await reply.text(), /has expired/);
        });
        await echo();
        assert.equal(provider.grants.at(-1), "refresh_token");
      });
    }
  }
});
