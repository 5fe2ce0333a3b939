// Formats tokens and cost for people, and marks every figure that is not exact.

import { h } from "../dom.js";
import { count, dollars, plural } from "../format.js";

/** @typedef {{ unpriced: number, estimated: number }} Inexact This counts the calls that make a figure inexact. */

/**
 * @param {number} value
 * @param {(value: number) => string} format
 * @param {Inexact} inexact
 */
function marked(value, format, { estimated }) {
  if (estimated === 0) return format(value);
  return value === 0 ? "unknown" : `~${format(value)}`;
}

/**
 * @param {number | null} value
 * @param {Inexact} inexact
 */
export const tokens = (value, inexact) => marked(value ?? 0, count, inexact);

/**
 * @param {number | null} value
 * @param {Inexact} inexact
 */
export function cost(value, inexact) {
  if (inexact.unpriced === 0) return marked(value ?? 0, dollars, inexact);
  return value ? `${marked(value, dollars, inexact)}+` : "no price";
}

/**
 * @param {Inexact[]} all
 * @returns {Inexact}
 */
export const sumInexact = (all) => ({
  unpriced: all.reduce((sum, { unpriced }) => sum + unpriced, 0),
  estimated: all.reduce((sum, { estimated }) => sum + estimated, 0),
});

/**
 * Says what the marks mean, if there are any.
 * @param {Inexact} inexact
 */
export function legend({ unpriced, estimated }) {
  const notes = [
    estimated > 0 && `~ includes an estimate for ${plural(estimated, "call")} whose usage was not reported.`,
    unpriced > 0 && `+ leaves out ${plural(unpriced, "call")} with no price.`,
  ].filter(Boolean);
  return notes.length > 0 && h("p", { class: "muted" }, notes.join(" "));
}
