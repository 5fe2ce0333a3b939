// Shows the gateway's own problems above every page, and offers the reload that can mend some of them.

/** @import { Child } from "../dom.js" */
/** @import { Reloaded } from "../types.js" */
import { ApiError, messageOf, post } from "../api.js";
import { h } from "../dom.js";
import { clock } from "../format.js";
import { live, redraw } from "../live.js";
import { actionButton } from "./layout.js";
import { isDown } from "./server.js";
import { toast } from "./toast.js";

/** @type {string[]} These say what the last reload from this page left for the operator to do. */
let reloadWarnings = [];

/**
 * @param {"bad" | "warn"} tone
 * @param {string} title
 * @param {string | null} cause
 * @param {Child[]} nextStep
 */
const banner = (tone, title, cause, ...nextStep) =>
  h(
    "div",
    { class: `banner ${tone}`, role: "alert", "data-key": title },
    h("strong", {}, title),
    cause && h("pre", {}, cause),
    h("p", {}, ...nextStep),
  );

function dismissReloadWarnings() {
  reloadWarnings = [];
  redraw();
}

/** A loss of Redis's data is shown for this long. By then the daily limits have begun anew anyway. */
const STATE_LOSS_WARNING_MS = 24 * 3600 * 1000;

function clusterBanners() {
  if (!live.cluster || live.failure) return [];
  const { outage, stateLostAt, configsDiffer, nodes } = live.cluster;
  const troubles = nodes
    .filter(({ id }) => id !== live.status?.node)
    .flatMap(({ id, reachable, servers }) => [
      ...(reachable ? [] : [`${id} does not answer`]),
      ...Object.entries(servers)
        .filter(([name, state]) => isDown({ ...live.servers.find((it) => it.name === name), state }))
        .map(([name]) => `${name} is down on ${id}`),
    ]);
  const link = () => h("a", { href: "#/nodes" }, "See the nodes");
  return [
    outage &&
      banner(
        "bad",
        "Redis is unavailable",
        outage,
        "Until it is back, this page and its buttons reach only one node. The nodes reconnect by themselves.",
      ),
    stateLostAt !== null &&
      Date.now() - stateLostAt < STATE_LOSS_WARNING_MS &&
      banner(
        "warn",
        "Redis lost its data",
        null,
        `Usage from before ${clock(stateLostAt)} may be missing, so limits may admit more. Give Redis persistence and `,
        h("code", {}, "noeviction"),
        ".",
      ),
    configsDiffer &&
      banner("warn", "The nodes' configs differ", null, "Give each the same file and secrets. ", link()),
    troubles.length > 0 && banner("bad", "Another node is in trouble", troubles.join("\n"), link()),
  ];
}

export function banners() {
  const { status, failure, readAt } = live;
  return [
    failure !== undefined &&
      banner(
        "bad",
        "The gateway is not answering",
        failure instanceof ApiError && failure.status ? failure.message : null,
        readAt > 0 && `This page is as it was at ${clock(readAt)}. `,
        "It will reconnect by itself.",
      ),
    ...clusterBanners(),
    status?.reload?.error &&
      banner(
        "warn",
        "The new config was rejected",
        status.reload.error,
        `Nothing changed at ${clock(status.reload.at)}: the last good config is still in force. `,
        "Mend the file and save it.",
      ),
    status?.storeError &&
      banner(
        "bad",
        "Usage is not being saved",
        status.storeError,
        "Calls are still served and counted in memory. Check free space and permissions in ",
        h("code", {}, status.dataDir),
        ".",
      ),
    status?.draining &&
      !failure &&
      banner("warn", "The gateway is shutting down", null, "It is waiting for the calls in flight."),
    reloadWarnings.length > 0 &&
      banner(
        "warn",
        "The config was reloaded, with warnings",
        reloadWarnings.join("\n"),
        h("button", { onclick: dismissReloadWarnings }, "Dismiss"),
      ),
  ];
}

async function reload() {
  try {
    /** @type {Reloaded} */
    const { needsRestart, warnings, added, removed, restarted, updated } = await post("reload");
    const changes = Object.entries({ added, removed, restarted, updated })
      .filter(([, names]) => names.length > 0)
      .map(([change, names]) => `${change} ${names.join(", ")}`);
    reloadWarnings = [
      ...needsRestart.map((name) => `The new ${name} needs a restart of the gateway.`),
      ...warnings,
    ];
    toast("good", `Config reloaded: ${changes.join("; ") || "no server changed"}.`);
  } catch (error) {
    toast("bad", `The config was not reloaded: ${messageOf(error)}`);
  }
}

export const reloadButton = () => actionButton("reload", reload, {}, "Reload config");
