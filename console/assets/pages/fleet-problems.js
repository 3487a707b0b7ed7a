// What is wrong with a skill, since when, and which routers see it.

import { versionAndBuild } from "../shared/builds.js";
import { h } from "../shared/dom.js";
import { age, count } from "../shared/format.js";
import { aside, muted } from "../shared/ui.js";

const MAX_REASONS = 2;
const MAX_ROUTERS_NAMED = 3;
const MAX_LISTED = 10;

/** Only an open breaker has a last fault. @param {any} problem */
export const isBreaker = (problem) => Boolean(problem.last_fault_ms);

/** @param {string[]} names */
export const routerNames = (names) =>
  names.length > MAX_ROUTERS_NAMED ? `${count(names.length)} routers` : names.join(", ");

/** @param {any[]} problems Those with one reason. @param {any} fleet */
function sinceAndSeenBy(problems, fleet) {
  const beginnings = problems.flatMap((it) => it.since_ms ?? []);
  const faults = problems.flatMap((it) => it.last_fault_ms ?? []);
  const routers = [...new Set(problems.flatMap((it) => it.routers ?? []))];
  const all = fleet.routers + fleet.silent_routers;
  const callers = [...new Set(problems.flatMap((it) => it.callers ?? []))];
  const parts = [
    callers.length > 0 && `by ${callers.join(", ")}`,
    beginnings.length > 0 && `for ${age(Date.now() - Math.min(...beginnings))}`,
    faults.length > 0 && `last fault ${age(Date.now() - Math.max(...faults))} ago`,
    all > 1 && routers.length > 0 && `seen by ${routers.length >= all ? "every router" : routerNames(routers)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** For a row of a list. @param {any[]} problems @param {any} fleet */
export function mainReasons(problems, fleet) {
  const reasons = [...new Set(problems.map((it) => it.reason))];
  const line = (/** @type {string} */ reason) => {
    const more = sinceAndSeenBy(problems.filter((it) => it.reason === reason), fleet);
    return aside(reason, more && ` · ${more}`);
  };
  return [
    reasons.slice(0, MAX_REASONS).map(line),
    reasons.length > MAX_REASONS && aside(`and ${reasons.length - MAX_REASONS} more`),
  ];
}

/** @param {any[]} problems @param {any} fleet */
export function problemList(problems, fleet) {
  const item = (/** @type {any} */ it) => {
    const where = [versionAndBuild(it), it.instance].filter(Boolean).join(" at ");
    return h("li", {}, it.reason, " ", muted(`(${where})`), aside(sinceAndSeenBy([it], fleet)));
  };
  const rest = problems.length - MAX_LISTED;
  return [h("ul.lines", {}, problems.slice(0, MAX_LISTED).map(item)), rest > 0 && aside(`and ${count(rest)} more`)];
}
