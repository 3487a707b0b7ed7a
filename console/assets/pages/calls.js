// The newest calls, and what their failures have in common.

import { get, me, path } from "../shared/api.js";
import { buildLine } from "../shared/builds.js";
import { h } from "../shared/dom.js";
import { moment, ms, plural, someOf } from "../shared/format.js";
import { checkbox, form } from "../shared/forms.js";
import { place, setQuery } from "../shared/live.js";
import { isPending, verdictBadge } from "../shared/outcome.js";
import { aside, badge, card, empty, heading, link, muted, table } from "../shared/ui.js";
import { Clusters, failuresCard } from "./calls-failures.js";
import { chosenFilter, filterControls, inPeriod } from "./calls-filter.js";

/** @typedef {import("./calls-filter.js").Filter} Filter */

/** @param {any} call A line of the log. */
export function outcomeBadge({ ok, error, path: taken, approvals }) {
  if (isPending({ error })) return badge("pending", "info");
  if (error === "call_denied" && approvals?.length) return verdictBadge(approvals.at(-1).verdict);
  if (!ok) return badge(error, "bad");
  return taken && taken !== "healthy" ? badge(taken, "warn") : badge("ok", "good");
}

/** @param {any} call */
function remarks({ detail, reason, attempts, repairs, replayed, approvals = [] }) {
  // The detail of a call that was not approved says so already.
  const granted = approvals.filter((/** @type {any} */ it) => it.verdict === "approved");
  const tries = attempts.length > 1 && plural(attempts.length, "attempt");
  const all = [
    detail || reason,
    ...granted.map((/** @type {any} */ it) => `approved by ${it.by}`),
    tries,
    repairs.length && plural(repairs.length, "repair"),
    replayed && "replayed",
  ];
  return all.some(Boolean) && h("span.muted.clamped", {}, all.filter(Boolean).join(" · "));
}

/**
 * A call has a pending line for each wait, and then one for its end. Only its newest says how it stands.
 * @param {any[]} lines Newest first.
 */
function withoutPastWaits(lines) {
  const isNewest = (/** @type {any} */ line) => lines.find((it) => it.call_id === line.call_id) === line;
  return lines.filter((line) => !isPending(line) || isNewest(line));
}

/** @param {Filter} filter @param {boolean} isOnlyTroubled */
function noCalls(filter, isOnlyTroubled) {
  const advice = filter.since && "A longer period may have some.";
  if (filter.skill || filter.q || isOnlyTroubled) return empty(`No call matches ${inPeriod(filter)}`, advice);
  return empty(`No calls ${inPeriod(filter)}`, [advice, " To see what there is to call:"], "skillway list");
}

/** @param {any[]} calls @param {Filter} filter */
function recent(calls, filter) {
  const { troubled } = place().query;
  const onchange = (/** @type {any} */ event) => setQuery({ troubled: event.target.checked });
  const beside = checkbox("Only troubled calls", { checked: Boolean(troubled), onchange });
  const name = (/** @type {any} */ it) =>
    [h("a.name", { href: path`#/calls/${it.call_id}` }, it.skill), " ", muted(it.version), buildLine(it)];
  const top = { title: "Newest calls", beside };
  if (!calls.length) return card(top, noCalls(filter, Boolean(troubled)));
  return card(top, table(calls, [
    ["Skill", name, "nowrap"],
    ["Time", (it) => moment(it.time), "nowrap"],
    ["Caller", (it) => it.caller, "nowrap"],
    ["Outcome", outcomeBadge],
    ["Took", (it) => ms(isPending(it) ? null : it.duration_ms), "number"],
    ["Notes", remarks, "wide"],
  ], (it) => it.call_id));
}

function openById() {
  const open = (/** @type {Record<string, string>} */ { id }) => location.assign(path`#/calls/${id.trim()}`);
  const label = "Open a call by its id";
  const box = { name: "id", required: true, autocomplete: "off", placeholder: label, "aria-label": label };
  return form(open, h("input", box));
}

/** @param {string} q */
const noSuchSkill = (q) => card("Newest calls", empty("There is no such skill",
  ["No id or alias on the ", link("#/fleet", "Fleet"), " page matches ", h("q", {}, q), "."]));

/** @param {{filter: Filter, calls: any[], mined: any, skills?: string[]}} data */
function view({ filter, calls, mined, skills }) {
  const whose = me().admin ? "Everyone's" : "Your own";
  const source = me().history ? "the whole fleet" : "this router's log only";
  // Calls to a skill that is not there are logged too, under the name that was asked for.
  const isUnknown = skills?.length === 0 && !calls.length && !mined.calls;
  return [
    heading("Calls", { about: `${whose} calls, from ${source}.`, actions: openById() }),
    filterControls(),
    skills && skills.length > 0 && aside(`Skills that match: ${someOf(skills)}`),
    isUnknown ? noSuchSkill(filter.q) : [failuresCard(mined, filter), recent(calls, filter)],
  ];
}

const withoutLog = () => [
  heading("Calls", { actions: openById() }),
  card("Newest calls", empty("This router keeps no call log",
    "Start it with a log file to see each call's story, and the top failures.",
    "skillway router --call-log calls.jsonl")),
];

/** @returns {import("../shared/live.js").Page} */
export function callsPage() {
  if (!me().call_log) return { title: "Calls", view: withoutLog };
  const clusters = new Clusters();

  async function load() {
    const filter = chosenFilter();
    const found = await get("/v1/calls", { ...filter, troubled: Boolean(place().query.troubled) });
    const calls = withoutPastWaits(found.calls);
    return { filter, calls, skills: found.matching_skills, mined: await clusters.load(filter, calls) };
  }
  return { title: "Calls", everyMs: 3000, load, view };
}
