// Small pieces that the views share.

/** @import { Attributes, Child } from "../dom.js" */
/** @import { FeedEvent } from "../types.js" */
import { messageOf } from "../api.js";
import { h, patch } from "../dom.js";
import { capitalized, NONE } from "../format.js";
import { announce, keepReading, live, redraw } from "../live.js";

export const brand = () => h("span", { class: "brand" }, "Greenroom");

/**
 * @param {string} path
 * @param {Record<string, string>} params
 */
export const href = (path, params) => `#/${path}?${new URLSearchParams(params)}`;

/**
 * @param {string} title
 * @param {string} [note]
 */
export const pageTitle = (title, note) =>
  h("div", { class: "title" }, h("h1", {}, title), note && h("p", { class: "muted" }, note));

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const section = (title, ...children) =>
  h("section", { "aria-label": title }, h("h2", {}, title), ...children);

/** @param {string} text */
export const empty = (text) => h("p", { class: "card empty" }, text);

/** @param {string} text */
export const problem = (text) => h("p", { class: "problem", role: "alert" }, capitalized(text));

/**
 * @param {string} label
 * @param {Child[]} children
 */
export const field = (label, ...children) =>
  h("label", { class: "field" }, h("span", {}, label), ...children);

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "card facts" },
    ...pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value ?? NONE))),
  );

/**
 * The gateway's messages put commands and config keys between backticks.
 * @param {string} text
 */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", {}, part) : part));

/** @type {Set<string>} */
const underWay = new Set();

/**
 * A button that does one thing at a time. It is never `disabled`, which would take the focus from it.
 * @param {string} id The same for every button that does this thing.
 * @param {() => Promise<void>} act
 * @param {Attributes} attributes
 * @param {string} label
 */
export function actionButton(id, act, attributes, label) {
  const onclick = async () => {
    if (underWay.has(id)) return;
    underWay.add(id);
    redraw();
    await act();
    underWay.delete(id);
    redraw();
    announce({ type: "admin" });
  };
  return h("button", { ...attributes, onclick, "aria-disabled": underWay.has(id) && "true" }, label);
}

/**
 * Keeps something current with `read`. If that fails, what it last showed stays, under the cause.
 * @param {AbortSignal} signal
 * @param {(event: FeedEvent) => boolean} matters
 * @param {(body: HTMLElement) => Promise<void>} read
 */
export function liveRegion(signal, matters, read) {
  const [cause, body] = [h("div"), h("div", { class: "stack" })];
  const refresh = keepReading(signal, matters, () =>
    read(body).then(
      () => patch(cause),
      // A banner speaks for everything while the gateway is away.
      (error) => patch(cause, !live.failure && problem(`this could not be read: ${messageOf(error)}`)),
    ),
  );
  return { element: h("div", { class: "stack" }, cause, body), refresh };
}
