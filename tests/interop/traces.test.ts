// Tests that the gateway's spans reach a real collector.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { it } from "node:test";
import { call } from "./clients/client.ts";
import { SDKS } from "./clients/index.ts";
import { eventually } from "./support/eventually.ts";
import { Gateway } from "./support/gateway.ts";
import { FIXTURE, here } from "./support/paths.ts";

/** Finds a free address, as the collector cannot say which port the system gave it. */
async function freeAddress(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

it("a real OTLP collector reads the spans of each SDK's call", async (t) => {
  const [rotel] = globSync(here(".venv/lib/*/site-packages/rotel/rotel-agent"));
  assert.ok(rotel, "the collector is installed");
  const address = await freeAddress();
  const endpoints = ["--otlp-http-endpoint", address, "--otlp-grpc-endpoint", "127.0.0.1:0"];
  const printing = ["--exporter", "blackhole", "--debug-log", "traces", "--debug-log-verbosity", "detailed"];
  const collector = spawn(rotel, ["start", ...endpoints, ...printing]);
  t.after(() => collector.kill("SIGKILL"));
  let printed = "";
  for (const output of [collector.stdout, collector.stderr]) {
    output.on("data", (chunk) => {
      printed += chunk;
    });
  }
  await eventually(() => fetch(`http://${address}`));

  const gateway = await Gateway.start({
    mcpServers: { fx: { command: FIXTURE, args: ["--era", "legacy", "--transport", "stdio"] } },
    telemetry: { otlpEndpoint: `http://${address}` },
  });
  for (const sdk of SDKS) await call(await sdk.connect(t, gateway.http()), "fx_echo", { text: "hello" });
  t.after(() => gateway.stop());

  await eventually(() => {
    const calls = printed.split(/^Span #\d+$/m).filter((span) => /Name +: tools\/call echo/.test(span));
    const served = calls.filter(
      (span) => span.includes("SPAN_KIND_SERVER") && span.includes("mcp.client.name"),
    );
    assert.deepEqual(
      served.map((span) => span.match(/mcp\.protocol\.version: Str\((.*)\)/)?.[1]).sort(),
      SDKS.map(({ revision }) => revision).sort(),
    );
    assert.equal(calls.length, 2 * SDKS.length);
  });
});
