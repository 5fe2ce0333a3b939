// Adapts the TypeScript SDK 2.x to the shared client interface.

import assert from "node:assert/strict";
import {
  Client as Sdk,
  SSEClientTransport,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import * as shared from "./client.ts";

function transport(endpoint: shared.Endpoint) {
  if (endpoint.transport === "stdio") return new StdioClientTransport({ ...endpoint, stderr: "ignore" });
  const options = { requestInit: { headers: endpoint.headers } };
  return endpoint.transport === "sse"
    ? new SSEClientTransport(new URL(endpoint.url), options)
    : new StreamableHTTPClientTransport(new URL(endpoint.url), options);
}

/** Connects the SDK's own client. */
export async function connectSdk2(
  endpoint: shared.Endpoint,
  persona: shared.Persona,
  revision: shared.Revision,
): Promise<Sdk> {
  const sdk = new Sdk(shared.CLIENT_INFO, {
    capabilities: shared.capabilities(persona),
    versionNegotiation: { mode: revision === shared.MODERN ? "auto" : "legacy" },
  });
  sdk.setRequestHandler("elicitation/create", ({ params }) => shared.elicitationAnswer(persona, params.mode));
  sdk.setRequestHandler("sampling/createMessage", () => shared.samplingAnswer(persona));
  if (persona.roots) sdk.setRequestHandler("roots/list", () => shared.rootsAnswer(persona.roots));
  await sdk.connect(transport(endpoint));
  const negotiated = sdk.getNegotiatedProtocolVersion();
  if (negotiated !== revision) await sdk.close();
  assert.equal(negotiated, revision);
  return sdk;
}

/** Connects a client of this SDK behind the shared interface. */
export async function typescript2(
  endpoint: shared.Endpoint,
  persona: shared.Persona,
  revision: shared.Revision,
): Promise<shared.Client> {
  const sdk = await connectSdk2(endpoint, persona, revision);
  return {
    listTools: async () => (await sdk.listTools()).tools,
    callTool: (name, args, options) => sdk.callTool({ name, arguments: args }, options),
    async subscribe(uri, onUpdate) {
      sdk.setNotificationHandler("notifications/resources/updated", ({ params }) => onUpdate(params.uri));
      if (revision === shared.MODERN) await sdk.listen({ resourceSubscriptions: [uri] });
      else await sdk.subscribeResource({ uri });
    },
    changeRoots(roots) {
      persona.roots = roots;
      return sdk.sendRootsListChanged();
    },
    close: () => sdk.close(),
  };
}
