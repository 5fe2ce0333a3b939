// Adapts the TypeScript SDK 1.x to the shared client interface.

import { Client as Sdk } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import * as shared from "./client.ts";

function transport(endpoint: shared.Endpoint) {
  if (endpoint.transport === "stdio") return new StdioClientTransport({ ...endpoint, stderr: "ignore" });
  const Transport = endpoint.transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  return new Transport(new URL(endpoint.url), { requestInit: { headers: endpoint.headers } });
}

/** Connects the SDK's own client. */
export async function connectSdk1(endpoint: shared.Endpoint, persona: shared.Persona): Promise<Sdk> {
  const sdk = new Sdk(shared.CLIENT_INFO, { capabilities: shared.capabilities(persona) });
  sdk.setRequestHandler(types.ElicitRequestSchema, ({ params }) =>
    shared.elicitationAnswer(persona, params.mode),
  );
  sdk.setRequestHandler(types.CreateMessageRequestSchema, () => shared.samplingAnswer(persona));
  if (persona.roots)
    sdk.setRequestHandler(types.ListRootsRequestSchema, () => shared.rootsAnswer(persona.roots));
  await sdk.connect(transport(endpoint));
  return sdk;
}

/** Connects a client of this SDK behind the shared interface. */
export async function typescript1(
  endpoint: shared.Endpoint,
  persona: shared.Persona,
): Promise<shared.Client> {
  const sdk = await connectSdk1(endpoint, persona);
  return {
    listTools: async () => (await sdk.listTools()).tools,
    callTool: async (name, args, options) =>
      types.CallToolResultSchema.parse(await sdk.callTool({ name, arguments: args }, undefined, options)),
    async subscribe(uri, onUpdate) {
      sdk.setNotificationHandler(types.ResourceUpdatedNotificationSchema, ({ params }) =>
        onUpdate(params.uri),
      );
      await sdk.subscribeResource({ uri });
    },
    changeRoots(roots) {
      persona.roots = roots;
      return sdk.sendRootsListChanged();
    },
    close: () => sdk.close(),
  };
}
