// Works the Python SDK's client by remote control. python_client.py describes the messages.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { here } from "../support/paths.ts";
import type { Client, Endpoint, Persona, Revision } from "./client.ts";

interface Pending {
  resolve(result: never): void;
  reject(error: Error): void;
  onEvent?(event: never): void;
}

/** Connects a client of the Python SDK. */
export async function python(endpoint: Endpoint, persona: Persona, revision: Revision): Promise<Client> {
  const setup = JSON.stringify({ endpoint, persona, revision });
  const child = spawn(here(".venv/bin/python"), [here("clients/python_client.py"), setup]);
  const commands: Pending[] = [];
  let stderr = "";
  child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  const closed = once(child, "close").then(([code]) => {
    const error = new Error(`the Python client ended with code ${code}:\n${stderr}`);
    for (const command of commands) command.reject(error);
    return code === 0 ? undefined : error;
  });
  createInterface(child.stdout).on("line", (line) => {
    const report = JSON.parse(line);
    const command = commands[report.id];
    if ("event" in report) command?.onEvent?.(report.event as never);
    else if ("error" in report) command?.reject(new Error(report.error));
    else command?.resolve(report.result as never);
  });

  function send<T>(command: object, onEvent?: Pending["onEvent"], signal?: AbortSignal): Promise<T> {
    return new Promise((resolve, reject) => {
      const id = commands.push({ resolve, reject, onEvent }) - 1;
      signal?.addEventListener("abort", () => send({ action: "cancel", target: id }));
      child.stdin.write(`${JSON.stringify({ id, ...command })}\n`, (error) => error && reject(error));
    });
  }

  await send({ action: "connected" });
  return {
    listTools: () => send({ action: "list" }),
    callTool: (name, args, { onprogress, signal } = {}) =>
      send({ action: "call", name, args, progress: onprogress !== undefined }, onprogress, signal),
    subscribe: (uri, onUpdate) => send({ action: "subscribe", uri }, onUpdate),
    changeRoots: (roots) => send({ action: "roots", roots }),
    async close() {
      child.stdin.end();
      const error = await closed;
      if (error) throw error;
    },
  };
}
