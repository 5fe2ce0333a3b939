// Provides the real servers: `mcpServers` entries for those on stdio, running processes for those
// on HTTP.

import { join } from "node:path";
import { type Command, Listener } from "../support/listener.ts";
import { here, scratchFolder } from "../support/paths.ts";
import type { Keep } from "../support/setup.ts";

function node(...args: string[]): Command {
  return { command: process.execPath, args };
}

function script(server: string): string {
  return here("node_modules/@modelcontextprotocol", server, "dist/index.js");
}

/** Returns the command for server-everything. */
export function everything(): Command {
  return node(script("server-everything"), "stdio");
}

/** Returns the command for server-filesystem on this folder. */
export function filesystem(folder: string): Command {
  return node(script("server-filesystem"), folder);
}

/**
 * Returns the `npx` command that most people's files have, which makes the real server a grandchild
 * of the gateway.
 */
export function filesystemByNpx(folder: string): Command {
  const args = ["--offline", "-y", "@modelcontextprotocol/server-filesystem", folder];
  return { command: "npx", args, cwd: here() };
}

/** Returns the command for server-memory. */
export function memory(): Command {
  const env = { MEMORY_FILE_PATH: join(scratchFolder(), "memory.jsonl") };
  return { ...node(script("server-memory")), env };
}

/** Returns the command for the time server. */
export function time(): Command {
  return { command: here(".venv/bin/mcp-server-time"), args: ["--local-timezone", "UTC"] };
}

/** Returns the command for the server that speaks only the modern protocol. */
export function modern(transport: "stdio" | "http" = "stdio"): Command {
  return node(here("servers/modern.ts"), transport);
}

/** Starts server-everything on an HTTP transport. */
export function everythingOver(transport: "streamableHttp" | "sse", port = "0"): Promise<Listener> {
  const command = node("--import", here("servers/loopback.ts"), script("server-everything"), transport);
  return Listener.start({ ...command, env: { PORT: port } });
}

type Transports = Record<string, (keep: Keep) => Promise<object>>;

/** Gives server-everything's config entry for each transport. */
export const EVERYTHING_TRANSPORTS = {
  stdio: async () => everything(),
  http: async (keep) => ({ url: `${await keep(everythingOver("streamableHttp"))}/mcp` }),
  sse: async (keep) => ({ type: "sse", url: `${await keep(everythingOver("sse"))}/sse` }),
} satisfies Transports;

/** Gives the modern server's config entry for each transport. */
export const MODERN_TRANSPORTS = {
  stdio: async () => modern(),
  http: async (keep) => ({ url: `${await keep(Listener.start(modern("http")))}/mcp` }),
} satisfies Transports;
