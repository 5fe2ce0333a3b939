// Shows the gateway's process, and the config that it runs on.

/** @import { Status, View } from "../types.js" */
import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { ago, clock } from "../format.js";
import { live, onLive } from "../live.js";
import { facts, liveRegion, pageTitle, section } from "../parts/layout.js";

/** @param {Status} status */
const about = ({ version, startedAt, url, configPath, dataDir, uid, env, reload, node }) =>
  facts([
    .../** @type {[string, string][]} */ (node ? [["Node", node]] : []),
    ["Version", version],
    ["Started", `${clock(startedAt)}, ${ago(startedAt)}`],
    ["Last reload", reload && `${clock(reload.at)}, ${reload.error ? "rejected" : "applied"}`],
    ["Address", url],
    ["Config file", configPath ?? "built in"],
    ["Data directory", dataDir],
    ["User id", uid],
    ...Object.entries(env),
  ]);

/** @type {View} */
export function gatewayView(signal) {
  const process = h("div", { class: "process" });
  onLive(signal, () => patch(process, live.status && about(live.status)));
  const config = liveRegion(
    signal,
    (event) => event.type === "reload",
    async (body) =>
      patch(body, h("pre", { class: "card config" }, JSON.stringify(await get("config"), null, 2))),
  );
  return [
    h("div", { class: "stack" }, pageTitle("Gateway"), process),
    section("Config in force, with secrets masked", config.element),
  ];
}
