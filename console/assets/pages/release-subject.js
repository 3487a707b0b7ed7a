// What is released: a skill by its versions, or a deployment by its builds. The release pages' parts work on
// either through this.

import { path, post } from "../shared/api.js";
import { CONFLICT } from "../shared/forms.js";

/**
 * @typedef {object} Choice A version or a build.
 * @property {string} label As a rollout names it.
 * @property {number} instances
 * @property {boolean} isFlow It needs no instance.
 * @property {boolean} hasProblems Its workers have failed to load some skills.
 * @property {string} state A version's, such as `draft`. A build is always `active`.
 */

/** @param {any} release */
export const nameOf = ({ deployment, skill }) => deployment ?? skill;

/** For sentences, where a build's id alone would say little. @param {any} release @param {string} label */
export const describe = ({ deployment }, label) => (deployment ? `build ${label}` : label);

/** Newest first. @param {any} release @returns {Choice[]} */
export function choicesOf({ deployment, builds = [], versions }) {
  if (deployment) {
    return builds.filter((/** @type {any} */ it) => it.published).map((/** @type {any} */ it) => ({
      label: it.build,
      instances: it.instances,
      isFlow: false,
      hasProblems: it.problems.length > 0,
      state: "active",
    }));
  }
  return versions.toReversed().map((/** @type {any} */ it) =>
    ({ label: it.version, instances: it.instances, isFlow: it.flow, hasProblems: false, state: it.state.state }));
}

/** @param {Choice | undefined} choice */
export const isRunning = (choice) => Boolean(choice && (choice.isFlow || choice.instances > 0));

/** @param {any} release @param {string} label */
export const choiceOf = (release, label) => choicesOf(release).find((it) => it.label === label);

/** Those that could be released, newest first. @param {any} release */
export function candidatesOf(release) {
  return choicesOf(release).filter((it) => it.label !== release.stable && it.state !== "retired");
}

/**
 * The one that an operator most likely means to release, if any is safe to suggest. Going back to an older
 * one, or trying a draft or one that was rolled back, must be a deliberate choice.
 * @param {any} release
 */
export function suggestedCandidate(release) {
  const choices = choicesOf(release);
  const newer = choices.slice(0, Math.max(0, choices.findIndex((it) => it.label === release.stable)));
  const isUntried = (/** @type {string} */ label) => label !== release.previous && !release.rolled_back.includes(label);
  return newer.find((it) => it.state === "active" && isRunning(it) && isUntried(it.label));
}

/** @param {import("../shared/api.js").Refusal} refusal @returns {never} */
function rethrowWithAdvice(refusal) {
  const isOutcomeUnknown = !refusal.status || refusal.status >= 500;
  if (isOutcomeUnknown) {
    refusal.advice = "The change may still have been made. Check the history before you try again.";
  } else if (refusal.status === CONFLICT) {
    refusal.advice = "Nothing was changed. Cancel to see how the release stands now.";
  }
  throw refusal;
}

/**
 * The router refuses it if the release is no longer at this revision. So pass the release that was on the page
 * when the user began, and never one that a refresh has brought since.
 * @param {any} release @param {string} action @param {object} body
 */
export function sendMove({ deployment, skill, revision }, action, body) {
  const base = deployment ? path`/v1/admin/deployments/${deployment}` : path`/v1/admin/rollouts/${skill}`;
  return post(`${base}/${action}`, { ...body, revision }).catch(rethrowWithAdvice);
}

/** A consumer's answer, refused as a move is. @param {any} release @param {object} body */
export function sendAnswer({ deployment, skill, revision }, body) {
  const url = deployment ? path`/v1/deployments/${deployment}/review` : path`/v1/reviews/${skill}`;
  return post(url, { ...body, revision }).catch(rethrowWithAdvice);
}
