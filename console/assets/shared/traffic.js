// The router gives only the last two seconds of traffic, so the history behind the charts is gathered here.

import { get } from "./api.js";
import { MAX_SPAN_MS } from "./charts.js";
import { ms, percent, rate, shareOf } from "./format.js";

/** @typedef {{at: number, calls: number, errors: number | null, p95: number | null}} Sample */

export const EVERY_MS = 2000;
/** No skill has this id. */
export const WHOLE_FLEET = "*";

/** @type {Map<string, Sample[]>} */
const histories = new Map();

/** @param {string} id @param {any} traffic @param {number} at */
function record(id, { calls_per_second: calls, faults_per_second: faults, p95_ms: p95 }, at) {
  // Typing a search asks more often than the figures change.
  const isKept = (/** @type {Sample} */ it) => at - it.at <= MAX_SPAN_MS && at - it.at >= EVERY_MS / 2;
  const sample = { at, calls, errors: calls ? Math.min(1, faults / calls) : null, p95 };
  histories.set(id, [...(histories.get(id) ?? []).filter(isKept), sample]);
}

/** Asks for part of the fleet, and notes its traffic. @param {Record<string, unknown>} query */
export async function watchFleet(query) {
  const [fleet, now] = [await get("/v1/fleet", query), Date.now()];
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
 * Rate, errors and p95, each with what `qos` promises of it.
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
  ]);
  return measures.map(([member, series]) => {
    const points = (histories.get(id) ?? []).map((sample) => ({ at: sample.at, value: sample[member] }));
    const worryAbove = series.limit ?? (member === "errors" ? 0 : Infinity);
    return { ...series, points, isBad: (points.at(-1)?.value ?? 0) > worryAbove };
  });
}

/** Whether any call to it was seen lately. @param {string} id */
export const hasTraffic = (id) => (histories.get(id) ?? []).some((sample) => sample.calls > 0);
