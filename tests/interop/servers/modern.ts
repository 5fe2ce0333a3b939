// Implements a server on the TypeScript SDK 2.x that speaks 2026-07-28 and nothing older:
// `modern.ts stdio|http`.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  type CallToolResult,
  createMcpHandler,
  type InputRequest,
  inputRequired,
  McpServer,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const QUESTIONS: Record<string, InputRequest> = {
  elicit: inputRequired.elicit({ message: "Who are you?", requestedSchema: z.object({ name: z.string() }) }),
  sample: inputRequired.createMessage({
    messages: [{ role: "user", content: { type: "text", text: "Say something" } }],
    maxTokens: 10,
  }),
  roots: inputRequired.listRoots(),
};

const cancelledLabels: string[] = [];

function text(text: string): CallToolResult {
  return { content: [{ type: "text", text }] };
}

function build(): McpServer {
  const server = new McpServer({ name: "modern", version: "1.0.0" });

  // Over HTTP the SDK refuses a call whose Mcp-Param-Name header is missing or unlike the body.
  const greeting = z.object({ name: z.string().meta({ "x-mcp-header": "Name" }) });
  server.registerTool("greet", { inputSchema: greeting }, ({ name }) => text(`Hello, ${name}`));

  for (const [tool, question] of Object.entries(QUESTIONS)) {
    server.registerTool(tool, {}, ({ mcpReq }) => {
      const answer = mcpReq.inputResponses?.question;
      return answer ? text(JSON.stringify(answer)) : inputRequired({ inputRequests: { question } });
    });
  }

  const labelled = z.object({ label: z.string() });
  server.registerTool("wait", { inputSchema: labelled }, async ({ label }, { mcpReq }) => {
    const aborted = once(mcpReq.signal, "abort");
    const progressToken = mcpReq._meta?.progressToken;
    if (progressToken !== undefined) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 1 } });
    }
    await aborted;
    cancelledLabels.push(label);
    return text("cancelled");
  });
  server.registerTool("cancelled", {}, () => text(JSON.stringify(cancelledLabels)));

  return server;
}

if (process.argv[2] === "http") {
  const http = createServer(toNodeHandler(createMcpHandler(build, { legacy: "reject" })));
  http.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${(http.address() as AddressInfo).port}`));
} else {
  serveStdio(build, { legacy: "reject" });
}
