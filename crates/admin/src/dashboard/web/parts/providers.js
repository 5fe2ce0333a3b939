// Shows the health of each model provider.

/** @import { Provider, ProviderProblem } from "../types.js" */
/** @import { Column } from "./table.js" */
import { h } from "../dom.js";
import { count, span } from "../format.js";
import { section } from "./layout.js";
import { table } from "./table.js";

/** @param {Provider} provider */
export const isDegraded = (provider) => provider.state === "degraded";

/** @param {Provider} provider */
export const isFailing = (provider) => provider.state !== "healthy" && !isDegraded(provider);

/** @param {Provider} provider */
function tone(provider) {
  if (isFailing(provider)) return "bad";
  return isDegraded(provider) ? "warn" : "good";
}

/** @param {ProviderProblem} problem */
function describe({ key, model, state, restSeconds, lastError }) {
  const subject = [key !== null && `Key ${key}`, model].filter(Boolean).join(" with ");
  const rest = restSeconds === null ? "" : ` for ${span(restSeconds * 1000)}`;
  return `${subject} is ${state}${rest}: ${lastError}`;
}

/** @param {Provider} provider */
function details({ lastError, problems = [] }) {
  const isRepeated = problems.some((problem) => problem.lastError === lastError);
  const lines = [...(lastError && !isRepeated ? [lastError] : []), ...problems.map(describe)];
  return lines.map((line) => h("p", { class: "detail" }, line));
}

/** @type {Column<Provider>[]} */
const COLUMNS = [
  {
    title: "Provider",
    kind: "name",
    cell: (provider) => h("div", {}, provider.name, ...details(provider)),
  },
  {
    title: "State",
    kind: "plain",
    cell: (provider) => h("span", { class: `badge dot ${tone(provider)}` }, provider.state),
  },
  { title: "Type", cell: ({ type }) => type },
  { title: "Models", kind: "number", cell: ({ models }) => count(models.length) },
  { title: "Failures in a row", kind: "number", cell: ({ failures }) => count(failures) },
];

/** @param {Provider[]} rows */
export const providerSection = (rows) =>
  rows.length > 0 &&
  section("Providers", table({ columns: COLUMNS, rows, key: ({ name }) => name, whenEmpty: "" }));
