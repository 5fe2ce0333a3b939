// Sets up and tears down a gateway for a suite of tests.

import { after, before } from "node:test";
import { type Config, Gateway } from "./gateway.ts";
import type { Listener } from "./listener.ts";

/** Keeps a server running until the gateway has stopped, and gives its base URL. */
export type Keep = (server: Promise<Listener>) => Promise<string>;

/** Runs a gateway, and the servers that its config starts, around the tests of the enclosing suite. */
export function setUp(configure: (keep: Keep) => Config | Promise<Config>): () => Gateway {
  const servers: Listener[] = [];
  let gateway: Gateway | undefined;

  before(async () => {
    const config = await configure(async (starting) => {
      const server = await starting;
      servers.push(server);
      return server.url;
    });
    gateway = await Gateway.start(config);
  });

  after(async () => {
    try {
      await gateway?.stop();
    } finally {
      await Promise.all(servers.map((server) => server.stop("SIGKILL")));
    }
  });

  return () => {
    if (!gateway) throw new Error("the gateway is not running");
    return gateway;
  };
}
