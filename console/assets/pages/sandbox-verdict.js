// What a test or chaos run comes to. It is green only if the run showed something to hold.

import { h } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { aside, notice } from "../shared/ui.js";

/** @typedef {{tone: import("../shared/ui.js").Tone, title: string, advice?: string}} Verdict */

/** The subject under which a report puts what is wrong with the files, and not with one skill. */
export const SETUP = "setup";

const OUTCOMES = ["failed", "passed", "unchecked"];

/** @param {any} check */
const hasFailed = (check) => check.outcome === "failed";

/** @param {any} report @returns {Verdict} */
function failureVerdict({ tool, subjects }) {
  const failing = subjects.filter((/** @type {any} */ subject) => subject.checks.some(hasFailed));
  if (failing.every((/** @type {any} */ subject) => subject.id === SETUP)) {
    return { tone: "bad", title: "The files have problems", advice: "Mend them, and run it again." };
  }
  return { tone: "bad", title: tool === "chaos" ? "It broke a promise" : "Some checks failed" };
}

/** @param {any} report @param {any[]} checks @returns {Verdict} */
function inconclusiveVerdict({ tool }, checks) {
  if (checks.some((check) => check.too_few_calls)) {
    const advice = tool === "chaos" ? "Run it for more seconds." : "Add a scenario that checks a result.";
    return { tone: "warn", title: "Not enough calls to say", advice };
  }
  return { tone: "warn", title: "Nothing was checked", advice: "Add a scenario for this skill." };
}

/** @param {any} report @param {any[]} checks @returns {Verdict} */
function passVerdict({ tool }, checks) {
  if (checks.some((check) => check.outcome === "unchecked")) {
    return { tone: "info", title: "What was checked passed, but not everything was checked" };
  }
  return { tone: "good", title: tool === "chaos" ? "It broke no promise" : "Every check passed" };
}

/** @param {any} report @param {any[]} checks */
function verdictOf(report, checks) {
  if (report.verdict === "passed") return passVerdict(report, checks);
  return report.verdict === "failed" ? failureVerdict(report) : inconclusiveVerdict(report, checks);
}

/** @param {any[]} checks */
function tally(checks) {
  return OUTCOMES
    .map((outcome) => ({ outcome, number: checks.filter((check) => check.outcome === outcome).length }))
    .filter(({ number }) => number > 0)
    .map(({ outcome, number }) => `${count(number)} ${outcome}`)
    .join(" · ");
}

/** @param {any} report */
export function verdictView(report) {
  const checks = report.subjects.flatMap((/** @type {any} */ subject) => subject.checks);
  const { tone, title, advice } = verdictOf(report, checks);
  return notice(tone, h("strong", {}, title), advice && h("p", {}, advice), aside(tally(checks)));
}
