// The newest calls, and what their failures have in common.

import { get, me, path } from "../shared/api.js";
import { buildLine } from "../shared/builds.js";
import { columns } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { clock, count, ms, percent, plural, words } from "../shared/format.js";
import { checkbox, form } from "../shared/forms.js";
import { place, setQuery } from "../shared/live.js";
import { isPending, verdictBadge } from "../shared/outcome.js";
import { aside, badge, card, empty, heading, link, muted, search, table } from "../shared/ui.js";

/** Finding clusters reads up to 32 MiB of the log, so it is done less often than the list. */
const MINE_EVERY_MS = 15_000;
const CAUSES = new Map([
  ["wrong_skill", "the wrong skill was asked"],
  ["wrong_arguments", "the arguments were wrong"],
  ["skill_fault", "the skill failed"],
  ["access", "access was refused"],
]);

/** @param {any} call A line of the log. */
export function outcomeBadge({ ok, error, path: taken, approvals }) {
  if (isPending({ error })) return badge("pending", "info");
  if (error === "call_denied" && approvals?.length) return verdictBadge(approvals.at(-1).verdict);
  if (!ok) return badge(error, "bad");
  return taken && taken !== "healthy" ? badge(taken, "warn") : badge("ok", "good");
}

/** @param {any} mined */
function clusters({ calls, failures, clusters: all }) {
  const beside = calls > 0 &&
    muted(`${count(failures)} of ${plural(calls, "call")} failed or fell back (${percent(failures / calls)})`);
  const what = (/** @type {any} */ it) => [
    h("span.name", {}, it.skill), " ", badge(it.error, "bad"), aside(it.pattern),
  ];
  return card({ title: "Top failures", beside }, !all.length
    ? h("p.muted", {}, "No call has failed lately. Failures that are alike will be grouped here, largest first.")
    : table(all, [
      ["Failure", what, "wide"],
      ["Cause", (it) => CAUSES.get(it.cause) ?? words(it.cause)],
      ["Count", (it) => count(it.count), "number"],
      ["Trend", (it) => h("div.spark", {}, columns(it.history), muted(it.trend))],
      ["Example", (it) => it.example?.call_id && link(path`#/calls/${it.example.call_id}`, "Newest")],
    ], (it) => it.id));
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

/** @param {any[]} calls */
function recent(calls) {
  const { skill, troubled } = place().query;
  const onchange = (/** @type {any} */ event) => setQuery({ troubled: event.target.checked });
  const beside = checkbox("Only troubled calls", { checked: Boolean(troubled), onchange });
  const none = skill || troubled
    ? empty("No call matches", "The filter takes a skill's whole id, such as weather.get.")
    : empty("No calls yet", "Each will appear here with its story. To see what there is to call:", "skillway list");
  const name = (/** @type {any} */ it) =>
    [h("a.name", { href: path`#/calls/${it.call_id}` }, it.skill), " ", muted(it.version), buildLine(it)];
  return card({ title: "Newest calls", beside }, !calls.length ? none : table(calls, [
    ["Skill", name, "nowrap"],
    ["Time", (it) => clock(it.time), "nowrap"],
    ["Caller", (it) => it.caller, "nowrap"],
    ["Outcome", outcomeBadge],
    ["Took", (it) => ms(isPending(it) ? null : it.duration_ms), "number"],
    ["Notes", remarks, "wide"],
  ], (it) => it.call_id));
}

/** @param {{calls: any[], mined: any}} data */
function view({ calls, mined }) {
  const open = (/** @type {Record<string, string>} */ { id }) => location.assign(path`#/calls/${id.trim()}`);
  const label = "Open a call by its id";
  const box = { name: "id", required: true, autocomplete: "off", placeholder: label, "aria-label": label };
  return [
    heading("Calls", {
      about: `${me().admin ? "Everyone's" : "Your own"} calls, from ${me().history ? "the whole fleet" : "this router's log"}.`,
      actions: [search("Only this skill", "skill"), form(open, h("input", box))],
    }),
    clusters(mined),
    recent(calls),
  ];
}

const withoutLog = () => [
  heading("Calls", {}),
  card("Newest calls", empty("This router keeps no call log",
    "Start it with a log file to see each call's story, and the top failures.",
    "skillway router --call-log calls.jsonl")),
];

/** @returns {import("../shared/live.js").Page} */
export function callsPage() {
  if (!me().call_log) return { title: "Calls", view: withoutLog };
  let last = { at: 0, skill: "", mined: { failures: 0 } };

  async function load() {
    const skill = place().query.skill?.trim() ?? "";
    const troubled = Boolean(place().query.troubled);
    const { calls: lines } = await get("/v1/calls", { skill, troubled });
    const calls = withoutPastWaits(lines);
    const isFirstFailure = !last.mined.failures && calls.some((call) => !call.ok && !isPending(call));
    if (skill !== last.skill || isFirstFailure || Date.now() - last.at > MINE_EVERY_MS) {
      last = { mined: await get("/v1/failures", { skill, limit: 5 }), at: Date.now(), skill };
    }
    return { calls, mined: last.mined };
  }
  return { title: "Calls", everyMs: 3000, load, view };
}
