// Shows what confines a stdio server, and what undoes it.

/** @import { Sandbox, Server } from "../types.js" */
import { h } from "../dom.js";
import { facts, section } from "./layout.js";

/** @param {Sandbox} sandbox */
function summary({ enabled, mechanisms, read, network }) {
  if (mechanisms.length === 0) return enabled ? "unavailable" : "off";
  return [read && "narrowed", !network && "no network"].filter(Boolean).join(", ") || "on";
}

/**
 * Gives a short badge, which is marked if the sandbox is off or has a warning.
 * @param {Server} server
 */
export function sandboxBadge({ sandbox }) {
  if (!sandbox) return null;
  const isWeak = sandbox.mechanisms.length === 0 || sandbox.warnings.length > 0;
  const label = sandbox.warnings.length > 0 ? `${summary(sandbox)}, with warnings` : summary(sandbox);
  return h("span", { class: `badge ${isWeak ? "warn" : ""}`, title: sandbox.warnings.join("\n") }, label);
}

/**
 * Gives the section of a server's page, or null for a server that is no process of the gateway's.
 * @param {Server} server
 */
export function sandboxSection({ sandbox }) {
  if (!sandbox) return null;
  if (sandbox.mechanisms.length === 0) {
    const text = sandbox.enabled
      ? "This machine cannot confine the server, so it is not started."
      : "Nothing confines this server, so it can read and change the gateway's files.";
    return section("Sandbox", h("p", { class: "card trouble warn" }, text));
  }
  const { mechanisms, read, write, network, noNewFilesIn, warnings } = sandbox;
  const paths = (/** @type {string[] | null} */ list) =>
    list ? list.join(", ") || "only its own files" : "all but the gateway's files";
  return section(
    "Sandbox",
    ...warnings.map((warning) => h("p", { class: "card trouble warn" }, warning)),
    facts([
      ["Confined by", mechanisms.join(", ")],
      ["Reads", paths(read && write && [...read, ...write])],
      ["Writes", paths(write)],
      ["Network", network ? "yes" : "no"],
      ["No new files in", noNewFilesIn.join(", ") || null],
    ]),
  );
}
