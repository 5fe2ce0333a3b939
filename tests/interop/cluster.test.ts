// Tests real clients against several nodes behind nginx.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { call } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { everything, modern } from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import { Gateway } from "./support/gateway.ts";
import { freePort, type Nginx, nginxAmong } from "./support/nginx.ts";
import { here, scratchFolder } from "./support/paths.ts";

const KEY = "key-of-alice-0123456789abcdef0123456789abcdef";

describe("three nodes on Redis behind nginx", () => {
  const log = join(scratchFolder(), "access.log");
  const nodes: Gateway[] = [];
  let redis: ChildProcess | undefined;
  let nginx: Nginx | undefined;

  before(async () => {
    const port = String(await freePort());
    const program = execFileSync(here("../program"), ["redis-server"], { encoding: "utf8" }).trim();
    const args = ["--bind", "127.0.0.1", "--port", port, "--save", ""];
    redis = spawn(program, args, { cwd: scratchFolder(), stdio: "ignore" });
    const config = {
      mcpServers: { everything: everything(), modern: modern() },
      groups: { all: {} },
      users: [{ name: "alice", group: "all", apiKey: KEY }],
      redis: { url: `redis://127.0.0.1:${port}` },
      secretKey: "the secret that every node of this test shares",
    };
    while (nodes.length < 3) nodes.push(await Gateway.start(config));
    const addresses = nodes.map((node) => new URL(node.http().url).host);
    for (const address of addresses) {
      await eventually(async () => assert.equal((await fetch(`http://${address}/readyz`)).status, 200));
    }
    nginx = await nginxAmong(addresses, log);
  });

  after(async () => {
    nginx?.stop();
    await Promise.all(nodes.map((node) => node.stop())).finally(() => redis?.kill());
  });

  /**
   * Returns the node of each POST so far. nginx has one process, so the probe follows what it was
   * logging.
   */
  async function landings(): Promise<string[]> {
    await fetch(`${nginx?.url}/healthz`);
    return readFileSync(log, "utf8").match(/(?<=^POST ).*/gm) ?? [];
  }

  /** Checks that the call and its answer were two requests, which went to two nodes. */
  async function onTwoNodes(elicit: () => Promise<string>): Promise<string> {
    const earlier = (await landings()).length;
    const text = await elicit();
    await eventually(async () => {
      const landed = (await landings()).slice(earlier);
      assert.deepEqual([landed.length, new Set(landed).size], [2, 2], landed.join(" "));
    });
    return text;
  }

  for (const sdk of SDKS) {
    it(`${sdk.name} fills in the form of a server of either era`, async (t) => {
      const headers = { Authorization: `Bearer ${KEY}` };
      const endpoint = { transport: "http", url: `${nginx?.url}/mcp`, headers } as const;
      const client = await sdk.connect(t, endpoint, { name: sdk.name });
      assert.ok((await client.listTools()).some((tool) => tool.name === "modern_elicit"));

      const text = await onTwoNodes(() => call(client, "everything_trigger-elicitation-request"));
      assert.ok(text.includes(`- Name: ${sdk.name}`), text);
      const form = await onTwoNodes(() => call(client, "modern_elicit"));
      assert.equal(JSON.parse(form).content.name, sdk.name);
    });
  }
});
