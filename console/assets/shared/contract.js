// A contract, for people to read.

import { h } from "./dom.js";
import { count, duration, ms, percent, pretty, shareOf } from "./format.js";
import { MAX_DEPTH, membersOf, plain, rulesOf, typeOf } from "./schema.js";
import { aside, code, facts, folded, muted, snippet, table } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */

const MAX_ROWS = 200;
/** What the router assumes where a contract says nothing. */
const DEFAULT_MS = {
  deadline: 30_000,
  jobDeadline: 3_600_000,
  jobWait: 20_000,
  idempotencyWindow: 86_400_000,
  approvalExpiry: 86_400_000,
};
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

/** @param {any} step */
function stepOf({ id, skill, when, undo }) {
  return [
    `${id}: `, code(skill),
    when && aside("Runs only if ", code(when)),
    undo && aside("If a later step fails, it is undone by ", code(undo.skill)),
  ];
}

/** @param {string | string[]} key */
function keyPartsOf(key) {
  if (key === "arguments") return "arguments";
  return [key].flat().map((part, index) => [index > 0 && " and ", code(part)]);
}

/** @param {any} idempotency */
function idempotencyOf({ key, window_ms, per, required }) {
  const window = duration(window_ms ?? DEFAULT_MS.idempotencyWindow);
  return [
    key && h("p", {}, "Calls with the same ", keyPartsOf(key), " run once. ",
      `A repeat with the same arguments gets the first answer, for ${window} after it.`),
    required && h("p", {}, "A call must have an ", code("Idempotency-Key"), " header."),
    key && aside(per === "skill" ? "That holds whoever sends them." : "Each caller has keys of its own."),
  ];
}

/** @param {any} approval */
function approvalOf({ when, scope, expires_ms }) {
  return [
    when ? ["A call waits for a person if ", code(when), "."] : "Every call waits for a person.",
    aside(scope ? ["Someone with the scope ", code(scope)] : "An admin",
      `, other than the caller, has ${duration(expires_ms ?? DEFAULT_MS.approvalExpiry)} to answer.`),
  ];
}

/** @param {any} job */
function jobOf({ wait_ms }) {
  const waitMs = wait_ms ?? DEFAULT_MS.jobWait;
  const moment = waitMs === 0 ? "At once" : `After ${duration(waitMs)}`;
  return [
    "A call goes on even if its caller or its router does not.",
    aside(`${moment} the caller is told that it is pending, and fetches the result later.`),
  ];
}

/** @param {number} bytes */
const resultLimitOf = (bytes) => `Over MCP, a result of more than ${count(bytes)} bytes is stored, and read in parts.`;

/** @param {any} contract */
function promises({ qos = {}, timeout_ms, job, semantics, capabilities, fallback }) {
  return facts([
    ["p95 latency", qos.p95_latency_ms != null && `at most ${ms(qos.p95_latency_ms)}`],
    ["Availability", qos.availability != null && `at least ${percent(shareOf(qos.availability))}`],
    ["Error rate", qos.max_error_rate != null && `at most ${percent(shareOf(qos.max_error_rate))}`],
    ["Throughput", qos.min_throughput_rps != null && `at least ${qos.min_throughput_rps} calls a second`],
    ["Memory", qos.max_memory_mb != null && `at most ${qos.max_memory_mb} MB`],
    ["CPU", qos.max_cpu != null && `at most ${qos.max_cpu} cores`],
    ["Deadline", duration(timeout_ms ?? (job ? DEFAULT_MS.jobDeadline : DEFAULT_MS.deadline))],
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
      ["Idempotency", contract.idempotency && idempotencyOf(contract.idempotency)],
      ["Approval", contract.approval && approvalOf(contract.approval)],
      ["Runs as a job", contract.job && jobOf(contract.job)],
      ["Long results", contract.max_result_bytes && resultLimitOf(contract.max_result_bytes)],
      ["Needs the scopes", contract.permissions?.scopes?.join(", ")],
      ["The router fills in", contract.injected?.join(", ")],
      ["Steps", lines(contract.flow?.steps, stepOf)],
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
