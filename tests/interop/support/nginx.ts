// Runs a real nginx in front of the gateway.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { eventually } from "./eventually.ts";
import { here, scratchFolder } from "./paths.ts";

/** Resolves to a free port on loopback. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** A running nginx. */
export interface Nginx {
  url: string;
  stop: () => void;
}

/** Starts nginx. `configure` gives what goes in the `http` block, for the address to listen on. */
async function nginx(configure: (address: string) => string): Promise<Nginx> {
  const [folder, address] = [scratchFolder(), `127.0.0.1:${await freePort()}`];
  // The built-in paths are writable only by root.
  const paths = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"].map((use) => `${use}_temp_path temp;`);
  const file = join(folder, "nginx.conf");
  writeFileSync(
    file,
    `daemon off; master_process off; pid nginx.pid; events {} http { ${paths.join(" ")} ${configure(address)} }`,
  );
  const program = execFileSync(here("../program"), ["nginx"], { encoding: "utf8" }).trim();
  const child = spawn(program, ["-e", "stderr", "-p", folder, "-c", file], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  await once(child, "spawn");
  const url = `http://${address}`;
  await eventually(() => fetch(`${url}/v1/tunnel`));
  return { url, stop: () => child.kill() };
}

/** Runs nginx before a gateway, with the very `location` that the manual gives. */
export function nginxBefore(gateway: string): Promise<Nginx> {
  const guide = readFileSync(here("../../docs/guides/tunnel.md"), "utf8");
  const location = guide.match(/```nginx\n(.*?)```/s)?.[1];
  if (!location) throw new Error("the manual has no nginx block");
  const passed = location.replace("http://127.0.0.1:7330", gateway);
  return nginx((address) => `access_log off; server { listen ${address}; ${passed} }`);
}

/** Runs the balancer of deploy/cluster. Each line of `log` is a request's method and its node. */
export function nginxAmong(nodes: string[], log: string): Promise<Nginx> {
  const shipped = readFileSync(here("../../deploy/cluster/nginx.conf"), "utf8");
  const balancer = shipped.replace(/node(\d):7330/g, (_, number) => nodes[number - 1] ?? "");
  const logging = `log_format nodes "$request_method $upstream_addr"; access_log ${log} nodes;`;
  return nginx((address) => `${logging} ${balancer.replace("listen 7330", `listen ${address}`)}`);
}
