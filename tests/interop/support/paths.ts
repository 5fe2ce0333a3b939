// Locates the binaries and folders that the tests use.

import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

/** Returns a path inside tests/interop. */
export function here(...parts: string[]): string {
  return resolve(import.meta.dirname, "..", ...parts);
}

const target = process.env.CARGO_TARGET_DIR ?? here("../../target");
/** This is the path of the gateway's binary. */
export const GREENROOM = join(target, "debug/greenroom");
/** This is the path of the fixture server's binary. */
export const FIXTURE = join(target, "debug/examples/fixture");

const scratch = realpathSync(mkdtempSync(join(tmpdir(), "greenroom-interop-")));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** Returns a new empty folder, removed when this process ends. */
export function scratchFolder(): string {
  return mkdtempSync(`${scratch}/`);
}
