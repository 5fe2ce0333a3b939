import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { eventually } from "./eventually.ts";
import { here, scratchFolder } from "./paths.ts";

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Runs nginx before a gateway, with the very `location` that the manual gives. */
export async function nginxBefore(gateway: string): Promise<{ url: string; stop: () => void }> {
  const location = readFileSync(here("../../docs/tunnel.md"), "utf8").match(/```nginx\n(.*?)```/s)?.[1];
  if (!location) throw new Error("the manual has no nginx block");
  const [folder, address] = [scratchFolder(), `127.0.0.1:${await freePort()}`];
  // The built-in paths are writable only by root.
  const paths = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"].map((use) => `${use}_temp_path temp;`);
  const server = `server { listen ${address}; ${location.replace("http://127.0.0.1:7330", gateway)} }`;
  const file = join(folder, "nginx.conf");
  writeFileSync(
    file,
    `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${paths.join(" ")} ${server} }`,
  );
  const program = execFileSync(here("../program"), ["nginx"], { encoding: "utf8" }).trim();
  const nginx = spawn(program, ["-e", "stderr", "-p", folder, "-c", file], { stdio: ["ignore", "ignore", "inherit"] });
  await once(nginx, "spawn");
  const url = `http://${address}`;
  await eventually(() => fetch(`${url}/v1/tunnel`));
  return { url, stop: () => nginx.kill() };
}
