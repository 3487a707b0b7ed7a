// What a version changes in its skill's contract, or a build in those of its skills.

import { h } from "../shared/dom.js";
import { plural } from "../shared/format.js";
import { select } from "../shared/forms.js";
import { setQuery } from "../shared/live.js";
import { aside, badge, block, card, code, folded, muted, notice, sentence } from "../shared/ui.js";
import { candidatesOf, describe } from "./release-subject.js";

/** @typedef {import("../shared/dom.js").Child} Child */

/** @type {Record<string, import("../shared/ui.js").Tone>} For a diff's verdict, and for each change. */
const TONES = { breaking: "bad", unknown: "warn", behavioural: "info", "non-breaking": "good", compatible: "good" };
/** The router describes no more of a build's skills than this. */
const MAX_CHANGED_SKILLS = 100;

/** @param {any} change */
function changeItem({ kind, where, message, witness }) {
  const proof = where.startsWith("result") ? "a result that only the new version may give"
    : "arguments that only the old version takes";
  return h("li", {},
    h("p", {}, badge(kind, TONES[kind]), " ", code(where), " ", message),
    witness != null && [aside(`Witness: ${proof}`), block(JSON.stringify(witness))]);
}

/** @param {any} diff */
const verdictBadge = ({ verdict }) => badge(verdict, TONES[verdict]);

/** @param {any} diff */
function diffView({ bump_too_small, changes }) {
  return [
    bump_too_small && notice("warn", sentence(bump_too_small)),
    changes.length
      ? h("ul.items", {}, changes.map(changeItem))
      : h("p.muted", {}, "The two contracts enforce and promise the same."),
  ];
}

/** @param {any} release @param {Child} verdict @param {Child[]} content */
function changesCard(release, verdict, ...content) {
  const { from, to } = release.comparison;
  const labels = candidatesOf(release).map((it) => it.label);
  const onchange = (/** @type {any} */ event) => setQuery({ to: event.target.value });
  const picker = labels.length > 1 && labels.includes(to) &&
    select(labels.map((it) => [it, it]), { "aria-label": "Compare stable with", value: to, onchange });
  return card({ title: `Contract changes, ${describe(release, from)} to ${to}`, beside: [picker, verdict] }, content);
}

/** What one review asks its consumers about. @param {any} release @param {any} review */
export function reviewedChanges(release, { skill, from, version, diff }) {
  if (!diff) return null;
  // A build may have dozens of these.
  if (release.deployment) return folded(`What changes in ${skill}`, h("div.stack", {}, diffView(diff)));
  return [h("div.row", {}, h("strong", {}, `Changes from ${from} to ${version}`), verdictBadge(diff)), diffView(diff)];
}

/** @param {any} release A skill's. */
export function versionChangesCard(release) {
  const { from, to, diff } = release.comparison;
  const isInReview = release.reviews.some((/** @type {any} */ it) => it.from === from && it.version === to);
  if (!isInReview) return changesCard(release, verdictBadge(diff), diffView(diff));
  const hasOthersToPick = candidatesOf(release).length > 1;
  return hasOthersToPick &&
    changesCard(release, verdictBadge(diff), h("p.muted", {}, `They are above, with the answers to ${to}.`));
}

/** @param {any} change */
function changedSkill({ skill, from, to, diff }) {
  const summary = () => {
    if (!from) return [muted(to), badge("new", "good")];
    if (!to) return [muted(from), badge("removed", "bad")];
    return [muted(from === to ? to : `${from} to ${to}`), diff && verdictBadge(diff)];
  };
  return h("li", { key: skill },
    h("div.row", {}, h("span.name", {}, skill), summary()),
    to && diff && h("div.stack.indented", {}, diffView(diff)));
}

/** @param {any} release A deployment's. */
export function buildChangesCard(release) {
  const { changed, unchanged } = release.comparison;
  return changesCard(release, null,
    changed.length > 0 && h("ul.items", {}, changed.map(changedSkill)),
    changed.length === MAX_CHANGED_SKILLS && aside(`Only the first ${MAX_CHANGED_SKILLS} changed skills are shown.`),
    unchanged > 0 && h("p.muted", {}, `The contract is the same for ${plural(unchanged, "skill")}.`));
}
