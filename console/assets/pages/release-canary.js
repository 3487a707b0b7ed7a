// A release's canary beside stable, and the verdict so far.

import { path } from "../shared/api.js";
import { bar } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { NONE, count, ms, percent, plural, words } from "../shared/format.js";
import { aside, badge, card, link, muted, notice, sentence, table } from "../shared/ui.js";
import { describe } from "./release-subject.js";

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

/** @param {any} release */
export function canaryCard(release) {
  const { stable, stable_instances, stand_in, canary, canary_instances, percent: share, auto, held, verdict } = release;
  const side = (/** @type {string} */ name, /** @type {string} */ label, part = 0, instances = 0) =>
    h("div", {}, muted(name), h("div.figure", {}, label),
      aside(`${part}% of calls · ${plural(instances, "instance")}`));
  const [tone, decision] = DECISIONS[verdict?.decision] ?? [];
  const plan = auto
    ? `It goes through ${auto.steps.join("%, ")}% by itself, ` +
      `with at least ${plural(auto.min_calls, "call")} a side in each step.`
    : "It stays at this share until someone moves it.";
  return card(canary ? "Canary beside stable" : "Serving",
    h("div.sides", {},
      side("Stable", stable, 100 - (share ?? 0), stable_instances),
      canary && side("Canary", canary, share, canary_instances),
      !canary && held && h("div", {}, muted("Held"), h("div.figure", {}, held), aside("until its consumers agree"))),
    stand_in && notice("warn", `Stable has no instance, so ${describe(release, stand_in)} stands in for it.`),
    canary && [
      bar(share / 100, `The canary takes ${share}% of calls`, { from: 1 - share / 100 }),
      verdict
        ? [notice(tone, h("strong", {}, `Verdict so far: ${decision}`), sentence(verdict.why)), measures(verdict)]
        : notice("warn", "There is no verdict while the registry is out of reach."),
      aside(plan),
    ]);
}
