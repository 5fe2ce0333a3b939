// Shows the clients that are connected.

/** @import { Column } from "../parts/table.js" */
/** @import { Session, View } from "../types.js" */
import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { count, span } from "../format.js";
import { liveRegion, pageTitle } from "../parts/layout.js";
import { serverLink } from "../parts/server.js";
import { table } from "../parts/table.js";

const MAX_ROWS = 500;

/** @type {Column<Session>[]} */
const COLUMNS = [
  { title: "User", kind: "name", cell: ({ user }) => user },
  {
    title: "Connection",
    kind: "plain",
    cell: ({ streaming }) =>
      h("span", { class: `badge dot ${streaming ? "good" : ""}` }, streaming ? "streaming" : "no stream"),
  },
  { title: "Client", cell: ({ client }) => client },
  { title: "Kind", cell: ({ kind }) => kind },
  { title: "Protocol", cell: ({ protocolVersion }) => protocolVersion },
  { title: "Server", cell: ({ server }) => (server === null ? "all" : serverLink(server)) },
  { title: "Subscriptions", kind: "number", cell: ({ subscriptions }) => count(subscriptions) },
  { title: "Idle", kind: "number", cell: ({ idleSeconds }) => span(idleSeconds * 1000) },
];

/** @type {Column<Session>} */
const NODE = { title: "Node", cell: ({ node }) => node };

/** @type {View} */
export function sessionsView(signal) {
  const region = liveRegion(
    signal,
    (event) => event.type === "call",
    async (body) => {
      /** @type {{ sessions: Session[] }} */
      const { sessions } = await get("sessions");
      const rows = sessions.sort((a, b) => a.user.localeCompare(b.user)).slice(0, MAX_ROWS);
      patch(
        body,
        table({
          columns: sessions[0]?.node ? [...COLUMNS, NODE] : COLUMNS,
          rows,
          whenEmpty: "No client has a session open.",
        }),
        rows.length < sessions.length &&
          h("p", { class: "muted" }, `${MAX_ROWS} of ${count(sessions.length)}.`),
      );
    },
  );
  const title = pageTitle(
    "Sessions",
    "Active within the last hour. A stateless client appears only while it listens for changes.",
  );
  return [h("div", { class: "stack" }, title, region.element)];
}
