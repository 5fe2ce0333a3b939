// Runs the conformance suite as a server behind the gateway. Its OAuth scenarios are in
// auth.test.ts.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { LEGACY, MODERN } from "../clients/client.ts";
import { explain, faults, requiredScenarios, runSuite } from "./suite.ts";

for (const server of [LEGACY, MODERN] as const) {
  const scenarios = requiredScenarios(server, "client").filter((name) => !name.startsWith("auth/"));
  assert.ok(scenarios.length > 0);

  for (const client of [LEGACY, MODERN]) {
    describe(`${server} client scenarios, with a ${client} client before the gateway`, () => {
      for (const scenario of scenarios) {
        it(scenario, async () => {
          const command = `exec node conformance/wrapper.ts ${client}`;
          const report = await runSuite(
            "client",
            "--command",
            command,
            "--scenario",
            scenario,
            "--spec-version",
            server,
            "--timeout",
            "60000",
          );
          const found = faults(report.checks(scenario));
          assert.equal(found.length, 0, `${explain(found)}\n${report.log}`);
          assert.doesNotMatch(report.log, /Client (exited with code|timed out)/);
        });
      }
    });
  }
}
