// Runs the gateway for the interop tests.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Endpoint } from "../clients/client.ts";
import { eventually } from "./eventually.ts";
import { Listener } from "./listener.ts";
import { GREENROOM, scratchFolder } from "./paths.ts";

/** The config that a test gives the gateway. */
export interface Config {
  mcpServers: Record<string, object>;
  [key: string]: unknown;
}

/** A server's status as the admin API reports it. */
export interface ServerStatus {
  name: string;
  state: string;
  protocolVersion: string | null;
  pid: number | null;
  restarts: number;
  inFlight: number;
}

/** The real binary on a port and a data directory of its own. */
export class Gateway {
  readonly #process: Listener;
  readonly #key: string;
  readonly configFile: string;

  private constructor(process: Listener, key: string, file: string) {
    this.#process = process;
    this.#key = key;
    this.configFile = file;
  }

  /** Resolves once every server is ready, but for those that wait for `attach` or a login. */
  static async start(config: Config): Promise<Gateway> {
    const file = join(scratchFolder(), "claude_desktop_config.json");
    const data = scratchFolder();
    writeFileSync(file, JSON.stringify(config, null, 2));
    const args = ["serve", "--config", file, "--listen", "127.0.0.1:0", "--data-dir", data];
    const process = await Listener.start({ command: GREENROOM, args });
    const gateway = new Gateway(process, readFileSync(join(data, "admin.key"), "utf8").trim(), file);
    try {
      for (const [name, entry] of Object.entries(config.mcpServers)) {
        if (!("tunnel" in entry || "oauth" in entry)) await gateway.ready(name);
      }
    } catch (cause) {
      await process.stop();
      throw new Error(`a server never became ready. The gateway's log:\n${process.stderr}`, { cause });
    }
    return gateway;
  }

  http(path = "/mcp"): Extract<Endpoint, { url: string }> {
    const headers = { Authorization: `Bearer ${this.#key}` };
    return { transport: "http", url: this.#process.url + path, headers };
  }

  sse(path: string): Endpoint {
    return { ...this.http(path), transport: "sse" };
  }

  stdio(...args: string[]): Endpoint {
    const env = { GREENROOM_URL: this.#process.url, GREENROOM_KEY: this.#key };
    return { transport: "stdio", command: GREENROOM, args: ["stdio", ...args], env };
  }

  async reload(config: Config): Promise<void> {
    writeFileSync(this.configFile, JSON.stringify(config, null, 2));
    const { url, headers } = this.http("/admin/api/reload");
    const reply = await fetch(url, { method: "POST", headers });
    assert.equal(reply.status, 200, await reply.text());
  }

  async status(name: string): Promise<ServerStatus> {
    const { url, headers } = this.http(`/admin/api/servers/${name}`);
    const reply = await fetch(url, { headers });
    assert.equal(reply.status, 200);
    return (await reply.json()) as ServerStatus;
  }

  ready(name: string): Promise<ServerStatus> {
    return eventually(async () => {
      const status = await this.status(name);
      assert.equal(status.state, "ready", JSON.stringify(status));
      return status;
    });
  }

  async stop(): Promise<void> {
    assert.equal(await this.#process.stop(), 0, this.#process.stderr);
    assert.doesNotMatch(this.#process.stderr, /panicked/);
  }
}
