// A contract, for people to read.

import { h } from "./dom.js";
import { ms, percent, pretty, shareOf } from "./format.js";
import { MAX_DEPTH, membersOf, plain, rulesOf, typeOf } from "./schema.js";
import { aside, code, facts, folded, muted, snippet, table } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */

const MAX_ROWS = 200;
/** @type {Record<string, string>} */
const EFFECTS = {
  read: "Reads only, so it is safe to retry.",
  idempotent: "Changes something, and is safe to repeat.",
  write: "Changes something, and is never retried once it may have run.",
};

/** @param {any} contract */
function effectOf({ effect, endpoints, flow }) {
  if (flow && !effect) return "That of its strongest step.";
  const onlyGets = endpoints?.length && endpoints.every((/** @type {any} */ it) => (it.method ?? "GET") === "GET");
  return EFFECTS[effect ?? (onlyGets ? "read" : "write")];
}

/** Each field, and after it those inside it. @param {any} root @param {string[]} hidden */
function fieldsOf(root, hidden) {
  /** @type {ReturnType<typeof membersOf>} */
  const rows = [];
  /** @param {any} schema @param {string} prefix @param {number} depth */
  function walk(schema, prefix, depth) {
    const isList = schema.type === "array";
    const start = isList ? `${prefix}[].` : prefix && `${prefix}.`;
    for (const member of membersOf(isList ? plain(schema.items, root) : schema, root)) {
      const name = start + member.name;
      if (rows.length >= MAX_ROWS || hidden.includes(name)) continue;
      rows.push({ ...member, name });
      if (depth < MAX_DEPTH) walk(member.schema, name, depth + 1);
    }
  }
  walk(plain(root, root), "", 1);
  return rows;
}

/** @param {any} root @param {string} whenAbsent @param {string[]} [hidden] */
function fields(root, whenAbsent, hidden = []) {
  const [rows, top] = [fieldsOf(root, hidden), plain(root, root)];
  if (!rows.length) {
    const whole = root?.properties ? "No fields." : [typeOf(top, root), rulesOf(top)].filter(Boolean).join(" · ");
    return h("p.muted", {}, root ? whole : whenAbsent);
  }
  return table(rows, [
    ["Field", ({ name, isRequired }) => [code(name), !isRequired && muted(" optional")]],
    ["Type", ({ schema }) => typeOf(schema, root)],
    ["Meaning", ({ schema }) => [schema.description, rulesOf(schema) && aside(rulesOf(schema))], "wide"],
  ]);
}

/** @param {any} entry */
function fallbackOf(entry) {
  if (entry.skill) return code(entry.skill);
  return entry.cache ? `a cached answer up to ${ms(entry.cache.max_age_ms)} old` : ["the value ", code(entry.value)];
}

/** @template Item @param {Item[] | undefined} items @param {(item: Item) => Child} show */
function lines(items, show = String) {
  return items?.length ? h("ul.lines", {}, items.map((item) => h("li", {}, show(item)))) : null;
}

/** @param {any} contract */
function promises({ qos = {}, timeout_ms, semantics, capabilities, fallback }) {
  return facts([
    ["p95 latency", qos.p95_latency_ms != null && `at most ${ms(qos.p95_latency_ms)}`],
    ["Availability", qos.availability != null && `at least ${percent(shareOf(qos.availability))}`],
    ["Error rate", qos.max_error_rate != null && `at most ${percent(shareOf(qos.max_error_rate))}`],
    ["Throughput", qos.min_throughput_rps != null && `at least ${qos.min_throughput_rps} calls a second`],
    ["Memory", qos.max_memory_mb != null && `at most ${qos.max_memory_mb} MB`],
    ["CPU", qos.max_cpu != null && `at most ${qos.max_cpu} cores`],
    ["Deadline", ms(timeout_ms ?? 30_000)],
    ["Meaning", lines(semantics, (/** @type {any} */ it) =>
      [it.promise, aside(it.scenario ? `Checked by the scenario “${it.scenario}”` : "No scenario checks it")])],
    ["Can work without", capabilities?.join(", ")],
    ["Falls back to", lines(fallback, fallbackOf)],
  ]);
}

/** @param {any} contract */
export function contractView(contract) {
  const errors = Object.entries(contract.errors ?? {});
  const part = (/** @type {string} */ title, /** @type {Child} */ content) => [h("h3", {}, title), content];
  return h("div.contract", {},
    facts([
      ["What it does", contract.description || muted("It has no description.")],
      ["When to use it", contract.when_to_use],
      ["Users might say", lines(contract.examples, (example) => h("q", {}, /** @type {Child} */ (example)))],
      ["Effect", effectOf(contract)],
      ["Needs the scopes", contract.permissions?.scopes?.join(", ")],
      ["The router fills in", contract.injected?.join(", ")],
      ["Steps", lines(contract.flow?.steps, (/** @type {any} */ step) => [`${step.id}: `, code(step.skill)])],
    ]),
    part("Arguments", fields(contract.input_schema, "Any object.", contract.injected)),
    part("Result", fields(contract.output_schema, "Anything.")),
    errors.length > 0 && part("Its own errors", table(errors, [
      ["Code", ([name]) => code(name)],
      ["What the model is told", ([, error]) => error?.hint, "wide"],
    ])),
    part("Promises", promises(contract)),
    folded("The contract as JSON", snippet(pretty(contract))));
}
