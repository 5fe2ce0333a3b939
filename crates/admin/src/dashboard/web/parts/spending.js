// Tokens and cost as people read them. What is not known exactly never looks as if it were.

import { h } from "../dom.js";
import { count, dollars, plural } from "../format.js";

/** @typedef {{ unpriced: number, estimated: number }} Doubts How many calls make a figure inexact. */

/**
 * @param {number} value
 * @param {(value: number) => string} format
 * @param {Doubts} doubts
 */
function marked(value, format, { estimated }) {
  if (estimated === 0) return format(value);
  return value === 0 ? "unknown" : `~${format(value)}`;
}

/**
 * @param {number | null} value
 * @param {Doubts} doubts
 */
export const tokens = (value, doubts) => marked(value ?? 0, count, doubts);

/**
 * @param {number | null} value
 * @param {Doubts} doubts
 */
export function cost(value, doubts) {
  if (doubts.unpriced === 0) return marked(value ?? 0, dollars, doubts);
  return value ? `${marked(value, dollars, doubts)}+` : "no price";
}

/**
 * @param {Doubts[]} all
 * @returns {Doubts}
 */
export const allDoubts = (all) => ({
  unpriced: all.reduce((sum, { unpriced }) => sum + unpriced, 0),
  estimated: all.reduce((sum, { estimated }) => sum + estimated, 0),
});

/**
 * Says what the marks mean, if there are any.
 * @param {Doubts} doubts
 */
export function legend({ unpriced, estimated }) {
  const notes = [
    estimated > 0 && `~ includes an estimate for ${plural(estimated, "call")} whose usage was not reported.`,
    unpriced > 0 && `+ leaves out ${plural(unpriced, "call")} with no price.`,
  ].filter(Boolean);
  return notes.length > 0 && h("p", { class: "muted" }, notes.join(" "));
}
