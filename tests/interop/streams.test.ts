// Tests what real clients receive on their streams.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { type Client, call, type Progress } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { EVERYTHING_TRANSPORTS } from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import { setUp } from "./support/setup.ts";

async function expectOwnProgress(client: Client, steps: number): Promise<void> {
  const seen: Progress[] = [];
  const onprogress = ({ progress, total }: Progress) => seen.push({ progress, total });
  await call(client, "everything_trigger-long-running-operation", { duration: 4, steps }, { onprogress });
  // The SDKs drop the last step when it arrives together with the result.
  const expected = Array.from({ length: steps - 1 }, (_, step) => ({ progress: step + 1, total: steps }));
  assert.deepEqual(
    seen.filter(({ progress }) => progress !== steps),
    expected,
  );
}

for (const [transport, entry] of Object.entries(EVERYTHING_TRANSPORTS)) {
  describe(`notifications from server-everything over ${transport}`, () => {
    const gateway = setUp(async (keep) => ({ mcpServers: { everything: await entry(keep) } }));

    it("clients that call at once each get their own progress, in order", async (t) => {
      const clients = await Promise.all(SDKS.map((sdk) => sdk.connect(t, gateway().http())));
      await Promise.all(clients.map((client, index) => expectOwnProgress(client, index + 2)));
    });

    for (const [index, sdk] of SDKS.entries()) {
      it(`${sdk.name} hears of updates to the resource that it subscribed to`, async (t) => {
        const client = await sdk.connect(t, gateway().http());
        const uri = `demo://resource/dynamic/text/${index + 1}`;
        const updated = new Set<string>();
        await client.subscribe(uri, (uri) => updated.add(uri));

        assert.match(await call(client, "everything_toggle-subscriber-updates"), /^Started/);
        try {
          await eventually(() => assert.deepEqual([...updated], [uri]));
        } finally {
          await call(client, "everything_toggle-subscriber-updates");
        }
      });
    }
  });
}
