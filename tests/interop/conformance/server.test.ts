// Runs the conformance suite as a client of the gateway, with the fixture behind it.

import assert from "node:assert/strict";
import { before, describe, it } from "node:test";
import { LEGACY, MODERN, type Revision } from "../clients/client.ts";
import { Listener } from "../support/listener.ts";
import { FIXTURE } from "../support/paths.ts";
import { setUp } from "../support/setup.ts";
import { ACROSS_ERAS, type Exception } from "./across-eras.ts";
import { explain, faults, type Report, requiredScenarios, runSuite } from "./suite.ts";

const ERAS = { [LEGACY]: "legacy", [MODERN]: "modern" };
const SCENARIO_COUNTS = { [LEGACY]: 30, [MODERN]: 37 };

function fixture(revision: Revision): Promise<Listener> {
  const args = ["--suite", "conformance", "--transport", "http", "--era", ERAS[revision]];
  return Listener.start({ command: FIXTURE, args });
}

function expectConformance(
  revision: Revision,
  run: () => Promise<Report>,
  exceptions: Record<string, Exception> = {},
) {
  const scenarios = requiredScenarios(revision, "server");
  assert.equal(scenarios.length, SCENARIO_COUNTS[revision]);
  assert.deepEqual(
    Object.keys(exceptions).filter((name) => !scenarios.includes(name)),
    [],
  );

  let report: Report;
  before(async () => {
    report = await run();
  });
  for (const scenario of scenarios) {
    const exception = exceptions[scenario];
    it(exception ? `${scenario} has no meaning here: ${exception.reason}` : scenario, () => {
      const found = faults(report.checks(scenario));
      const message = explain(found) || "it passes, so it is no exception";
      assert.deepEqual(new Set(found.map(({ id }) => id)), new Set(exception?.checks), message);
    });
  }
}

function runAgainst(url: string, revision: Revision): Promise<Report> {
  return runSuite("server", "--url", url, "--requirements", revision);
}

for (const client of [LEGACY, MODERN] as const) {
  describe(`${client} client, fixture alone`, () => {
    expectConformance(client, async () => {
      const server = await fixture(client);
      return runAgainst(`${server.url}/mcp`, client).finally(() => server.stop());
    });
  });

  for (const server of [LEGACY, MODERN] as const) {
    for (const path of ["/mcp/fixture", "/mcp"]) {
      describe(`${client} client, ${path}, ${server} server`, () => {
        // A legacy server may ask for roots only when it is isolated by session.
        const isolation = client === MODERN && server === LEGACY ? "session" : undefined;
        const gateway = setUp(async (keep) => ({
          mcpServers: {
            fixture: { url: `${await keep(fixture(server))}/mcp`, prefix: path !== "/mcp", isolation },
          },
          // The suite sends no key.
          groups: { everyone: {} },
          anonymous: { group: "everyone" },
        }));
        describe("scenarios", () => {
          const exceptions = client === server ? {} : ACROSS_ERAS[client];
          expectConformance(client, () => runAgainst(gateway().http(path).url, client), exceptions);
        });
      });
    }
  }
}
