// A submission on a skill's page in the marketplace: what its tests showed, its review, and taking it back.

import { me } from "../shared/api.js";
import { contractView } from "../shared/contract.js";
import { h } from "../shared/dom.js";
import { count, plural } from "../shared/format.js";
import { ask, field } from "../shared/forms.js";
import { aside, badge, button, card, facts, folded, muted, notice, when } from "../shared/ui.js";
import { BACK, act as sendAction, isOwn, nameField } from "./market.js";

/** The router keeps no more of a report's failed checks. */
const MAX_FAILED_CHECKS = 20;

/** @param {any} check */
const failedCheck = ({ name, detail }) => h("li", {}, h("span.name", {}, name), aside(detail));

/** @param {any} submission */
function testSummary({ tests_pass, checks, unchecked, failed_checks: failed }) {
  const ran = checks - unchecked;
  /** @param {string} howMany */
  const summary = (howMany) => muted(`${howMany} of ${plural(ran, "check")} in the author's report failed.`,
    unchecked > 0 && ` It left ${count(unchecked)} more unchecked.`,
    !tests_pass && " It cannot be listed.");
  if (tests_pass) return [badge("pass", "good"), " ", summary("None")];
  if (ran === 0) return [badge("checked nothing", "warn"), " ", muted("It cannot be listed until a check passes.")];
  const verdict = [badge("do not pass", "bad"), " "];
  if (!failed.length) {
    return [verdict, muted("An older router did not keep which checks failed. Submit the report again to see them.")];
  }
  return [
    verdict,
    summary(failed.length < MAX_FAILED_CHECKS ? count(failed.length) : `At least ${MAX_FAILED_CHECKS}`),
    h("ul.lines", { "aria-label": "Failed checks" }, failed.map(failedCheck)),
  ];
}

/** The dialog repeats the text, since the page behind it may change. @param {any} skill @param {boolean} approve */
function askForReview(skill, approve) {
  const { name, description, version, time, digest } = skill.submission;
  ask({
    title: `Review ${skill.id} ${version}`,
    about: approve ? "It will be listed, with its author's name." : "Say what the author should change.",
    fields: [
      facts([["Name", name], ["Description", description]]),
      nameField(),
      field("Note", { name: "note", rows: 3, maxlength: 500, required: !approve }),
    ],
    verb: approve ? "Approve" : "Turn down",
    isGrave: !approve,
    async act(values) {
      await sendAction(skill, "review", { ...values, approve, digest, submitted: time });
      return approve ? "It is listed." : "It is turned down.";
    },
  });
}

/** @param {any} skill */
function reviewButtons(skill) {
  const { author, tests_pass } = skill.submission;
  const isAuthor = isOwn(skill) || (!me().anonymous && author === me().name);
  if (isAuthor) return muted("Someone else must review it.");
  return [
    button("Turn down", () => askForReview(skill, false)),
    tests_pass && button("Approve", () => askForReview(skill, true), { class: "primary" }),
  ];
}

/** Takes back the submission, or else the listing. @param {any} skill */
export function withdrawButton(skill) {
  const { id, listing, submission, served } = skill;
  const noun = submission ? "submission" : "listing";
  const keepsListing = Boolean(submission && listing);
  const effect = submission
    ? "Anyone will then be able to submit this skill."
    : "Its author will lose its points, and anyone will be able to submit it. Calls to it are not affected.";
  const withdraw = () => ask({
    title: `Withdraw the ${noun} of ${id}?`,
    about: keepsListing ? `The listing of version ${listing.version} will stay.` : effect,
    fields: nameField(),
    verb: "Withdraw",
    isGrave: true,
    async act(values) {
      await sendAction(skill, "withdraw", { ...values, submitted: (submission ?? listing).time, listed: !submission });
      // Nothing is left of such a skill for its page to show.
      if (!served && !keepsListing) location.assign(BACK[0]);
      return `The ${noun} is withdrawn.`;
    },
  });
  return (me().admin || isOwn(skill)) && button(`Withdraw the ${noun}`, withdraw);
}

/** @param {any} skill */
export function submissionCard(skill) {
  const { name, description, author, version, time, review } = skill.submission;
  const beside = [withdrawButton(skill), !review && reviewButtons(skill)];
  return card({ title: review ? "Turned down" : "Waiting for a review", beside },
    review && notice("warn", review.note, aside(`${review.by}, `, when(review.time))),
    facts([
      ["Submitted", [`${name}, version ${version}, by ${author}, `, when(time)]],
      ["Description", description],
      ["Tests", testSummary(skill.submission)],
    ]),
    skill.submitted_contract && folded("The submitted contract", contractView(skill.submitted_contract)));
}
