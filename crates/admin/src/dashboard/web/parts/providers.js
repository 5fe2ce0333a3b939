// Shows the health of each model provider.

/** @import { Provider } from "../types.js" */
/** @import { Column } from "./table.js" */
import { h } from "../dom.js";
import { count } from "../format.js";
import { section } from "./layout.js";
import { table } from "./table.js";

/** @param {Provider} provider */
export const isFailing = (provider) => provider.state !== "healthy";

/** @type {Column<Provider>[]} */
const COLUMNS = [
  {
    title: "Provider",
    kind: "name",
    cell: ({ name, lastError }) => h("div", {}, name, lastError && h("p", { class: "detail" }, lastError)),
  },
  {
    title: "State",
    kind: "plain",
    cell: (provider) =>
      h("span", { class: `badge dot ${isFailing(provider) ? "bad" : "good"}` }, provider.state),
  },
  { title: "Type", cell: ({ type }) => type },
  { title: "Models", kind: "number", cell: ({ models }) => count(models.length) },
  { title: "Failures in a row", kind: "number", cell: ({ failures }) => count(failures) },
];

/** @param {Provider[]} rows */
export const providerSection = (rows) =>
  rows.length > 0 &&
  section("Providers", table({ columns: COLUMNS, rows, key: ({ name }) => name, whenEmpty: "" }));
