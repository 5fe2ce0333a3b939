// Tests that real servers' input requests reach real clients, and that the answers return.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { call } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { EVERYTHING_TRANSPORTS, MODERN_TRANSPORTS } from "./servers/index.ts";
import { FIXTURE } from "./support/paths.ts";
import { setUp } from "./support/setup.ts";

for (const [transport, entry] of Object.entries(EVERYTHING_TRANSPORTS)) {
  describe(`questions from server-everything over ${transport}`, () => {
    const gateway = setUp(async (keep) => ({ mcpServers: { everything: await entry(keep) } }));

    for (const sdk of SDKS) {
      it(sdk.name, async (t) => {
        const client = await sdk.connect(t, gateway().http(), { name: sdk.name });

        await t.test("fills in a form", async () => {
          const text = await call(client, "everything_trigger-elicitation-request");
          assert.ok(text.includes(`- Name: ${sdk.name}`), text);
        });

        await t.test("accepts a URL", async () => {
          const text = await call(client, "everything_trigger-url-elicitation", {
            url: "https://example.com/",
          });
          assert.match(text, /User completed the URL elicitation flow/);
        });

        await t.test("samples its model", async () => {
          const text = await call(client, "everything_trigger-sampling-request", { prompt: "Who are you?" });
          assert.ok(text.includes(`"text": "${sdk.name}"`), text);
        });
      });
    }
  });
}

for (const [transport, entry] of Object.entries(MODERN_TRANSPORTS)) {
  describe(`questions from a modern server over ${transport}`, () => {
    const gateway = setUp(async (keep) => ({
      mcpServers: { modern: { ...(await entry(keep)), isolation: "session" } },
    }));

    for (const sdk of SDKS) {
      it(sdk.name, async (t) => {
        const uri = `file:///${encodeURIComponent(sdk.name)}`;
        const client = await sdk.connect(t, gateway().http(), { name: sdk.name, roots: [uri] });
        const answerTo = async (tool: string) => JSON.parse(await call(client, `modern_${tool}`));

        await t.test("fills in a form", async () => {
          assert.deepEqual(await answerTo("elicit"), { action: "accept", content: { name: sdk.name } });
        });

        await t.test("samples its model", async () => {
          assert.equal((await answerTo("sample")).content.text, sdk.name);
        });

        await t.test("names its roots", async () => {
          assert.deepEqual((await answerTo("roots")).roots, [{ uri }]);
        });
      });
    }
  });
}

// What the conformance suite cannot check across eras, since it wants all three in one result.
describe("three questions at once from a legacy server", () => {
  const gateway = setUp(() => ({
    mcpServers: { fixture: { command: FIXTURE, args: ["--suite", "conformance"], isolation: "session" } },
  }));

  for (const sdk of SDKS) {
    it(`${sdk.name} answers each`, async (t) => {
      const client = await sdk.connect(t, gateway().http(), { name: "bob", roots: ["file:///home/bob"] });
      const answers = await call(client, "fixture_test_input_required_result_multiple_inputs");
      const [form, sample, { roots }] = JSON.parse(answers);
      assert.deepEqual(
        [form.content.name, sample.content.text, roots],
        ["bob", "bob", [{ uri: "file:///home/bob" }]],
      );
    });
  }
});
