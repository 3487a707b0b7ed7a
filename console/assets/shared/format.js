// Figures and times in words.

export const NONE = "–";
const MAX_NAMED = 10;

const whole = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en");
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60]];

/** @typedef {number | null | undefined} Figure */

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {Figure} value */
export const rate = (value) => (value == null ? NONE : `${rounded.format(value)}/s`);

/** @param {Figure} value */
export function ms(value) {
  if (value == null) return NONE;
  if (value >= 1000) return `${rounded.format(value / 1000)} s`;
  return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} ms`;
}

/** A setting, in the largest unit that gives it exactly. @param {number} milliseconds */
export function duration(milliseconds) {
  const unit = UNITS.find(([, seconds]) => milliseconds > 0 && milliseconds % (seconds * 1000) === 0);
  return unit ? plural(milliseconds / (unit[1] * 1000), unit[0]) : ms(milliseconds);
}

/** Never rounds to all or nothing. @param {Figure} share From 0 to 1. */
export function percent(share) {
  if (share == null) return NONE;
  if (share > 0 && share < 0.0001) return "<0.01%";
  if (share < 1 && share > 0.9999) return ">99.99%";
  return `${Number((share * 100).toFixed(share < 0.01 || share > 0.99 ? 2 : 1))}%`;
}

/** A contract gives a share as `0.999` or as `"99.9%"`. @param {number | string | null | undefined} written */
export const shareOf = (written) => (typeof written === "string" ? parseFloat(written) / 100 : written);

/** @param {string | number} time */
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {string | number} time */
export const dateAndTime = (time) => new Date(time).toLocaleString();

/** The time of day, after its date unless that is today. @param {string | number} time */
export function moment(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return clock(time);
  return `${date.toLocaleDateString([], { dateStyle: "medium" })}, ${clock(time)}`;
}

/** @param {string | number} time */
export function ago(time) {
  const seconds = (new Date(time).getTime() - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  return unit ? relative.format(Math.round(seconds / unit[1]), unit[0]) : "just now";
}

/** Time that has passed, in its largest unit. Never negative, though clocks differ. @param {number} milliseconds */
export function age(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const unit = UNITS.find(([, length]) => seconds >= length);
  return unit ? plural(Math.floor(seconds / unit[1]), unit[0]) : `${seconds} s`;
}

/** The start of a list that may be long. @param {string[]} names */
export function someOf(names, total = names.length) {
  const rest = total - MAX_NAMED;
  return names.slice(0, MAX_NAMED).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

/** @param {string} code As in `rolled_back`. */
export const words = (code) => code.replaceAll("_", " ");

/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value, null, 2);
