// Charts as inline SVG. They stretch to their box, so their words are HTML around them.

import { h } from "./dom.js";
import { NONE, clock } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {{at: number, value: number | null}[]} points Oldest first.
 * @property {(value: number | null) => string} format
 * @property {number} floor The least that the top of the scale may be, so that noise stays small.
 * @property {number | null} [limit] What the contract promises not to pass.
 * @property {boolean} isBad Whether the newest point is a cause for worry.
 */

export const MAX_SPAN_MS = 300_000;
const MIN_SPAN_MS = 60_000;
/** Points further apart were not watched in between, so no line joins them. */
const MAX_GAP_MS = 10_000;
const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/** The next round number. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @param {Series} series @param {number} maxSpanMs */
function plot({ points, floor, limit }, maxSpanMs) {
  const end = points.at(-1)?.at ?? 0;
  const recent = points.filter(({ at }) => end - at <= maxSpanMs);
  const spanMs = Math.max(MIN_SPAN_MS, end - (recent[0]?.at ?? 0));
  const top = roundUp(Math.max(floor, (limit ?? 0) * 1.15, ...recent.map(({ value }) => value ?? 0)));
  const x = (/** @type {number} */ at) => Number((100 - ((end - at) / spanMs) * 100).toFixed(2));
  const y = (/** @type {number} */ value) => Number((100 - (value / top) * 100).toFixed(2));

  /** @type {number[][][]} */
  const runs = [];
  recent.forEach(({ at, value }, index) => {
    const before = recent[index - 1];
    if (value == null) return;
    if (before?.value == null || at - before.at > MAX_GAP_MS) runs.push([]);
    runs.at(-1)?.push([x(at), y(value)]);
  });
  const area = runs.map((run) => `M${run[0][0]},100L${run.join(" ")}V100Z`);
  const marks = [
    h("path.area", { d: area.join("") }),
    limit != null && h("line.limit", { x1: 0, x2: 100, y1: y(limit), y2: y(limit) }),
    h("path.line", { d: runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("") }),
  ];
  return { marks, top, spanMs, recent, x };
}

/** @param {Series} series */
const latest = ({ points, format }) => (points.length ? format(points[points.length - 1].value) : NONE);

/** The newest figure beside its last minute. @param {Series} series */
export function sparkline(series) {
  return h("div.spark", { class: series.isBad && "bad" },
    h("svg", { ...BOX, "aria-hidden": "true" }, plot(series, MIN_SPAN_MS).marks),
    h("span", {}, latest(series)));
}

/** @param {Series} series */
export function chart(series) {
  const { name, format, limit, isBad, points } = series;
  const { marks, top, spanMs, recent, x } = plot(series, MAX_SPAN_MS);
  const readings = recent.map(({ at, value }, index) => {
    const from = index ? x(recent[index - 1].at) : x(at) - 1;
    const box = { key: at, x: from, y: 0, width: x(at) - from, height: 100 };
    return h("rect.reading", box, h("title", {}, `${clock(at)}  ${format(value)}`));
  });
  return h("figure.card.chart", { class: isBad && "bad", "aria-label": name },
    h("figcaption", {},
      h("span.muted", {}, name),
      limit != null && h("span.promise", {}, `${isBad ? "over the promised" : "promised"} ${format(limit)}`)),
    h("div.figure", {}, latest(series)),
    h("div.scale", {}, points.length ? format(top) : "Measuring…"),
    h("svg", { ...BOX, "aria-hidden": "true" }, marks, readings),
    h("div.scale", {}, h("span", {}, `${Math.round(spanMs / 60_000)} min ago`), h("span", {}, "now")));
}

/**
 * A part of a whole.
 * @param {number} share From 0 to 1.
 * @param {string} label
 * @param {{tone?: string, from?: number, mark?: number | null}} [more] Where it starts, and a share to mark.
 */
export function bar(share, label, { tone = "info", from = 0, mark } = {}) {
  const at = (/** @type {number} */ part) => Math.min(100, Math.max(0, part * 100 || 0));
  const width = share > 0 ? Math.max(0.7, at(share)) : 0;
  return h("svg.bar", { ...BOX, class: tone, role: "img", "aria-label": label },
    h("rect.track", { width: 100, y: 20, height: 60 }),
    h("rect", { x: Math.min(at(from), 100 - width), width, y: 20, height: 60 }),
    mark != null && h("line", { x1: at(mark), x2: at(mark), y1: 0, y2: 100 }));
}

/** @param {number[]} counts Oldest first. */
export function columns(counts) {
  const [top, width] = [Math.max(1, ...counts), 100 / counts.length];
  return h("svg.columns", { ...BOX, role: "img", "aria-label": `Over time: ${counts.join(", ")}` },
    counts.map((value, index) => {
      const height = Math.max(4, (value / top) * 100);
      return h("rect", { class: !value && "track", x: index * width, y: 100 - height, width: width * 0.75, height });
    }));
}
