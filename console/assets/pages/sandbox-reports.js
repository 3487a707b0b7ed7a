// Draws what the sandbox found: a reply, a test report and a chaos report.

import { bar } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { count, ms, percent, plural, pretty } from "../shared/format.js";
import { isPending, undoRemarks } from "../shared/outcome.js";
import { aside, badge, block, code, folded, muted, notice, snippet, table } from "../shared/ui.js";
import { SETUP, verdictView } from "./sandbox-verdict.js";

/** @type {Record<string, import("../shared/ui.js").Tone>} */
const TONES = { passed: "good", failed: "bad", tolerated: "warn", unchecked: "plain" };
const KINDS = new Map([
  ["semantic", "Scenarios"],
  ["quality", "Quality promises"],
  ["functional", "The contract's shape"],
  ["calm", "In the calm"],
]);

/** The sandbox's router ends with each run, and takes the pending call with it. @param {any} reply */
function pendingView({ state, detail }) {
  const advice = state === "awaiting_approval"
    ? "A sandbox run ends with its reply, so nobody can approve this call. Serve the skill to try its approval."
    : "A sandbox run ends with its reply, so this job was stopped. Raise job.wait_ms to see its result.";
  return notice("info", h("p", {}, badge("pending", "info"), " There is no result yet."), aside(detail), aside(advice));
}

/** @param {any} reply */
function outcomeView(reply) {
  const { ok, result, error, detail, meta } = reply;
  if (isPending(reply)) return pendingView(reply);
  if (!ok) return notice("bad", h("p", {}, code(error), " ", detail), undoRemarks(reply));
  return [
    h("div.row", {}, badge("ok", "good"), muted(`${meta.path} path · ${plural(meta.attempts, "attempt")}`)),
    block(pretty(result)),
  ];
}

/** @param {string | undefined} log */
const printedView = (log) => log && [h("h3", {}, "What its code printed"), block(log)];

/** @param {{reply: any, log: string}} answer */
export function replyView({ reply, log }) {
  const { meta } = reply;
  const repair = (/** @type {any} */ it) => h("li", {}, "Repaired ", code(it.path), `: ${it.message}`);
  return h("section.stack", { "aria-label": "Reply" },
    outcomeView(reply),
    printedView(log),
    meta?.repairs?.length > 0 && h("ul.lines", {}, meta.repairs.map(repair)),
    folded("The whole reply", block(pretty(reply))));
}

/** @param {any} check */
function checkItem({ name, outcome, detail, rate, too_few_calls }) {
  const mark = too_few_calls ? badge("too few calls", "warn") : badge(outcome, TONES[outcome]);
  return h("li", {},
    h("div.row.between", {}, h("span.name", {}, name), mark),
    rate?.runs > 0 && bar(rate.passed / rate.runs, `${name}: ${rate.passed} of ${rate.runs} passed`,
      { tone: TONES[outcome], mark: rate.required < 1 ? rate.required : null }),
    aside(detail));
}

/** @param {any[]} checks */
function checksByKind(checks) {
  return [...new Set(checks.map((check) => check.kind))].map((kind) => [
    h("h3", {}, KINDS.get(kind) ?? `Under ${kind.replaceAll("+", " and ")}`),
    h("ul.items", {}, checks.filter((check) => check.kind === kind).map(checkItem)),
  ]);
}

/** @param {any} report @param {any} subject */
function titleOf(report, { id, version }) {
  if (id === SETUP) return h("h2", {}, "Problems in the files");
  return report.subjects.length > 1 && h("h2", {}, id, " ", muted(version));
}

/** @param {any} report */
export function testView(report) {
  return h("section.stack", { "aria-label": "Test report" },
    verdictView(report),
    report.subjects.map((/** @type {any} */ subject) => [titleOf(report, subject), checksByKind(subject.checks)]),
    printedView(report.log));
}

/** @param {[string, any][]} phases @param {number | undefined} promised */
function phasesTable(phases, promised) {
  const top = 1.1 * Math.max(1, promised ?? 0, ...phases.map(([, it]) => it.p95_ms ?? 0));
  const latency = (/** @type {[string, any]} */ [name, { p95_ms: p95 }]) => [
    ms(p95),
    bar(p95 / top, `${name}: a p95 of ${ms(p95)}`,
      { tone: p95 > (promised ?? Infinity) ? "bad" : "info", mark: promised ? promised / top : null }),
  ];
  return table(phases, [
    ["Phase", ([name]) => name.replaceAll("+", " + ")],
    ["Calls", ([, it]) => count(it.calls), "number"],
    ["Answered", ([, it]) => percent(it.availability), "number"],
    [promised ? `p95, against ${ms(promised)}` : "p95", latency, "wide"],
  ]);
}

/** @param {any} report */
export function chaosView(report) {
  const isCalm = (/** @type {any} */ check) => Number(check.kind === "calm");
  const subjectView = (/** @type {any} */ subject) => {
    const phases = Object.entries(report.details.phases[subject.id] ?? {});
    return [
      titleOf(report, subject),
      phases.length > 0 && phasesTable(phases, subject.contract?.qos?.p95_latency_ms),
      // What happened under the faults is the news, so the calm comes last.
      checksByKind(subject.checks.toSorted((/** @type {any} */ a, /** @type {any} */ b) => isCalm(a) - isCalm(b))),
      subject.overrides && folded("Router settings that would contain this", snippet(pretty(subject.overrides))),
    ];
  };
  return h("section.stack", { "aria-label": "Chaos report" },
    verdictView(report),
    report.subjects.map(subjectView));
}
