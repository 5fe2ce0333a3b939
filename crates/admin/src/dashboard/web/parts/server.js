// Draws a server's state, problems and controls, wherever they appear.

/** @import { Child } from "../dom.js" */
/** @import { Server } from "../types.js" */
import { messageOf, post, serverPath } from "../api.js";
import { h, patch } from "../dom.js";
import { ago, capitalized, plural, span } from "../format.js";
import { live, onLive } from "../live.js";
import { actionButton, href, withCode } from "./layout.js";
import { loginButton, takesLogin } from "./logins.js";
import { toast } from "./toast.js";

const DOWN = ["failed", "backoff", "unauthorized"];
/** @type {Record<string, string>} */
const TONES = { ready: "good", starting: "warn", detached: "warn" };

/** @param {Server} server */
export const awaitsLogin = (server) => server.state === "unauthorized" && takesLogin(server);

/**
 * Says whether a server is down. If each user has their own login, it is no fault that nobody has made one.
 * @param {Pick<Server, "state" | "oauth">} server
 */
export const isDown = ({ state, oauth }) =>
  DOWN.includes(state) && !(state === "unauthorized" && oauth?.mode === "user");

/** @param {string} state */
const toneOf = (state) => (DOWN.includes(state) ? "bad" : (TONES[state] ?? ""));

/**
 * Says whether a server needs attention. One that crashes in a loop keeps its error while it starts
 * again, so the result does not flicker.
 * @param {Server} server
 */
export const needsAttention = (server) =>
  isDown(server) || (server.lastError !== null && server.state !== "stopped");

/** @param {string} name */
export const serverLink = (name) => h("a", { href: href("server", { name }) }, name);

/** @param {Server} server */
export function stateBadge(server) {
  const tone = awaitsLogin(server) && !isDown(server) ? "warn" : toneOf(server.state);
  return h("span", { class: `badge dot ${tone}` }, server.state);
}

/**
 * @param {string} name
 * @param {string} state
 */
export const nodeServerBadge = (name, state) =>
  h("span", { class: `badge dot ${toneOf(state)}` }, `${name}: ${state}`);

/**
 * @param {Server} server
 * @param {"start" | "stop" | "restart"} operation
 * @param {string} [style]
 */
export function operationButton({ name }, operation, style) {
  const path = `${serverPath(name)}/${operation}`;
  const act = async () => {
    try {
      /** @type {Server & { nodes?: unknown[] }} */
      const { state, nodes } = await post(path);
      toast("good", `${name} is ${state}${nodes ? ` on ${plural(nodes.length, "node")}` : ""}.`);
    } catch (error) {
      toast("bad", `Could not ${operation} ${name}: ${messageOf(error)}`);
    }
  };
  const label = capitalized(operation);
  return actionButton(path, act, { class: style, "aria-label": `${label} ${name}` }, label);
}

/**
 * Returns the button for the action that is most likely wanted of this server.
 * @param {Server} server
 * @param {string} [style]
 */
export const mainButton = (server, style) =>
  awaitsLogin(server)
    ? loginButton(server, style)
    : operationButton(server, ["stopped", "idle"].includes(server.state) ? "start" : "restart", style);

/** @param {Server} server */
function history({ lastExit, nextRetry, restarts }) {
  const events = [
    lastExit && `last exit ${ago(lastExit.at)}`,
    restarts > 0 && plural(restarts, "restart"),
    nextRetry !== null && `next try in ${span(nextRetry - Date.now())}`,
  ];
  return capitalized(events.filter(Boolean).join(" · "));
}

/**
 * Returns a card that says which server has a problem, why, and how to fix it.
 * @param {Server} server
 * @param {Child[]} heading
 */
export function troubleCard(server, ...heading) {
  const { name, state, lastError, advice } = server;
  const past = history(server);
  const tone = ["ready", "detached"].includes(state) ? "warn" : "bad";
  const why = state === "detached" ? "Nothing is attached to its tunnel." : (lastError ?? state);
  return h(
    "article",
    { class: `card trouble ${tone}`, "data-key": name, "aria-label": name },
    ...heading,
    h(
      "dl",
      {},
      h("dt", {}, "Why"),
      h("dd", {}, h("pre", {}, why)),
      h("dt", {}, "Fix"),
      h("dd", {}, ...withCode(capitalized(advice ?? "Look for the cause in its log, then restart it."))),
      past && h("dd", { class: "muted" }, past),
    ),
  );
}

/**
 * Makes a picker of one server or all, which follows the config and keeps what was chosen.
 * @param {AbortSignal} signal
 * @param {string} chosen
 * @param {() => void} onchange
 */
export function serverPicker(signal, chosen, onchange) {
  const option = (/** @type {string} */ name) =>
    h("option", { value: name, "data-key": name }, name || "All");
  const select = h("select", { onchange }, option(chosen));
  onLive(signal, () => {
    const { value } = select;
    const names = new Set(["", ...live.servers.map(({ name }) => name), value]);
    patch(select, ...[...names].map(option));
    if (select.value !== value) select.value = value;
  });
  return select;
}
