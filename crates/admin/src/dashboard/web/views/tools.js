// Lists every server's tools, to search and to try.

/** @import { Tool, View } from "../types.js" */
import { get, serverPath } from "../api.js";
import { arrange, h, patch } from "../dom.js";
import { asObject, asText, count, plural } from "../format.js";
import { live, onLive } from "../live.js";
import { field, liveRegion, pageTitle } from "../parts/layout.js";
import { serverPicker } from "../parts/server.js";
import { tryIt } from "../parts/try-it.js";

/** @typedef {ReturnType<typeof entry>} Entry */

/**
 * @param {string} server
 * @param {Tool} tool
 */
function entry(server, tool) {
  const description = asText(tool.description);
  const { readOnlyHint, destructiveHint } = asObject(tool.annotations);
  const summary = h(
    "summary",
    {},
    h("code", {}, tool.name),
    h("span", { class: "badge" }, server),
    readOnlyHint === true && h("span", { class: "badge good" }, "read-only"),
    readOnlyHint !== true && destructiveHint === true && h("span", { class: "badge warn" }, "destructive"),
    h("span", { class: "about" }, description),
  );
  const element = h("details", { class: "tool" }, summary);
  element.addEventListener("toggle", () => element.append(tryIt(server, tool)), { once: true });
  const words = [server, tool.name, asText(tool.title), description].join(" ").toLowerCase();
  return { server, element, words, definition: JSON.stringify(tool) };
}

/**
 * Merges fresh lists into the known tools. An open tool stays as it is, with what was typed into it,
 * even if its server changes or drops it.
 * @param {Map<string, Entry>} known
 * @param {{ server: string, tools: Tool[] }[]} lists
 */
function merge(known, lists) {
  const merged = new Map([...known].filter(([, { element }]) => element.open));
  for (const { server, tools } of lists) {
    for (const tool of tools) {
      const id = `${server}\0${tool.name}`;
      const old = known.get(id);
      if (!merged.has(id))
        merged.set(id, old?.definition === JSON.stringify(tool) ? old : entry(server, tool));
    }
  }
  return new Map([...merged].sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** @param {string} server */
async function readTools(server) {
  /** @type {{ tools: Tool[] }} */
  const { tools } = await get(`${serverPath(server)}/tools`);
  return { server, tools };
}

/** @type {View} */
export function toolsView(signal, params) {
  /** @type {Map<string, Entry>} */
  let entries = new Map();
  const search = h("input", { type: "search", placeholder: "Name or description", oninput: filter });
  const picker = serverPicker(signal, params.get("server") ?? "", filter);
  const tally = h("p", { class: "muted", role: "status" });
  const list = h("div", { class: "card tools" });

  function filter() {
    const wanted = search.value.toLowerCase().split(/\s+/);
    let shown = 0;
    for (const { server, element, words } of entries.values()) {
      element.hidden = !["", server].includes(picker.value) || !wanted.every((word) => words.includes(word));
      if (!element.hidden) shown += 1;
    }
    list.hidden = shown === 0;
    patch(tally, shown < entries.size && `${count(shown)} of `, plural(entries.size, "tool"));
  }

  const region = liveRegion(
    signal,
    (event) => event.type === "reload",
    async (body) => {
      if (!live.status) return;
      entries = merge(entries, await Promise.all(live.servers.map(({ name }) => readTools(name))));
      const elements = [...entries.values()].map(({ element }) => element);
      arrange(list, elements);
      filter();
      arrange(body, [tally, list]);
    },
  );
  let counts = "";
  onLive(signal, () => {
    const latest = JSON.stringify([!live.status, live.servers.map(({ name, tools }) => [name, tools])]);
    if (latest !== counts) region.refresh();
    counts = latest;
  });

  const toolbar = h("div", { class: "toolbar" }, field("Search", search), field("Server", picker));
  return [
    h("div", { class: "stack" }, pageTitle("Tools", "Open a tool to try it."), toolbar, region.element),
  ];
}
