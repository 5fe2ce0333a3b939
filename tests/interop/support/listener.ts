// Runs child processes that listen on a port.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

/** A program and its arguments. */
export interface Command {
  command: string;
  args: string[];
  env?: Record<string, string>;
  cwd?: string;
}

const children: ChildProcess[] = [];
process.on("exit", () => {
  for (const child of children) child.kill();
});
// Death by a signal would skip the handler above.
process.on("SIGTERM", () => process.exit(143));

/** A child process that prints the address it listens on. */
export class Listener {
  /** This is the base URL, without a trailing slash. */
  url = "";
  stderr = "";
  readonly #child: ChildProcess;

  private constructor(child: ChildProcess) {
    this.#child = child;
    child.stderr?.on("data", (chunk) => {
      this.stderr += chunk;
    });
    children.push(child);
  }

  static async start({ command, args, env, cwd }: Command): Promise<Listener> {
    const child = spawn(command, args, { cwd, env: { ...process.env, no_proxy: "*", ...env } });
    const listener = new Listener(child);
    listener.url = await new Promise((resolve, reject) => {
      createInterface(child.stdout).on("line", (line) => {
        const address = line.match(/127\.0\.0\.1:\d+/);
        if (address) resolve(`http://${address[0]}`);
      });
      child.on("error", reject);
      child.on("close", () => reject(new Error(`${command} ended before it listened:\n${listener.stderr}`)));
    });
    return listener;
  }

  /** Resolves to the exit code, which is null after death by a signal. */
  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<number | null> {
    if (this.#child.kill(signal)) await once(this.#child, "exit");
    return this.#child.exitCode;
  }
}
