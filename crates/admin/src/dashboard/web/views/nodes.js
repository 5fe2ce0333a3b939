// Shows the nodes of a cluster, and lets the operator choose the one whose servers the other pages show.

/** @import { Column } from "../parts/table.js" */
/** @import { ClusterNode, View } from "../types.js" */
import { shown } from "../api.js";
import { h, patch } from "../dom.js";
import { ago } from "../format.js";
import { emit, live, onLive } from "../live.js";
import { pageTitle } from "../parts/layout.js";
import { nodeServerBadge } from "../parts/server.js";
import { table } from "../parts/table.js";

/** @param {ClusterNode} node */
function badge({ reachable, draining }) {
  const [tone, state] = !reachable
    ? ["bad", "unreachable"]
    : draining
      ? ["warn", "draining"]
      : ["good", "up"];
  return h("span", { class: `badge dot ${tone}` }, state);
}

/** @param {ClusterNode} node */
function chooser({ id, reachable }) {
  if (id === shown.node) return h("span", { class: "muted" }, "Shown");
  const onclick = () => {
    shown.node = id;
    emit({ type: "admin" });
  };
  return reachable && h("button", { onclick, "aria-label": `Show ${id}` }, "Show");
}

/** @type {Column<ClusterNode>[]} */
const COLUMNS = [
  {
    title: "Node",
    kind: "name",
    cell: ({ id, reloadError }) => h("div", {}, id, reloadError && h("p", { class: "detail" }, reloadError)),
  },
  { title: "State", kind: "plain", cell: badge },
  { title: "Version", cell: ({ version }) => version },
  { title: "Config", cell: ({ configHash }) => configHash && h("code", {}, configHash) },
  {
    title: "Servers",
    cell: ({ servers }) =>
      h(
        "div",
        {},
        ...Object.entries(servers).map(([name, state]) => h("div", {}, nodeServerBadge(name, state))),
      ),
  },
  { title: "Holds", cell: ({ holds }) => holds.join(", ") || null },
  { title: "Started", cell: ({ startedAt }) => startedAt && ago(startedAt) },
  { title: "Actions", kind: "actions", cell: chooser },
];

/** @type {View} */
export function nodesView(signal) {
  const list = h("div");
  onLive(signal, () => {
    const rows = live.cluster?.nodes ?? [];
    patch(list, table({ columns: COLUMNS, rows, key: ({ id }) => id, whenEmpty: "No cluster is known." }));
  });
  const title = pageTitle(
    "Nodes",
    "Servers, logs and charts on the other pages are the shown node's. Their buttons act on every node.",
  );
  return [h("div", { class: "stack" }, title, list)];
}
