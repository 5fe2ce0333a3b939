// Tests real clients and servers through the reverse tunnel.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { call, type Progress } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { everything, modern } from "./servers/index.ts";
import { nginxBefore } from "./support/nginx.ts";
import { GREENROOM, scratchFolder } from "./support/paths.ts";
import { setUp } from "./support/setup.ts";

const KEY = "key-of-alice-0123456789abcdef0123456789abcdef";

describe("real servers through attach and nginx", () => {
  const attached: ChildProcess[] = [];
  let stopNginx = () => {};
  after(async () => {
    await Promise.all(attached.filter((attach) => attach.kill()).map((attach) => once(attach, "exit")));
    stopNginx();
  });

  const shares = scratchFolder();
  const slot = { tunnel: { user: "alice" } };
  const gateway = setUp(() => ({
    mcpServers: { everything: slot, modern: slot },
    groups: { all: { fileTransfer: true } },
    users: [{ name: "alice", group: "all", apiKey: KEY }],
  }));

  before(async () => {
    const nginx = await nginxBefore(gateway().http("").url);
    stopNginx = nginx.stop;
    const env = { ...process.env, no_proxy: "*", GREENROOM_URL: nginx.url, GREENROOM_KEY: KEY };
    for (const [name, { command, args }] of Object.entries({ everything: everything(), modern: modern() })) {
      const share = join(shares, name);
      mkdirSync(share);
      const line = ["attach", "--name", name, "--share", share, "--", command, ...args];
      attached.push(spawn(GREENROOM, line, { env, stdio: ["ignore", "ignore", "inherit"] }));
      await gateway().ready(name);
    }
  });

  for (const sdk of SDKS) {
    it(sdk.name, async (t) => {
      const endpoint = { ...gateway().http(), headers: { Authorization: `Bearer ${KEY}` } };
      const client = await sdk.connect(t, endpoint, { name: sdk.name });

      await t.test("lists and calls", async () => {
        assert.ok((await client.listTools()).some((tool) => tool.name === "everything_echo"));
        assert.equal(await call(client, "everything_echo", { message: "far" }), "Echo: far");
      });

      await t.test("hears progress", async () => {
        const received: Progress[] = [];
        const options = { onprogress: (progress: Progress) => received.push(progress) };
        await client.callTool(
          "everything_trigger-long-running-operation",
          { duration: 0.3, steps: 3 },
          options,
        );
        assert.deepEqual([received[0]?.progress, received[0]?.total], [1, 3]);
      });

      await t.test("fills in the form of a server of either era", async () => {
        const text = await call(client, "everything_trigger-elicitation-request");
        assert.ok(text.includes(`- Name: ${sdk.name}`), text);
        assert.equal(JSON.parse(await call(client, "modern_elicit")).content.name, sdk.name);
      });

      await t.test("copies a file between the shared folders", async () => {
        assert.ok((await client.listTools()).some((tool) => tool.name === "greenroom_transfer"));
        const [text, to] = [sdk.name.repeat(50_000), `in/${SDKS.indexOf(sdk)}.txt`];
        writeFileSync(join(shares, "everything/out.txt"), text);
        const ends = { from: "everything:out.txt", to: `modern:${to}` };
        const said = await call(client, "greenroom_transfer", ends, { onprogress: () => {} });
        assert.ok(said.startsWith(`Copied ${Buffer.byteLength(text)} bytes`), said);
        assert.ok(readFileSync(join(shares, "modern", to), "utf8") === text);
        await assert.rejects(call(client, "greenroom_transfer", ends), /already exists/);
      });
    });
  }
});
