// Runs the conformance suite behind the gateway, as a server that wants OAuth and as its provider.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { LEGACY, MODERN } from "../clients/client.ts";
import { explain, faults, requiredScenarios, runSuite } from "./suite.ts";

const required = (revision: typeof LEGACY | typeof MODERN) =>
  requiredScenarios(revision, "client").filter((name) => name.startsWith("auth/"));

/** The extension's scenarios belong to no revision. */
const GROUPS: [string | undefined, string[]][] = [
  [LEGACY, required(LEGACY)],
  [MODERN, required(MODERN)],
  ["2025-03-26", ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"]],
  [undefined, ["auth/client-credentials-basic", "auth/client-credentials-jwt"]],
];

/** In these the gateway must give up, and for this reason. */
const REFUSALS: Record<string, string> = {
  "auth/scope-retry-limit": "no login was enough",
  "auth/resource-mismatch": "for another resource",
  "auth/metadata-issuer-mismatch": "for another issuer",
  "auth/iss-supported-missing": "not from the provider that was asked",
  "auth/iss-wrong-issuer": "not from the provider that was asked",
  "auth/iss-unexpected": "not from the provider that was asked",
  "auth/iss-normalized": "not from the provider that was asked",
};

for (const [revision, scenarios] of GROUPS) {
  assert.ok(scenarios.length > 0);

  describe(`${revision ?? "extension"} authorization scenarios`, { concurrency: 3 }, () => {
    for (const scenario of scenarios) {
      it(scenario, async () => {
        const report = await runSuite(
          ...["client", "--command", "exec node conformance/auth-wrapper.ts", "--scenario", scenario],
          ...["--timeout", "60000", ...(revision ? ["--spec-version", revision] : [])],
        );
        const found = faults(report.checks(scenario));
        assert.equal(found.length, 0, `${explain(found)}\n${report.log}`);
        const refusal = REFUSALS[scenario];
        if (refusal) assert.ok(report.log.includes(refusal), report.log);
        else assert.doesNotMatch(report.log, /Client (exited with code|timed out)/);
      });
    }
  });
}
