// One skill's release: canary beside stable, the verdict, the contract's changes, consumers and history.

import { get, path } from "../shared/api.js";
import { bar } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { NONE, count, ms, percent, plural, words } from "../shared/format.js";
import { select } from "../shared/forms.js";
import { place, setQuery } from "../shared/live.js";
import {
  aside, badge, block, card, code, folded, heading, link, muted, notice, sentence, table, when,
} from "../shared/ui.js";
import { answers, candidatesOf, endGrace, moves } from "./release-moves.js";
import { stateBadge } from "./releases.js";

/** @typedef {import("../shared/ui.js").Tone} Tone */

/** @type {Record<string, [Tone, string]>} */
const DECISIONS = { hold: ["info", "Hold"], advance: ["good", "Advance"], roll_back: ["bad", "Roll back"] };
/** @type {Record<string, Tone>} For a diff's verdict and changes, and consumers' answers. */
const TONES = {
  breaking: "bad", unknown: "warn", behavioural: "info", "non-breaking": "good", compatible: "good",
  accept: "good", reject: "bad", grace: "info",
};
/** @type {Record<string, string>} */
const ANSWERS = { accept: "accepted", reject: "rejected", grace: "asked for grace" };
/** The levels of evidence at which the router stops advancing, and rolls back. */
const [SUSPICIOUS, CONVINCING] = [3, 1000];

/** @param {any} verdict */
function measures({ measures: all, stable_p95_ms, canary_p95_ms }) {
  const tally = (/** @type {{bad: number, of: number}} */ { bad, of }) =>
    of ? [percent(bad / of), " ", muted(`${count(bad)} of ${count(of)}`)] : NONE;
  const weight = (/** @type {number} */ evidence) => evidence >= SUSPICIOUS
    ? badge(evidence >= CONVINCING ? "strong" : "some", evidence >= CONVINCING ? "bad" : "warn")
    : muted("none");
  const rows = [
    ...all.filter((/** @type {any} */ it) => it.name === "faults" || it.stable.of + it.canary.of > 0)
      .map((/** @type {any} */ it) => [words(it.name), tally(it.stable), tally(it.canary), weight(it.evidence)]),
    ["p95 latency", ms(stable_p95_ms), ms(canary_p95_ms), null],
  ];
  const names = ["Measure", "Stable", "Canary", "Sign of harm"];
  return table(rows, names.map((name, index) => [name, (row) => row[index]]));
}

/** @param {any} release */
function sides({ stable, stable_instances, canary, canary_instances, percent: share, auto, held, verdict }) {
  const side = (/** @type {string} */ name, /** @type {string} */ version, part = 0, instances = 0) =>
    h("div", {}, muted(name), h("div.figure", {}, version),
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
    canary && [
      bar(share / 100, `The canary takes ${share}% of calls`, { from: 1 - share / 100 }),
      verdict
        ? [notice(tone, h("strong", {}, `Verdict so far: ${decision}`), sentence(verdict.why)), measures(verdict)]
        : notice("warn", "There is no verdict while the registry is out of reach."),
      aside(plan),
    ]);
}

/** @param {any} shadow */
function shadowCard({ version, percent: share, compared, findings }) {
  return card({ title: `Shadow ${version}`, beside: muted(`${share}% of calls copied · ${count(compared)} compared`) },
    !findings.length ? h("p.muted", {}, "Its answers have not differed from stable's.") : table(findings, [
      ["Where", (it) => code(it.where)],
      ["Difference", (it) => it.message, "wide"],
      ["Calls", (it) => count(it.calls), "number"],
    ]));
}

/** @param {any} change */
function changeItem({ kind, where, message, witness }) {
  const proof = where.startsWith("result") ? "a result that only the new version may give"
    : "arguments that only the old version takes";
  return h("li", {},
    h("p", {}, badge(kind, TONES[kind]), " ", code(where), " ", message),
    witness != null && [aside(`Witness: ${proof}`), block(JSON.stringify(witness))]);
}

/** @param {any} release */
function changes(release) {
  const [{ diff, from, to }, candidates] = [release.comparison, candidatesOf(release)];
  const onchange = (/** @type {any} */ event) => setQuery({ to: event.target.value });
  const beside = [
    candidates.length > 1 && candidates.includes(to) &&
      select(candidates.map((it) => [it, it]), { "aria-label": "Compare stable with", value: to, onchange }),
    badge(diff.verdict, TONES[diff.verdict]),
  ];
  return card({ title: `Contract changes, ${from} to ${to}`, beside },
    diff.bump_too_small && notice("warn", sentence(diff.bump_too_small)),
    diff.changes.length
      ? h("ul.items", {}, diff.changes.map(changeItem))
      : h("p.muted", {}, "The two contracts enforce and promise the same."));
}

/** @param {any} review */
function reviewCard(review) {
  const impact = (/** @type {any} */ calls) => calls?.checked > 0 &&
    `${count(calls.would_fail)} of ${plural(calls.checked, "logged call")} would be refused`;
  const answerOf = (/** @type {any} */ { answer, grace_ms, note }) => [
    answer ? badge(ANSWERS[answer], TONES[answer]) : badge("no answer yet"),
    grace_ms && [" ", muted(`of ${plural(Math.ceil(grace_ms / 86_400_000), "day")}`)],
    note && aside(note),
  ];
  const beside = [
    review.overridden && badge("overridden", "warn"),
    review.overdue && badge("overdue", "bad"),
    review.due && !review.released && muted("due ", when(review.due)),
  ];
  return card({ title: `Consumers' answers to ${review.version}`, beside },
    table(review.consumers, [
      ["Consumer", (it) => [
        h("span.name", {}, it.name),
        aside(impact(it.logged_calls)),
        it.notice?.error && aside(`Its notice was not delivered: ${it.notice.error}`),
      ]],
      ["Answer", answerOf],
      ["Actions", (it) => h("div.row", {}, answers(review, it.name))],
    ], (it) => it.name),
    folded("How to stay compatible",
      h("ul.lines", {}, review.how_to_stay_compatible.map((/** @type {string} */ line) => h("li", {}, line)))));
}

/** @param {any[]} events */
function historyCard(events) {
  return card("History", !events.length ? h("p.muted", {}, "Nothing has been done yet.") : h("ol.items", {},
    events.map((it) => h("li", {},
      h("div", {}, h("strong", {}, `${words(it.action)} ${it.version}`), " ", muted(`by ${it.by}, `, when(it.time))),
      it.detail && aside(it.detail)))));
}

/** @param {any} release */
function view(release) {
  const { skill, graces } = release;
  const about = link(path`#/fleet/${skill}`, "Its instances and traffic");
  return [
    heading(skill, { back: ["#/releases", "Releases"], beside: stateBadge(release), about, actions: moves(release) }),
    h("div.split", {},
      h("div.stack", {},
        sides(release),
        release.reviews.map(reviewCard),
        release.shadow && shadowCard(release.shadow),
        release.comparison && changes(release)),
      h("div.stack", {},
        graces.length > 0 && card("Grace periods", h("ul.items", {}, graces.map((/** @type {any} */ it) =>
          h("li", {},
            `${it.consumer} stays on ${it.version}`,
            aside("It ends ", when(it.until)),
            h("div", {}, endGrace(skill, it)))))),
        historyCard(release.history))),
  ];
}

/** @param {string} id @returns {import("../shared/live.js").Page} */
export const releasePage = (id) => ({
  title: `Releases of ${id}`,
  everyMs: 2000,
  load: () => get(path`/v1/releases/${id}`, { to: place().query.to }),
  view,
});
