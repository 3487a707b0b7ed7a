// A form made from a skill's input schema. It builds JSON as text, so that digits arrive as they were typed.

import { h } from "../shared/dom.js";
import { field, labelled, select } from "../shared/forms.js";
import { MAX_DEPTH, membersOf, plain, rulesOf, typeOf } from "../shared/schema.js";
import { muted } from "../shared/ui.js";

/**
 * @typedef {object} Part
 * @property {import("../shared/dom.js").Child} view
 * @property {(values: Record<string, string>) => string | null} read Its JSON, or null to leave it out.
 */

/** Past this many fields, an object is typed as JSON. */
const MAX_FIELDS = 100;

/** What is not JSON goes as text, so that the router can say what it expected. @param {string} text */
function asJson(text) {
  try {
    JSON.parse(text);
    return text.trim();
  } catch {
    return JSON.stringify(text);
  }
}

/** @param {any} contract @param {any} sample Arguments to start from. @returns {Part} */
export function argumentsForm(contract, sample) {
  const root = contract.input_schema;
  let fields = 0;

  /** @param {ReturnType<typeof membersOf>} members @param {any} given @param {string[]} place @returns {Part} */
  function group(members, given, place) {
    const parts = members.map((member) => part(member, given?.[member.name], [...place, member.name]));
    /** @type {Part["read"]} */
    function read(values) {
      const pairs = parts.map((it, index) => [JSON.stringify(members[index].name), it.read(values)]);
      return `{${pairs.filter(([, json]) => json != null).map((pair) => pair.join(": ")).join(", ")}}`;
    }
    return { view: parts.map((it) => it.view), read };
  }

  /** @param {ReturnType<typeof membersOf>[0]} member @param {any} given @param {string[]} place @returns {Part} */
  function part({ name: title, schema, isRequired }, given, place) {
    const [name, members] = [JSON.stringify(place), membersOf(schema, root)];
    const label = [title, !isRequired && muted(" (optional)")];
    const rules = [typeOf(schema, root), rulesOf({ ...schema, enum: undefined })].filter(Boolean).join(" · ");
    const help = [schema.description, schema.description && h("br"), rules];
    const value = given === undefined ? "" : JSON.stringify(given);
    const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
    fields += 1;

    if (members.length && place.length < MAX_DEPTH && fields < MAX_FIELDS) {
      const inner = group(members, given, place);
      const isUnused = (/** @type {Record<string, string>} */ values) =>
        !Object.entries(values).some(([key, text]) => text && key.startsWith(`${name.slice(0, -1)},`));
      return {
        view: h("fieldset.stack.group", {}, h("legend", {}, label), inner.view),
        read: (values) => (!isRequired && isUnused(values) ? null : inner.read(values)),
      };
    }
    if (choices) {
      const option = (/** @type {unknown} */ it) =>
        [JSON.stringify(it), typeof it === "string" ? it : JSON.stringify(it)];
      const options = [["", isRequired ? "Choose one" : "Leave it out"], ...choices.map(option)];
      return { view: labelled(label, select(options, { name, value }), help), read: (values) => values[name] || null };
    }
    if (schema.type === "string") {
      return {
        view: field(label, { name, value: typeof given === "string" ? given : "" }, help),
        read: (values) => (values[name] || isRequired ? JSON.stringify(values[name]) : null),
      };
    }
    const isNumber = ["number", "integer"].includes(schema.type);
    return {
      view: field(label, { name, value, ...(isNumber ? {} : { rows: 2, class: "mono", placeholder: "JSON" }) }, help),
      read: (values) => (values[name].trim() ? asJson(values[name]) : null),
    };
  }

  const members = membersOf(plain(root, root), root).filter(({ name }) => !contract.injected?.includes(name));
  return group(members, sample, []);
}
