// Acts as the client that the conformance suite starts: `wrapper.ts REVISION URL`. It puts a
// gateway before the suite's server at URL and uses all that the server offers, through a client of
// the given revision.

import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { MODERN } from "../clients/client.ts";
import { connectSdk1 } from "../clients/typescript1.ts";
import { connectSdk2 } from "../clients/typescript2.ts";
import { Gateway } from "../support/gateway.ts";

interface ToolCall {
  name: string;
  arguments: Record<string, unknown>;
}

const ARGUMENTS: Record<string, ToolCall["arguments"]> = {
  add_numbers: { a: 2, b: 3 },
  valid_tool: { region: "north" },
};

const [revision, url] = process.argv.slice(2);
const prescribed: ToolCall[] | undefined = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}").toolCalls;

/**
 * Connects a client that accepts every form as it stands. The 1.x SDK knows nothing of the modern
 * rules.
 */
async function connect(gateway: Gateway) {
  const [endpoint, persona] = [gateway.http("/mcp/suite"), { name: "alice" }];
  const accept = () => ({ action: "accept", content: {} }) as const;
  if (revision === MODERN) {
    const sdk = await connectSdk2(endpoint, persona, MODERN);
    sdk.setRequestHandler("elicitation/create", accept);
    return sdk;
  }
  const sdk = await connectSdk1(endpoint, persona);
  sdk.setRequestHandler(ElicitRequestSchema, accept);
  return sdk;
}

async function useEverything(client: Awaited<ReturnType<typeof connect>>): Promise<void> {
  const offers = client.getServerCapabilities();
  const { tools } = await client.listTools();
  // This scenario's server lists a tool and cannot run it.
  if (process.env.MCP_CONFORMANCE_SCENARIO === "json-schema-ref-no-deref") return;
  for (const call of prescribed ?? tools.map(({ name }) => ({ name, arguments: ARGUMENTS[name] ?? {} }))) {
    await client.callTool(call);
  }
  if (offers?.resources) {
    for (const { uri } of (await client.listResources()).resources) await client.readResource({ uri });
  }
  if (offers?.prompts) {
    for (const { name } of (await client.listPrompts()).prompts) await client.getPrompt({ name });
  }
}

const gateway = await Gateway.start({ mcpServers: { suite: { url } } });
try {
  const client = await connect(gateway);
  await useEverything(client).finally(() => client.close());
} finally {
  await gateway.stop();
}
