// Waits for a condition by polling.

import { setTimeout } from "node:timers/promises";

/**
 * This is longer than the gateway waits for a server to start, so that its own error is the one
 * reported.
 */
const TIMEOUT_MS = 75_000;

/** Repeats `check` until it stops throwing. When the time runs out, its last error is the failure. */
export async function eventually<T>(check: () => T | Promise<T>): Promise<T> {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await setTimeout(25);
    }
  }
}
