// The largest clusters of failures, and what they leave out.

import { get, me, path } from "../shared/api.js";
import { columns } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { count, moment, percent, plural, words } from "../shared/format.js";
import { place, setQuery } from "../shared/live.js";
import { isPending } from "../shared/outcome.js";
import { aside, badge, button, card, link, muted, table } from "../shared/ui.js";
import { inPeriod } from "./calls-filter.js";

/** @typedef {import("./calls-filter.js").Filter} Filter */

/** Finding clusters reads up to 32 MiB of the log, so it is done less often than the list. */
const MINE_EVERY_MS = 15_000;
const FEW_CLUSTERS = 5;
const MAX_CLUSTERS = 100;
const CAUSES = new Map([
  ["wrong_skill", "the wrong skill was asked"],
  ["wrong_arguments", "the arguments were wrong"],
  ["skill_fault", "the skill failed"],
  ["access", "access was refused"],
  ["caller_gave_up", "the caller gave up"],
  ["capacity", "capacity ran out"],
  ["declined", "the skill declined"],
]);
/** Their callers were answered all the same. */
const ANSWERED = ["fallback", "degraded"];

/** @param {any} call A line of the log. */
const isFailure = (call) => (call.ok ? ANSWERED.includes(call.path) : !isPending(call));

/** Keeps the clusters that were found last, until they are old or the newest calls contradict them. */
export class Clusters {
  #last = { asked: "", at: 0, mined: { calls: 0, failures: 0 } };

  /** @param {Filter} filter @param {any[]} newestCalls */
  async load(filter, newestCalls) {
    const query = { ...filter, limit: place().query.more ? MAX_CLUSTERS : FEW_CLUSTERS };
    const asked = JSON.stringify(query);
    const { mined, at } = this.#last;
    const isContradicted = (!mined.failures && newestCalls.some(isFailure)) ||
      (!mined.calls && !newestCalls.every(isPending));
    if (asked === this.#last.asked && !isContradicted && Date.now() - at < MINE_EVERY_MS) return mined;
    this.#last = { asked, mined: await get("/v1/failures", query), at: Date.now() };
    return this.#last.mined;
  }
}

/** @param {any[]} clusters */
function clusterTable(clusters) {
  const what = (/** @type {any} */ it) => [
    h("span.name", {}, it.skill), " ", badge(it.error, ANSWERED.includes(it.error) ? "warn" : "bad"), aside(it.pattern),
  ];
  const newest = (/** @type {any} */ { example }) =>
    example?.call_id ? link(path`#/calls/${example.call_id}`, moment(example.time)) : example && moment(example.time);
  return table(clusters, [
    ["Failure", what, "wide"],
    ["Likely cause", (it) => CAUSES.get(it.cause) ?? words(it.cause)],
    ["Count", (it) => count(it.count), "number"],
    ["Trend", (it) => h("div.spark", {}, columns(it.history), muted(it.trend))],
    ["Newest", newest, "nowrap"],
  ], (it) => it.id);
}

/** @param {any} mined */
function remainder({ other_failures: others, clusters }) {
  const { more } = place().query;
  const canChange = more ? clusters.length > FEW_CLUSTERS : others > 0;
  return (others > 0 || canChange) && h("div.row.ruled", {},
    others > 0 && muted(`And ${plural(others, "failure")} in smaller clusters.`),
    canChange && button(more ? "Show fewer" : "Show more", () => setQuery({ more: !more }), { class: "small" }));
}

/** @param {any} mined */
function coverage({ first_call: first, last_call: last, may_be_cut }) {
  return aside(`These calls ended between ${moment(first)} and ${moment(last)}.`,
    may_be_cut && " There are too many to read all of the period.");
}

/** A share of a sample that favours troubled calls would be too high. @param {any} mined */
function howMany({ calls, failures }) {
  if (me().untroubled_share < 1) return plural(failures, "call");
  return `${count(failures)} of ${plural(calls, "call")} (${percent(failures / calls)})`;
}

/** @param {any} mined @param {Filter} filter */
export function failuresCard(mined, filter) {
  const { calls, clusters, first_call, may_be_cut } = mined;
  if (!calls) {
    const where = may_be_cut ? "in the newest part of the log" : inPeriod(filter);
    return card("Top failures", h("p.muted", {}, `No call has ended ${where}.`));
  }
  const period = may_be_cut ? `since ${moment(first_call)}` : inPeriod(filter);
  const beside = muted(`${howMany(mined)} failed, fell back or were degraded ${period}`);
  return card({ title: "Top failures", beside },
    clusters.length ? clusterTable(clusters) : h("p.muted", {}, `No call has failed ${period}.`),
    remainder(mined),
    coverage(mined));
}
