// Tests that a real client's cancellation reaches a real server.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { type Client, call } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { everything, MODERN_TRANSPORTS } from "./servers/index.ts";
import { eventually } from "./support/eventually.ts";
import type { Command } from "./support/listener.ts";
import { scratchFolder } from "./support/paths.ts";
import { setUp } from "./support/setup.ts";

interface Message {
  id?: unknown;
  method?: string;
  params?: { requestId?: unknown };
}

/** Copies what the server reads into `file`, since server-everything shows no sign of a cancellation. */
function tapped({ command, args }: Command, file: string): Command {
  return { command: "sh", args: ["-c", 'tee "$0" | "$@"', file, command, ...args] };
}

function received(file: string, method: string): Message[] {
  const lines = readFileSync(file, "utf8").trim().split("\n");
  return lines.map((line): Message => JSON.parse(line)).filter((message) => message.method === method);
}

/**
 * Cancels a call at its first progress. The tools never finish in time, so this also shows that
 * progress is not held back for the result.
 */
async function cancelAtFirstProgress(
  client: Client,
  tool: string,
  args: Record<string, unknown>,
): Promise<void> {
  const controller = new AbortController();
  const outcome = call(client, tool, args, {
    signal: controller.signal,
    onprogress: () => controller.abort(),
  });
  await assert.rejects(outcome, () => controller.signal.aborted);
}

describe("a cancellation reaches server-everything", () => {
  const tap = join(scratchFolder(), "stdin.jsonl");
  const gateway = setUp(() => ({ mcpServers: { everything: tapped(everything(), tap) } }));

  for (const sdk of SDKS) {
    it(`from ${sdk.name}`, async (t) => {
      const client = await sdk.connect(t, gateway().http());
      const args = { duration: 600, steps: 3000 };
      await cancelAtFirstProgress(client, "everything_trigger-long-running-operation", args);

      await eventually(async () => {
        const cancelled = received(tap, "notifications/cancelled").at(-1);
        assert.ok(cancelled, "no cancellation arrived");
        assert.equal(cancelled.params?.requestId, received(tap, "tools/call").at(-1)?.id);
        assert.equal((await gateway().status("everything")).inFlight, 0);
      });
      assert.equal(await call(client, "everything_echo", { message: "next" }), "Echo: next");
    });
  }
});

for (const [transport, entry] of Object.entries(MODERN_TRANSPORTS)) {
  describe(`a cancellation reaches a modern server over ${transport}`, () => {
    const gateway = setUp(async (keep) => ({ mcpServers: { modern: await entry(keep) } }));

    for (const sdk of SDKS) {
      it(`from ${sdk.name}`, async (t) => {
        const client = await sdk.connect(t, gateway().http());
        await cancelAtFirstProgress(client, "modern_wait", { label: sdk.name });
        await eventually(async () => {
          assert.equal(JSON.parse(await call(client, "modern_cancelled")).at(-1), sdk.name);
        });
      });
    }
  });
}
