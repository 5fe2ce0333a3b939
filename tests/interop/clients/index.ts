// Lists the SDK clients that the tests run with.

import type { TestContext } from "node:test";
import { type Client, type Endpoint, LEGACY, MODERN, type Persona, type Revision } from "./client.ts";
import { python } from "./python.ts";
import { typescript1 } from "./typescript1.ts";
import { typescript2 } from "./typescript2.ts";

/** An SDK's client at one protocol version. */
export interface Sdk {
  name: string;
  revision: Revision;
  /** Connects for the rest of the test. */
  connect(test: TestContext, endpoint: Endpoint, persona?: Persona): Promise<Client>;
}

type Connect = (endpoint: Endpoint, persona: Persona, revision: Revision) => Promise<Client>;

function sdk(title: string, revision: Revision, connect: Connect): Sdk {
  return {
    name: `${title} on ${revision}`,
    revision,
    async connect(test, endpoint, persona = { name: "alice" }) {
      const client = await connect(endpoint, { ...persona }, revision);
      test.after(() => client.close());
      return client;
    },
  };
}

/** This is the client of the TypeScript SDK 1.x. */
export const TYPESCRIPT_1 = sdk("TypeScript 1.x", LEGACY, typescript1);

/** These are all the clients under test. */
export const SDKS = [
  TYPESCRIPT_1,
  sdk("TypeScript 2.x", LEGACY, typescript2),
  sdk("TypeScript 2.x", MODERN, typescript2),
  sdk("Python 2.x", LEGACY, python),
  sdk("Python 2.x", MODERN, python),
];

/** These are the clients that speak the legacy protocol. */
export const LEGACY_SDKS = SDKS.filter(({ revision }) => revision === LEGACY);
