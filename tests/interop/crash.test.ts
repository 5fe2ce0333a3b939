// Tests what real clients see when a real server crashes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { describe, it } from "node:test";
import { type Client, call } from "./clients/client.ts";
import { SDKS, TYPESCRIPT_1 } from "./clients/index.ts";
import * as servers from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import { Gateway } from "./support/gateway.ts";
import { scratchFolder } from "./support/paths.ts";
import { setUp } from "./support/setup.ts";

const PROBES: Record<string, (client: Client) => Promise<string>> = {
  everything: (client) => call(client, "everything_echo", { message: "hello" }),
  files: (client) => call(client, "files_list_allowed_directories"),
  memory: (client) => call(client, "memory_read_graph"),
  modern: (client) => call(client, "modern_greet", { name: "alice" }),
  time: (client) => call(client, "time_get_current_time", { timezone: "UTC" }),
};

/**
 * Returns the pids of running server-filesystem processes for `folder`, without their launchers.
 */
function filesystemServers(folder: string): number[] {
  const lines = execFileSync("ps", ["-Aww", "-o", "pid=,args="], { encoding: "utf8" }).split("\n");
  const own = lines.filter((line) => line.includes(`/mcp-server-filesystem ${folder}`));
  return own.map((line) => Number.parseInt(line, 10));
}

describe("kill -9 of one server", () => {
  const folder = scratchFolder();
  const gateway = setUp(() => ({
    mcpServers: {
      everything: servers.everything(),
      files: servers.filesystemByNpx(folder),
      memory: servers.memory(),
      modern: servers.modern(),
      time: servers.time(),
    },
  }));

  async function kill(name: string): Promise<void> {
    const { pid, restarts } = await gateway().ready(name);
    assert.ok(pid);
    process.kill(pid, "SIGKILL");
    await eventually(async () => assert.notEqual((await gateway().status(name)).pid, pid));
    assert.equal((await gateway().ready(name)).restarts, restarts + 1);
  }

  it("brings it back while every client keeps calling the others", async (t) => {
    const clients = await Promise.all(SDKS.map((sdk) => sdk.connect(t, gateway().http())));
    for (const [victim, probeVictim] of Object.entries(PROBES)) {
      await t.test(victim, async () => {
        const others = Object.entries(PROBES).filter(([name]) => name !== victim);
        const lives = async () => {
          const statuses = await Promise.all(others.map(([name]) => gateway().status(name)));
          return statuses.map(({ name, state, pid, restarts }) => ({ name, state, pid, restarts }));
        };
        const before = await lives();

        let recovered = false;
        const load = clients.map(async (client) => {
          while (!recovered) for (const [, probe] of others) await probe(client);
        });
        const recovery = kill(victim).finally(() => {
          recovered = true;
        });
        await Promise.all([recovery, ...load]);

        assert.deepEqual(await lives(), before);
        await Promise.all(clients.map(probeVictim));
      });
    }
  });

  it("fails a call in flight with an error that names the server", async (t) => {
    const client = await TYPESCRIPT_1.connect(t, gateway().http());
    const started = Promise.withResolvers();
    const args = { duration: 600, steps: 6000 };
    const running = call(client, "everything_trigger-long-running-operation", args, {
      onprogress: started.resolve,
    });
    await Promise.race([started.promise, running]);
    await Promise.all([assert.rejects(running, { code: -32603, message: /everything/ }), kill("everything")]);
  });

  it("leaves no orphan when the process killed is npx", async () => {
    const [old] = filesystemServers(folder);
    assert.ok(old);
    await kill("files");
    await eventually(() => assert.ok(!filesystemServers(folder).includes(old)));
    assert.equal(filesystemServers(folder).length, 1);
  });
});

for (const [transport, type, path] of [
  ["streamableHttp", "http", "/mcp"],
  ["sse", "sse", "/sse"],
] as const) {
  it(`an ${type} server that is killed and started again serves the same client session`, async (t) => {
    let server = await servers.everythingOver(transport);
    t.after(() => server.stop("SIGKILL"));
    const gateway = await Gateway.start({ mcpServers: { remote: { type, url: server.url + path } } });
    t.after(() => gateway.stop());
    const client = await TYPESCRIPT_1.connect(t, gateway.http());
    const echo = () => call(client, "remote_echo", { message: "hello" });

    await echo();
    await server.stop("SIGKILL");
    await assert.rejects(echo, { code: -32603, message: /remote/ });
    server = await servers.everythingOver(transport, new URL(server.url).port);
    assert.equal(await eventually(echo), "Echo: hello");
  });
}

it("stopping the gateway ends a server that npx launched", async () => {
  const folder = scratchFolder();
  const gateway = await Gateway.start({ mcpServers: { files: servers.filesystemByNpx(folder) } });
  const running = filesystemServers(folder);
  await gateway.stop();
  assert.equal(running.length, 1);
  assert.deepEqual(filesystemServers(folder), []);
});
