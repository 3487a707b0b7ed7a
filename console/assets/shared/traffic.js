// The router gives only the last two seconds of traffic, so the history behind the charts is gathered here.

import { get } from "./api.js";
import { MAX_SPAN_MS } from "./charts.js";
import { count, ms, percent, plural, rate, shareOf } from "./format.js";

/**
 * @typedef {object} Sample
 * @property {number} at
 * @property {number} calls
 * @property {number | null} errors
 * @property {number | null} fallbacks With the degraded answers.
 * @property {number | null} p95
 */

export const EVERY_MS = 2000;
/** No skill has this id. */
export const WHOLE_FLEET = "*";

/** @type {Map<string, Sample[]>} */
const histories = new Map();

/** @param {string} id @param {any} traffic @param {number} at */
function record(id, traffic, at) {
  const calls = traffic.calls_per_second;
  const share = (/** @type {number} */ part) => (calls ? Math.min(1, part / calls) : null);
  // Typing a search asks more often than the figures change.
  const isKept = (/** @type {Sample} */ it) => at - it.at <= MAX_SPAN_MS && at - it.at >= EVERY_MS / 2;
  const sample = {
    at,
    calls,
    errors: share(traffic.faults_per_second),
    fallbacks: share(traffic.fallbacks_per_second + traffic.degraded_per_second),
    p95: traffic.p95_ms,
  };
  histories.set(id, [...(histories.get(id) ?? []).filter(isKept), sample]);
}

/** Asks for part of the fleet, and notes its traffic. @param {Record<string, unknown>} query */
export async function watchFleet(query) {
  const fleet = await get("/v1/fleet", query);
  const now = Date.now();
  // Routers begin to measure only when someone looks. Until then, zero would be untrue.
  if (fleet.routers > 0) {
    record(WHOLE_FLEET, fleet.traffic, now);
    for (const skill of fleet.skills) record(skill.id, skill.traffic, now);
  }
  for (const [id, samples] of histories) {
    if (now - samples[samples.length - 1].at > MAX_SPAN_MS) histories.delete(id);
  }
  return fleet;
}

/**
 * Rate, errors, p95 and fallbacks, each with what `qos` promises of it.
 * @param {string} id @param {any} [qos]
 * @returns {import("./charts.js").Series[]}
 */
export function seriesOf(id, qos) {
  const availability = shareOf(qos?.availability);
  const errorLimit = shareOf(qos?.max_error_rate) ?? (availability == null ? null : 1 - availability);
  const measures = /** @type {const} */ ([
    ["calls", { name: "Calls", format: rate, floor: 1, limit: null }],
    ["errors", { name: "Errors", format: percent, floor: 0.05, limit: errorLimit }],
    ["p95", { name: "p95 latency", format: ms, floor: 10, limit: qos?.p95_latency_ms }],
    ["fallbacks", { name: "Fallback or degraded", format: percent, floor: 0.05, limit: null }],
  ]);
  return measures.map(([member, series]) => {
    const points = (histories.get(id) ?? []).map((sample) => ({ at: sample.at, value: sample[member] }));
    const worryAbove = series.limit ?? (member === "errors" || member === "fallbacks" ? 0 : Infinity);
    return { ...series, points, isBad: (points.at(-1)?.value ?? 0) > worryAbove };
  });
}

/**
 * What became of the calls of the last five minutes, which the routers count even while nobody looks.
 * @param {any} traffic
 */
export function recentCalls({ recent, recent_indirect: indirect }) {
  if (!recent.calls) return "No calls in the last 5 minutes";
  const part = (/** @type {number} */ calls, /** @type {string} */ what) =>
    calls > 0 && `${count(calls)} ${what} (${percent(calls / recent.calls)})`;
  const parts = [
    part(recent.faults, "ended in a fault"),
    part(recent.fallbacks, "answered by a fallback"),
    part(recent.degraded, "answered by a backup endpoint or a degraded instance"),
    part(indirect, "came as a fallback or a flow's step"),
  ].filter(Boolean);
  return `${plural(recent.calls, "call")} in the last 5 minutes${parts.length ? `: ${parts.join(", ")}` : ""}`;
}
