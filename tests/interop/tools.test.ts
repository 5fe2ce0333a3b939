// Tests that real clients list and call the tools of real servers.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { call, LEGACY, MODERN } from "./clients/client.ts";
import { SDKS, TYPESCRIPT_1 } from "./clients/index.ts";
import * as servers from "./servers/index.ts";
import { scratchFolder } from "./support/paths.ts";
import { setUp } from "./support/setup.ts";

const EVERYTHINGS = ["everything", "everything-http", "everything-sse"];
const MODERNS = ["modern", "modern-http"];

describe("real servers from a Claude Desktop file, through /mcp", () => {
  const folder = scratchFolder();
  const local = { files: servers.filesystemByNpx(folder), memory: servers.memory(), time: servers.time() };
  const gateway = setUp(async (keep) => ({
    globalShortcut: "Ctrl+Space",
    mcpServers: {
      ...local,
      everything: servers.everything(),
      "everything-http": await servers.EVERYTHING_TRANSPORTS.http(keep),
      "everything-sse": await servers.EVERYTHING_TRANSPORTS.sse(keep),
      modern: servers.modern(),
      "modern-http": await servers.MODERN_TRANSPORTS.http(keep),
    },
  }));

  it("finds each server's era", async () => {
    for (const name of [...EVERYTHINGS, ...MODERNS]) {
      const { protocolVersion } = await gateway().status(name);
      assert.equal(protocolVersion, MODERNS.includes(name) ? MODERN : LEGACY, name);
    }
  });

  for (const [server, command] of Object.entries(local)) {
    it(`lists the tools of ${server} as the server itself does`, async (t) => {
      const direct = await TYPESCRIPT_1.connect(t, { transport: "stdio", ...command });
      const expected = (await direct.listTools()).map((tool) => ({
        ...tool,
        name: `${server}_${tool.name}`,
      }));
      const merged = await (await TYPESCRIPT_1.connect(t, gateway().http())).listTools();
      assert.ok(expected.length > 0);
      assert.deepEqual(
        new Set(merged.filter(({ name }) => name.startsWith(`${server}_`))),
        new Set(expected),
      );
    });
  }

  for (const sdk of SDKS) {
    it(sdk.name, async (t) => {
      const client = await sdk.connect(t, gateway().http());
      const message = `${sdk.name} says "grüß dich"\n世界`;

      await t.test("lists every server's tools, sorted", async () => {
        const names = (await client.listTools()).map(({ name }) => name);
        const expected = [
          ...EVERYTHINGS.map((server) => `${server}_echo`),
          ...MODERNS.map((server) => `${server}_greet`),
          ...["files_read_text_file", "memory_read_graph", "time_convert_time"],
        ];
        assert.deepEqual(
          expected.filter((name) => !names.includes(name)),
          [],
        );
        assert.deepEqual(names, [...new Set(names)].sort());
      });

      for (const server of EVERYTHINGS) {
        await t.test(`calls ${server}`, async () => {
          assert.equal(await call(client, `${server}_echo`, { message }), `Echo: ${message}`);
          // The SDK checks this result against the tool's outputSchema.
          const weather = await call(client, `${server}_get-structured-content`, { location: "Chicago" });
          assert.equal(typeof JSON.parse(weather).temperature, "number");
        });
      }

      for (const server of MODERNS) {
        await t.test(`calls ${server}`, async () => {
          assert.equal(await call(client, `${server}_greet`, { name: message }), `Hello, ${message}`);
        });
      }

      await t.test("writes and reads a file", async () => {
        const path = join(folder, `${sdk.name}.txt`);
        await call(client, "files_write_file", { path, content: message });
        assert.equal(readFileSync(path, "utf8"), message);
        assert.equal(await call(client, "files_read_text_file", { path }), message);
      });

      await t.test("gets a tool's own error as a result", async () => {
        const result = await client.callTool("files_read_text_file", { path: join(folder, "missing") });
        assert.equal(result.isError, true);
        assert.match(result.content?.[0]?.text ?? "", /ENOENT/);
      });

      await t.test("stores and finds a memory", async () => {
        const entity = { name: sdk.name, entityType: "client", observations: [message] };
        await call(client, "memory_create_entities", { entities: [entity] });
        const graph = JSON.parse(await call(client, "memory_open_nodes", { names: [sdk.name] }));
        assert.deepEqual(graph.entities, [entity]);
      });

      await t.test("converts a time", async () => {
        const noon = { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Tokyo" };
        assert.match(await call(client, "time_convert_time", noon), /T21:00:00\+09:00/);
      });
    });
  }
});
