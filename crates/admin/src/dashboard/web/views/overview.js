// Shows the overview: what is wrong comes first, then the traffic, then every server and provider.

/** @import { Plot } from "../parts/chart.js" */
/** @import { Column } from "../parts/table.js" */
/** @import { Point, Series, Server, View } from "../types.js" */
import { get } from "../api.js";
import { arrange, h, patch } from "../dom.js";
import { approximate, count, latency, NONE, plural } from "../format.js";
import { live, onLive } from "../live.js";
import { withheldBadge } from "../parts/approval.js";
import { chart } from "../parts/chart.js";
import { href, liveRegion, pageTitle, section } from "../parts/layout.js";
import { isDegraded, isFailing, providerSection } from "../parts/providers.js";
import { sandboxBadge } from "../parts/sandbox.js";
import { mainButton, needsAttention, serverLink, stateBadge, troubleCard } from "../parts/server.js";
import { table } from "../parts/table.js";

/**
 * @param {Point[]} points
 * @param {"requests" | "errors"} measure
 */
const total = (points, measure) => points.reduce((sum, point) => sum + point[measure], 0);

/** @param {number} value */
const perMinute = (value) => `${approximate(value)}/min`;

/** @type {Plot[]} */
const PLOTS = [
  {
    title: "Requests",
    tone: "good",
    lines: [(point, step) => (point.requests * 60) / step],
    unit: perMinute,
    summary: (points, step) => [
      count(total(points.slice(-Math.ceil(60 / step)), "requests")),
      "in the last minute",
    ],
    reading: ([rate = NONE]) => [rate, ""],
  },
  {
    title: "Errors",
    tone: "bad",
    lines: [(point, step) => (point.errors * 60) / step],
    unit: perMinute,
    summary: (points) => [
      count(total(points, "errors")),
      `of ${plural(total(points, "requests"), "request")}`,
    ],
    reading: ([rate = NONE]) => [rate, ""],
  },
  {
    title: "Latency",
    tone: "info",
    lines: [(point) => point.p50Ms, (point) => point.p99Ms],
    unit: latency,
    summary: (points) => {
      const { p50Ms, p99Ms } = points.findLast((point) => point.p50Ms !== null) ?? {};
      return p50Ms == null || p99Ms == null ? [NONE, ""] : [latency(p50Ms), `median · ${latency(p99Ms)} p99`];
    },
    reading: ([median = NONE, p99]) => [median, `median · ${p99} p99`],
  },
];

/** @type {Column<Server>[]} */
const COLUMNS = [
  { title: "Server", kind: "name", cell: (server) => serverLink(server.name) },
  {
    title: "State",
    kind: "plain",
    cell: (server) => h("div", { class: "row" }, stateBadge(server), withheldBadge(server)),
  },
  { title: "Transport", cell: (server) => server.transport },
  { title: "Sandbox", cell: sandboxBadge },
  { title: "Version", cell: (server) => server.version },
  { title: "Tools", kind: "number", cell: (server) => count(server.tools) },
  { title: "Tokens", kind: "number", cell: (server) => approximate(server.tokens) },
  { title: "In flight", kind: "number", cell: (server) => count(server.inFlight) },
  { title: "Restarts", kind: "number", cell: (server) => count(server.restarts) },
  { title: "Actions", kind: "actions", cell: (server) => mainButton(server) },
];

/** @param {Server} server */
const trouble = (server) =>
  troubleCard(
    server,
    h(
      "div",
      { class: "row" },
      h("h2", {}, server.name),
      stateBadge(server),
      h(
        "div",
        { class: "row last controls" },
        h("a", { class: "button", href: href("server", { name: server.name }) }, "Open log"),
        mainButton(server, "primary"),
      ),
    ),
  );

/**
 * @param {Server[]} servers
 * @param {number} troubled
 */
function headline(servers, troubled) {
  const states = [...Map.groupBy(servers, (server) => server.state)];
  const tally = states.map(([state, members]) => `${members.length} ${state}`).join(" · ");
  if (troubled > 0)
    return pageTitle(`${plural(troubled, "server")} need${troubled > 1 ? "" : "s"} attention`, tally);
  for (const [state, test] of Object.entries({ failing: isFailing, degraded: isDegraded })) {
    const names = live.providers.filter(test).map(({ name }) => name);
    const verb = names.length > 1 ? "are" : "is";
    if (names.length > 0)
      return pageTitle(`${plural(names.length, "provider")} ${verb} ${state}`, names.join(" · "));
  }
  if (servers.length === 0) return pageTitle("No servers yet");
  const allReady = servers.every((server) => server.state === "ready");
  return pageTitle(allReady ? "Every server is ready" : "No server is in trouble", tally);
}

/**
 * Drops the points from before the gateway started, of which nothing is known, once it has run a minute.
 * @param {Series} series
 */
function sinceStart({ stepSeconds, points }) {
  const first = Math.min(live.status?.startedAt ?? 0, (points.at(-1)?.at ?? 0) - 60_000);
  return { stepSeconds, points: points.filter((point) => point.at >= first) };
}

/** @type {View} */
export function overviewView(signal) {
  const [health, lists] = [h("div", { class: "stack" }), h("div", { class: "sections" })];
  onLive(signal, () => {
    if (!live.status) return;
    const { servers } = live;
    const troubled = servers.filter(needsAttention);
    patch(health, headline(servers, troubled.length), ...troubled.map(trouble));
    const whenEmpty = "Add a server under mcpServers in the config file, and it appears here.";
    const list = table({ columns: COLUMNS, rows: servers, key: (server) => server.name, whenEmpty });
    patch(lists, section("Servers", list), providerSection(live.providers));
  });

  const charts = PLOTS.map(chart);
  const row = h("div", { class: "charts" }, ...charts.map(({ element }) => element));
  const traffic = liveRegion(
    signal,
    (event) => event.type === "call" || event.type === "server",
    async (body) => {
      /** @type {Series} */
      const series = sinceStart(await get("series"));
      for (const { show } of charts) show(series);
      arrange(body, [row]);
    },
  );
  return [health, section("Traffic", traffic.element), lists];
}
