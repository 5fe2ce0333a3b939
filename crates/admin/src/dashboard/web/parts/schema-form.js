// Makes a form from a tool's input schema. Arguments are put together as JSON text, so that a
// long number arrives as it was typed.

import { h } from "../dom.js";
import { asList, asObject, asText } from "../format.js";
import { field } from "./layout.js";

/** @typedef {Record<string, unknown>} Schema */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */
/** @typedef {{ control: Control, kind: string, toJson: (value: string) => string }} Input */

/** @type {Record<string, string>} */
const NUMBERS = { integer: "-?(0|[1-9]\\d*)", number: "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+\\-]?\\d+)?" };

/** @param {string} value */
const verbatim = (value) => value;

/**
 * Unwraps a schema of "this or null", and a reference to `$defs`, as Pydantic writes them.
 * @param {unknown} property
 * @param {Schema} root
 * @returns {Schema}
 */
function simplify(property, root) {
  const outer = asObject(property);
  const options = asList(outer.anyOf).filter((option) => asObject(option).type !== "null");
  const schema = { ...asObject(options.length === 1 && options[0]), ...outer };
  const target = asObject(root.$defs)[asText(schema.$ref).replace("#/$defs/", "")];
  const merged = { ...asObject(target), ...schema };
  const types = [merged.type].flat().filter((type) => type !== "null");
  return { ...merged, type: types.length === 1 ? types[0] : undefined };
}

/**
 * @param {string} placeholder
 * @param {number} rows
 */
function jsonArea(placeholder, rows) {
  const area = h("textarea", { class: "code", rows, placeholder, spellcheck: "false" });
  area.oninput = () => {
    try {
      JSON.parse(area.value || "null");
      area.setCustomValidity("");
    } catch (error) {
      area.setCustomValidity(`This is not JSON. ${error}`);
    }
  };
  return area;
}

/**
 * @param {Schema} schema
 * @returns {Input}
 */
function inputFor(schema) {
  const type = asText(schema.type);
  const shown = (/** @type {unknown} */ value) => asText(value) || JSON.stringify(value);
  const placeholder = schema.default == null ? "" : shown(schema.default);
  const choices = type === "boolean" ? [true, false] : asList(schema.enum);
  if (choices.length > 0) {
    const unset = h("option", { value: "" }, placeholder && `default (${placeholder})`);
    const options = choices.map((choice) => h("option", { value: JSON.stringify(choice) }, shown(choice)));
    return { control: h("select", {}, unset, ...options), kind: type, toJson: verbatim };
  }
  if (type === "string") {
    return { control: h("textarea", { rows: 1, placeholder }), kind: type, toJson: JSON.stringify };
  }
  if (Object.hasOwn(NUMBERS, type)) {
    const title = type === "integer" ? "A whole number, such as 42" : "A number, such as 2.5";
    const control = h("input", { pattern: `\\s*${NUMBERS[type]}\\s*`, placeholder, title });
    return { control, kind: type, toJson: verbatim };
  }
  return { control: jsonArea(placeholder, 2), kind: `${type || "any value"} as JSON`, toJson: verbatim };
}

/** @param {unknown} inputSchema */
export function schemaForm(inputSchema) {
  const root = asObject(inputSchema);
  const inputs = Object.entries(asObject(root.properties)).map(([name, property]) => {
    const schema = simplify(property, root);
    const { control, kind, toJson } = inputFor(schema);
    control.required = asList(root.required).includes(name);
    const about = [kind, control.required && "required", asText(schema.description)].filter(Boolean);
    return { name, control, toJson, label: field(name, control, h("small", {}, about.join(" · "))) };
  });
  inputs.sort((a, b) => Number(b.control.required) - Number(a.control.required));
  const fromFields = () => {
    const given = inputs.filter(({ control }) => control.value !== "");
    const members = given.map(
      ({ name, control, toJson }) => `\n  ${JSON.stringify(name)}: ${toJson(control.value)}`,
    );
    return members.length > 0 ? `{${members.join(",")}\n}` : "{}";
  };

  const json = jsonArea("{}", 4);
  const fields = h("fieldset", {}, ...inputs.map(({ label }) => label));
  const whole = h("fieldset", {}, field("Arguments as JSON", json));
  const asJson = h("input", { type: "checkbox", checked: inputs.length === 0 });
  // A disabled fieldset is left out of the form's validation.
  const showMode = () => {
    fields.hidden = fields.disabled = asJson.checked;
    whole.hidden = whole.disabled = !asJson.checked;
  };
  asJson.onchange = () => {
    json.value = fromFields();
    json.dispatchEvent(new Event("input"));
    showMode();
  };
  showMode();

  return {
    fieldsets: [fields, whole],
    modeSwitch: inputs.length > 0 && h("label", { class: "check" }, asJson, "Edit as JSON"),
    argumentsText: () => (asJson.checked ? json.value || "{}" : fromFields()),
  };
}
