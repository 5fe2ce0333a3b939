// Shows one server: its problems, its controls, its log and its calls.

/** @import { Server, View } from "../types.js" */
import { h, patch } from "../dom.js";
import { clock, count } from "../format.js";
import { live, onLive } from "../live.js";
import { approvalSection } from "../parts/approval.js";
import { callTable, readCalls } from "../parts/calls.js";
import { facts, href, liveRegion, pageTitle, section } from "../parts/layout.js";
import { logTail } from "../parts/log.js";
import { loginButton, loginSection, takesLogin } from "../parts/logins.js";
import { sandboxSection } from "../parts/sandbox.js";
import { awaitsLogin, needsAttention, operationButton, stateBadge, troubleCard } from "../parts/server.js";

/** @param {Server} server */
function summary(server) {
  const { name, state, version, previousVersion, lastExit } = server;
  const troubled = needsAttention(server);
  return [
    h(
      "div",
      { class: "row" },
      h("h1", {}, name),
      stateBadge(server),
      operationButton(server, state === "stopped" || state === "idle" ? "start" : "stop", "last"),
      operationButton(server, "restart", troubled && !awaitsLogin(server) ? "primary" : undefined),
      takesLogin(server) && loginButton(server, awaitsLogin(server) ? "primary" : undefined),
    ),
    (troubled || state === "detached") && troubleCard(server),
    facts([
      ["Transport", server.transport],
      ["Protocol", server.protocolVersion],
      ["Version", version && previousVersion ? `${version} (was ${previousVersion})` : version],
      ["Process", server.runsOn ? `on ${server.runsOn}` : server.pid],
      ["Tools", h("a", { href: href("tools", { server: name }) }, count(server.tools))],
      ["In flight", count(server.inFlight)],
      ["Callers' instances", count(server.instances)],
      ["Restarts", count(server.restarts)],
      ["Last exit", lastExit && `${clock(lastExit.at)}, ${lastExit.cause}`],
    ]),
    sandboxSection(server),
  ];
}

/** @type {View} */
export function serverView(signal, params) {
  const name = params.get("name") ?? "";
  const calls = liveRegion(
    signal,
    (event) => event.type === "call",
    async (body) => patch(body, callTable(await readCalls({ server: name, limit: "10" }), "No calls yet.")),
  );
  const head = h("div", { class: "stack" });
  const sections = [section("Log", logTail(signal, name)), section("Recent calls", calls.element)];
  const logins = loginSection(signal, name);
  const approval = approvalSection(signal, name);
  onLive(signal, () => {
    if (!live.status) return;
    const server = live.servers.find((candidate) => candidate.name === name);
    patch(head, ...(server ? summary(server) : [pageTitle(name, "The config has no server of this name.")]));
    for (const part of sections) part.hidden = !server;
    logins.show(server);
    approval.show(server);
  });
  return [head, approval.element, logins.element, ...sections];
}
