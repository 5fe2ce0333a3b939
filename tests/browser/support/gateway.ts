// Runs the gateway and the fixture server for the browser tests.

import assert from "node:assert/strict";
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Listener } from "../../interop/support/listener.ts";
import { FIXTURE, GREENROOM, scratchFolder } from "../../interop/support/paths.ts";

function writeAtOnce(file: string, content: object): void {
  writeFileSync(`${file}.new`, JSON.stringify(content, null, 2));
  renameSync(`${file}.new`, file);
}

/** A scriptable stdio server. tests/fixture/script.rs says what a script can hold. */
export class Fixture {
  readonly folder = scratchFolder();
  readonly entry = { command: FIXTURE, args: ["--dir", this.folder] };

  constructor(script: object = {}) {
    this.script(script);
  }

  script(script: object): void {
    writeAtOnce(join(this.folder, "script.json"), script);
  }
}

/** Returns the API key of a test user. */
export const keyOf = (user: string): string => `key-${Buffer.from(user).toString("hex")}-0123456789abcdef`;

/** Returns an entry for the config's `users`. */
export const user = (name: string, group: string, more: object = {}): object => ({
  name,
  group,
  apiKey: keyOf(name),
  ...more,
});

/** A JSON-RPC response from the gateway. */
export interface RpcReply {
  result?: { content: { text: string }[] };
  error?: { message: string };
}

/** The real binary, with a config file that a test can change and a port that survives a restart. */
export class Gateway {
  readonly #file = join(scratchFolder(), "greenroom.json");
  readonly #data = scratchFolder();
  #process?: Listener;
  url = "http://127.0.0.1:0";
  key = "";

  constructor(config: object) {
    this.configure(config);
  }

  configure(config: object): void {
    writeAtOnce(this.#file, config);
  }

  async start(): Promise<this> {
    const listen = this.url.replace("http://", "");
    const serve = ["serve", "--config", this.#file, "--listen", listen, "--data-dir", this.#data];
    // With SIGXFSZ ignored, a limit on file size makes writes fail, as a full disk does.
    const args = ["-c", 'trap "" XFSZ; echo $$ > "$0"; exec "$@"', `${this.#file}.pid`, GREENROOM, ...serve];
    this.#process = await Listener.start({ command: "sh", args });
    this.url = this.#process.url;
    this.key = readFileSync(join(this.#data, "admin.key"), "utf8").trim();
    return this;
  }

  get pid(): string {
    return readFileSync(`${this.#file}.pid`, "utf8").trim();
  }

  async stop(): Promise<void> {
    await this.#process?.stop();
    assert.doesNotMatch(this.#process?.stderr ?? "", /panicked/);
  }

  async rpc(key: string, method: string, params: object, headers: object = {}): Promise<Response> {
    return await fetch(`${this.url}/mcp`, {
      method: "POST",
      headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json", ...headers },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });
  }

  async call(name: string, args: object = {}, key = this.key, headers: object = {}): Promise<RpcReply> {
    return (await (await this.rpc(key, "tools/call", { name, arguments: args }, headers)).json()) as RpcReply;
  }

  /** Resolves to the header that names the new session. */
  async openSession(key: string, client: string): Promise<object> {
    const hello = {
      protocolVersion: "2025-11-25",
      capabilities: {},
      clientInfo: { name: client, version: "1" },
    };
    const reply = await this.rpc(key, "initialize", hello);
    assert.equal(reply.status, 200, await reply.text());
    return { "Mcp-Session-Id": reply.headers.get("Mcp-Session-Id") };
  }
}
