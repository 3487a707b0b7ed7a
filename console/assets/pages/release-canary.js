// A release's canary beside stable, and the verdict so far.

import { path } from "../shared/api.js";
import { canaryShare } from "../shared/builds.js";
import { bar } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { NONE, count, ms, percent, plural, words } from "../shared/format.js";
import { aside, badge, card, link, muted, notice, sentence, table } from "../shared/ui.js";
import { choiceOf, describe, isRunning } from "./release-subject.js";

/** @type {Record<string, [import("../shared/ui.js").Tone, string]>} */
const DECISIONS = { hold: ["info", "Hold"], advance: ["good", "Advance"], roll_back: ["bad", "Roll back"] };
/** The levels of evidence at which the router stops advancing, and rolls back. */
const [SUSPICIOUS, CONVINCING] = [3, 1000];

/** @param {{evidence: number, skill?: string}} measure */
function signOfHarm({ evidence, skill }) {
  if (evidence < SUSPICIOUS) return muted("none");
  return [
    evidence >= CONVINCING ? badge("strong", "bad") : badge("some", "warn"),
    skill && aside("mostly in ", link(path`#/fleet/${skill}`, skill)),
  ];
}

/** @param {any} verdict */
function measures({ measures: all, stable_p95_ms, canary_p95_ms }) {
  const tally = (/** @type {{bad: number, of: number}} */ { bad, of }) =>
    of ? [percent(bad / of), " ", muted(`${count(bad)} of ${count(of)}`)] : NONE;
  const rows = [
    ...all.filter((/** @type {any} */ it) => it.name === "faults" || it.stable.of + it.canary.of > 0)
      .map((/** @type {any} */ it) => [words(it.name), tally(it.stable), tally(it.canary), signOfHarm(it)]),
    ["p95 latency", ms(stable_p95_ms), ms(canary_p95_ms), null],
  ];
  const names = ["Measure", "Stable", "Canary", "Sign of harm"];
  return table(rows, names.map((name, index) => [name, (row) => row[index]]));
}

/** @param {string} role @param {string} label @param {string} remark */
const side = (role, label, remark) => h("div", {}, muted(role), h("div.figure", {}, label), aside(remark));

/** Who takes the calls now, which is not what was asked for while a side has no instance. @param {any} release */
function sides(release) {
  const { stable, stand_in, canary, held, shares } = release;
  const serving = (/** @type {string} */ role, /** @type {string} */ label, /** @type {number} */ share) => {
    const choice = choiceOf(release, label);
    const runsOn = choice?.isFlow ? "a flow" : plural(choice?.instances ?? 0, "instance");
    return side(role, label, `${share}% of calls · ${runsOn}`);
  };
  return h("div.sides", {},
    serving("Stable", stable, shares.stable),
    stand_in && stand_in !== canary && serving("Stand-in", stand_in, shares.stand_in),
    canary && serving(canary === stand_in ? "Canary and stand-in" : "Canary", canary, canaryShare(release)),
    !canary && held && side("Held", held, "until its consumers agree"));
}

/** @param {any} release */
function shortages(release) {
  const { stand_in, canary, percent: planned, shares } = release;
  return [
    stand_in && notice("warn", `Stable has no instance, so ${describe(release, stand_in)} stands in for it.`),
    shares.unserved > 0 &&
      notice("bad", `Stable has no instance and no stand-in, so ${shares.unserved}% of calls fail or fall back.`),
    canary && !isRunning(choiceOf(release, canary)) &&
      notice("warn", `The canary is set to ${planned}%, but takes no calls until it has an instance.`),
  ];
}

/** @param {any} verdict */
function verdictView(verdict) {
  if (!verdict) return notice("warn", "There is no verdict while the registry is out of reach.");
  const [tone, decision] = DECISIONS[verdict.decision];
  return [notice(tone, h("strong", {}, `Verdict so far: ${decision}`), sentence(verdict.why)), measures(verdict)];
}

/** @param {any} release */
function plan({ auto, percent: planned }) {
  if (!auto) return `It stays set to ${planned}% until someone moves it.`;
  return `It goes through ${auto.steps.join("%, ")}% by itself, ` +
    `with at least ${plural(auto.min_calls, "call")} a side in each step.`;
}

/** @param {any} release */
export function canaryCard(release) {
  const { canary, verdict } = release;
  const share = canaryShare(release);
  return card(canary ? "Canary beside stable" : "Serving",
    sides(release),
    canary && bar(share / 100, `The canary takes ${share}% of calls`, { from: 1 - share / 100 }),
    release.graces.length > 0 && aside("These shares leave out the calls of consumers in a grace period."),
    shortages(release),
    canary && [verdictView(verdict), aside(plan(release))]);
}
