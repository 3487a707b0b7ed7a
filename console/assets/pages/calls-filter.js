// Which calls the Calls page is about: those of some skills, in a period.

import { h } from "../shared/dom.js";
import { select } from "../shared/forms.js";
import { place, setQuery } from "../shared/live.js";
import { button, search } from "../shared/ui.js";

/**
 * @typedef {object} Filter
 * @property {string} skill One skill's whole id, from a link.
 * @property {string} q What was typed.
 * @property {string} since Empty for all that is kept.
 */

const ALL = "all";
const USUAL_PERIOD = "1h";
const PERIODS = new Map([
  ["5m", "last 5 minutes"],
  ["1h", "last hour"],
  ["24h", "last 24 hours"],
  ["7d", "last 7 days"],
]);

/** @returns {Filter} */
export function chosenFilter() {
  const { skill = "", q = "", since } = place().query;
  const period = PERIODS.has(since) ? since : USUAL_PERIOD;
  return { skill: skill.trim(), q: q.trim(), since: since === ALL ? "" : period };
}

/** To end a sentence. @param {Filter} filter */
export const inPeriod = ({ since }) => (since ? `in the ${PERIODS.get(since)}` : "in all that is kept");

export function filterControls() {
  const { skill, since } = chosenFilter();
  /** @type {[string, string][]} */
  const periods = [...PERIODS].map(([value, name]) => [value, `The ${name}`]);
  const onchange = (/** @type {any} */ event) => setQuery({ since: event.target.value });
  return h("div.row", {},
    search("Filter by skill", "q", ["skill"]),
    select([...periods, [ALL, "All that is kept"]], { "aria-label": "Period", value: since || ALL, onchange }),
    skill && button(`Only ${skill} ✕`, () => setQuery({ skill: "" }), { title: "Show every skill's calls" }));
}
