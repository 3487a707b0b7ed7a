// What consumers have said about a release, the buttons with which they say it, and their grace periods.

import { me } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { count, plural } from "../shared/format.js";
import { ask, field } from "../shared/forms.js";
import { aside, badge, button, card, folded, muted, notice, table, when } from "../shared/ui.js";
import { reviewedChanges } from "./release-changes.js";
import { describe, nameOf, sendAnswer } from "./release-subject.js";

const DAY_MS = 86_400_000;
const MAX_GRACE_DAYS = 7;
const MAX_NOTE_CHARACTERS = 200;
/** @type {Record<string, [string, import("../shared/ui.js").Tone]>} */
const ANSWERS = { accept: ["accepted", "good"], reject: ["rejected", "bad"], grace: ["asked for grace", "info"] };

/** @param {any} release @param {any} review @param {string} consumer */
function consequences(release, { version, from, held, waiting_for }, consumer) {
  const isLast = held && !release.canary && waiting_for.every((/** @type {string} */ name) => name === consumer);
  const start = isLast ? " This is the last answer, so the rollout begins at once." : "";
  // A consumer that has yet to leave an even older version stays there.
  const keptOn = release.graces.find((/** @type {any} */ it) => it.consumer === consumer)?.version ?? from;
  return {
    accept: `${consumer} is ready for ${nameOf(release)} ${describe(release, version)}.${start}`,
    reject: "It is not rolled out until this answer changes, or an admin overrides it.",
    grace: `The rollout may go ahead, while ${consumer} stays on ${describe(release, keptOn)} for a time.${start}`,
  };
}

function daysField() {
  const range = { type: "number", min: 1, max: MAX_GRACE_DAYS, required: true };
  return field("Days", { name: "days", value: MAX_GRACE_DAYS, ...range });
}

/**
 * A consumer answers for itself, and an admin for anyone.
 * @param {any} release @param {any} review @param {string} consumer
 */
function answerButtons(release, review, consumer) {
  const { version, released } = review;
  /** @param {"accept" | "reject" | "grace"} answer @param {string} verb */
  const offer = (answer, verb) => button(verb, () => ask({
    title: `${consumer}'s answer to ${describe(release, version)}`,
    about: consequences(release, review, consumer)[answer],
    fields: [
      answer === "grace" && daysField(),
      field("Note", { name: "note", maxlength: MAX_NOTE_CHARACTERS }, "Optional. Other consumers do not see it."),
    ],
    verb,
    isGrave: answer === "reject",
    async act({ days, note }) {
      const body = { answer, version, consumer, note, grace_ms: days ? Number(days) * DAY_MS : undefined };
      const { started } = await sendAnswer(release, body);
      return started ? "That was the last answer, so the rollout has begun." : "The answer is recorded.";
    },
  }), { class: "small" });
  return !released && (me().admin || me().name === consumer) &&
    [offer("accept", "Accept"), offer("reject", "Reject"), offer("grace", "Ask for grace")];
}

/** The router drops such a review's answers when its rollout is started. @param {any} release @param {any} review */
function outdatedNotice(release, { from, version, released }) {
  return !released && from !== release.stable && notice("warn",
    `These answers are about a change from ${describe(release, from)}, which is no longer stable. ` +
    `Starting ${describe(release, version)} asks the consumers again, if it may still break them.`);
}

/** @param {any} release @param {any[]} reports About one version or build. */
function reviewCard(release, reports) {
  const [review] = reports;
  const impact = (/** @type {any} */ calls) => calls?.checked > 0 &&
    `${count(calls.would_fail)} of ${plural(calls.checked, "logged call")} would be refused`;
  const answerOf = (/** @type {any} */ { answer, grace_ms, note }) => [
    answer ? badge(...ANSWERS[answer]) : badge("no answer yet"),
    grace_ms && [" ", muted(`of ${plural(Math.ceil(grace_ms / DAY_MS), "day")}`)],
    note && aside(note),
  ];
  const beside = [
    review.held && badge("held", "warn"),
    review.overridden && badge("overridden", "warn"),
    review.overdue && badge("overdue", "bad"),
    review.due && !review.released && muted("due ", when(review.due)),
  ];
  return card({ title: `Consumers' answers to ${describe(release, review.version)}`, beside },
    outdatedNotice(release, review),
    release.deployment && h("p.muted", {},
      `They are asked about ${reports.map((it) => it.skill).join(", ")}. One answer counts for the whole build.`),
    table(review.consumers, [
      ["Consumer", (it) => [
        h("span.name", {}, it.name),
        aside(impact(it.logged_calls)),
        it.notice?.error && aside(`Its notice was not delivered: ${it.notice.error}`),
      ]],
      ["Answer", answerOf],
      ["Actions", (it) => h("div.row", {}, answerButtons(release, review, it.name))],
    ], (it) => it.name),
    reports.map((it) => reviewedChanges(release, it)),
    reports.map(({ skill, how_to_stay_compatible: advice }) =>
      folded(release.deployment ? `How to stay compatible with ${skill}` : "How to stay compatible",
        h("ul.lines", {}, advice.map((/** @type {string} */ line) => h("li", {}, line))))));
}

/** A build has a report for each skill that it may break, all with the same answers. @param {any} release */
export function reviewCards(release) {
  const byLabel = Map.groupBy(release.reviews, (/** @type {any} */ it) => it.version);
  return [...byLabel.values()].map((reports) => reviewCard(release, reports));
}

/** @param {any} release @param {any} grace */
function endGraceButton(release, { consumer, version }) {
  return button("End it now", () => ask({
    title: `End ${consumer}'s grace period?`,
    about: `Its calls will no longer be kept on ${describe(release, version)}.`,
    fields: null,
    verb: "End it",
    act: () => sendAnswer(release, { answer: "end_grace", consumer }).then(() => "The grace has ended."),
  }), { class: "small" });
}

/** @param {any} release */
export function gracesCard(release) {
  const item = (/** @type {any} */ grace) => h("li", { key: grace.consumer },
    `${grace.consumer} stays on ${describe(release, grace.version)}`,
    aside("It ends ", when(grace.until)),
    h("div", {}, endGraceButton(release, grace)));
  return release.graces.length > 0 && card("Grace periods", h("ul.items", {}, release.graces.map(item)));
}
