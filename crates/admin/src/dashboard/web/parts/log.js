// Shows the tail of a server's log. It follows new lines only while it is scrolled to its end.

/** @import { FeedEvent, LogLine } from "../types.js" */
import { get, serverPath } from "../api.js";
import { arrange, h, patch } from "../dom.js";
import { clock } from "../format.js";
import { liveRegion } from "./layout.js";

/** This close to the end counts as the end, since scroll positions are fractional on a zoomed page. */
const END_SLACK_PX = 4;

/** @param {LogLine} line */
const row = ({ seq, at, source, text }) =>
  h(
    "div",
    { "data-key": seq, "data-source": source },
    h("span", { class: "muted" }, clock(at)),
    h("span", { class: "muted" }, source),
    h("span", {}, text),
  );

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function logTail(signal, name) {
  const pane = h("div", {
    class: "card log",
    role: "log",
    tabindex: 0,
    "aria-label": "Log",
    "aria-live": "off",
  });
  const isRelevant = (/** @type {FeedEvent} */ event) => event.type === "log" && event.server === name;
  return liveRegion(signal, isRelevant, async (body) => {
    /** @type {{ lines: LogLine[] }} */
    const { lines } = await get(`${serverPath(name)}/logs`);
    arrange(body, [pane]);
    const following = pane.scrollHeight - pane.scrollTop - pane.clientHeight <= END_SLACK_PX;
    patch(pane, ...lines.map(row), lines.length === 0 && h("p", { class: "muted" }, "Nothing logged yet."));
    if (following) pane.scrollTop = pane.scrollHeight;
  }).element;
}
