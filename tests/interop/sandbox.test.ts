// Tests that a real server which is given the config's folder can use it, but for the config.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, it } from "node:test";
import { call } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { filesystem } from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import { setUp } from "./support/setup.ts";

describe("server-filesystem on the config's folder", () => {
  const gateway = setUp(() => ({ mcpServers: { files: filesystem(".") } }));

  for (const [index, sdk] of SDKS.entries()) {
    it(`${sdk.name}: writes and edits a file there, and cannot read or change the config`, async (t) => {
      const client = await sdk.connect(t, gateway().http(), { name: "alice" });
      const config = gateway().configFile;
      const before = readFileSync(config, "utf8");

      const path = join(dirname(config), `notes-${index}.txt`);
      await call(client, "files_write_file", { path, content: "first" });
      await call(client, "files_edit_file", { path, edits: [{ oldText: "first", newText: "second" }] });
      await eventually(async () => assert.equal(existsSync(path) && readFileSync(path, "utf8"), "second"));

      await assert.rejects(call(client, "files_read_text_file", { path: config }), /EACCES/);
      await assert.rejects(call(client, "files_write_file", { path: config, content: "{}" }));
      assert.equal(readFileSync(config, "utf8"), before);
    });
  }
});
