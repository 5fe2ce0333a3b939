// Tests that a real server gets its client's roots.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { pathToFileURL } from "node:url";
import { type Client, call } from "./clients/client.ts";
import { LEGACY_SDKS, SDKS } from "./clients/index.ts";
import { filesystem } from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import { scratchFolder } from "./support/paths.ts";
import { setUp } from "./support/setup.ts";

function roots(folder: string): string[] {
  return [pathToFileURL(folder).href];
}

async function expectFolder(client: Client, server: string, folder: string): Promise<void> {
  assert.equal(await call(client, `${server}_list_allowed_directories`), `Allowed directories:\n${folder}`);
}

describe("roots and server-filesystem", () => {
  const configured = scratchFolder();
  const gateway = setUp(() => ({
    mcpServers: { shared: filesystem(configured), own: { ...filesystem(configured), isolation: "session" } },
  }));

  // The server asks for roots outside any call, which only a legacy session can carry.
  for (const sdk of LEGACY_SDKS) {
    it(`${sdk.name}: under isolation: session, each session's server follows its roots`, async (t) => {
      const [first, second, moved] = [scratchFolder(), scratchFolder(), scratchFolder()];
      const alice = await sdk.connect(t, gateway().http(), { name: "alice", roots: roots(first) });
      const bob = await sdk.connect(t, gateway().http(), { name: "bob", roots: roots(second) });
      await eventually(() => expectFolder(alice, "own", first));
      await eventually(() => expectFolder(bob, "own", second));

      await alice.changeRoots(roots(moved));
      await eventually(() => expectFolder(alice, "own", moved));
      await expectFolder(bob, "own", second);
      await expectFolder(alice, "shared", configured);
    });
  }

  for (const sdk of SDKS) {
    it(`${sdk.name}: a shared server keeps its configured folder`, async (t) => {
      const client = await sdk.connect(t, gateway().http(), { name: "alice", roots: roots(scratchFolder()) });
      await expectFolder(client, "shared", configured);
    });
  }
});
