// Tests real clients on the endpoints other than /mcp.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { call, type Endpoint } from "./clients/client.ts";
import { LEGACY_SDKS, SDKS, type Sdk } from "./clients/index.ts";
import { everything } from "./servers/index.ts";
import { setUp } from "./support/setup.ts";

describe("endpoints other than /mcp", () => {
  const gateway = setUp(() => ({ mcpServers: { everything: everything() } }));

  const endpoints: [title: string, sdks: Sdk[], prefix: string, endpoint: () => Endpoint][] = [
    ["/mcp/{server}", SDKS, "", () => gateway().http("/mcp/everything")],
    ["/sse", LEGACY_SDKS, "everything_", () => gateway().sse("/sse")],
    ["/mcp/{server}/sse", LEGACY_SDKS, "", () => gateway().sse("/mcp/everything/sse")],
    ["greenroom stdio", SDKS, "everything_", () => gateway().stdio()],
    ["greenroom stdio --server", SDKS, "", () => gateway().stdio("--server", "everything")],
  ];

  for (const [title, sdks, prefix, endpoint] of endpoints) {
    for (const sdk of sdks) {
      it(`${sdk.name} lists, calls, answers and sees progress on ${title}`, async (t) => {
        const client = await sdk.connect(t, endpoint(), { name: sdk.name });
        assert.ok((await client.listTools()).some(({ name }) => name === `${prefix}echo`));
        assert.equal(await call(client, `${prefix}echo`, { message: "a\nb" }), "Echo: a\nb");

        const form = await call(client, `${prefix}trigger-elicitation-request`);
        assert.ok(form.includes(`- Name: ${sdk.name}`), form);

        const steps: number[] = [];
        const args = { duration: 0.8, steps: 8 };
        await call(client, `${prefix}trigger-long-running-operation`, args, {
          onprogress: ({ progress }) => steps.push(progress),
        });
        assert.equal(steps[0], 1);
      });
    }
  }
});
