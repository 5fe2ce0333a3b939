// Defines one interface over every SDK's client, so that each test is written once.

import type { Command } from "../support/listener.ts";

/** This is the newest protocol version of the legacy era. */
export const LEGACY = "2025-11-25";
/** This is the protocol version of the modern era. */
export const MODERN = "2026-07-28";
/** A protocol version that a client can speak. */
export type Revision = typeof LEGACY | typeof MODERN;

/** The place and the transport at which a client reaches a server. */
export type Endpoint =
  | { transport: "http" | "sse"; url: string; headers: Record<string, string> }
  | ({ transport: "stdio" } & Command);

/** The answers that a client gives when a server asks it something. */
export interface Persona {
  /** This is its answer to a form's `name` field, and its model's answer to every prompt. */
  name: string;
  /** These are its roots, as file URLs. Without them it does not declare the capability. */
  roots?: string[];
}

/** A tool as a server lists it. */
export interface Tool {
  name: string;
  [key: string]: unknown;
}

/** The result of a tool call. */
export interface ToolResult {
  content?: { type: string; text?: string }[];
  isError?: boolean;
}

/** One progress notification. */
export interface Progress {
  progress: number;
  total?: number;
}

/** The options of one tool call. */
export interface CallOptions {
  signal?: AbortSignal;
  onprogress?: (progress: Progress) => void;
}

/** A connected MCP client of any SDK. */
export interface Client {
  listTools(): Promise<Tool[]>;
  callTool(name: string, args: Record<string, unknown>, options?: CallOptions): Promise<ToolResult>;
  subscribe(uri: string, onUpdate: (uri: string) => void): Promise<void>;
  changeRoots(roots: string[]): Promise<void>;
  close(): Promise<void>;
}

/** Every client introduces itself with this. */
export const CLIENT_INFO = { name: "interop", version: "1.0.0" };

/** Returns the capabilities that a client with this persona declares. */
export function capabilities(persona: Persona) {
  const roots = persona.roots && { roots: { listChanged: true } };
  return { elicitation: { form: { applyDefaults: true }, url: {} }, sampling: {}, ...roots };
}

/** Returns the persona's answer to an elicitation. */
export function elicitationAnswer(persona: Persona, mode: string | undefined) {
  return { action: "accept", ...(mode !== "url" && { content: { name: persona.name } }) } as const;
}

/** Returns the persona's answer to a sampling request. */
export function samplingAnswer(persona: Persona) {
  return { role: "assistant", model: "none", content: { type: "text", text: persona.name } } as const;
}

/** Returns the answer to `roots/list`. */
export function rootsAnswer(roots: string[] = []) {
  return { roots: roots.map((uri) => ({ uri })) };
}

/** Calls a tool that must succeed, and gives the text of its result. */
export async function call(
  client: Client,
  name: string,
  args: Record<string, unknown> = {},
  options?: CallOptions,
): Promise<string> {
  const result = await client.callTool(name, args, options);
  const text = (result.content ?? []).map((part) => part.text ?? "").join("\n");
  if (result.isError) throw new Error(`${name} failed: ${text}`);
  return text;
}
