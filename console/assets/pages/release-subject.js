// What is released: a skill by its versions, or a deployment by its builds. The release pages' parts work on
// either through this.

import { path, post } from "../shared/api.js";

/**
 * @typedef {object} Choice A version or a build.
 * @property {string} label As a rollout names it.
 * @property {number} instances
 * @property {boolean} hasProblems Its workers have failed to load some skills.
 */

/** @param {any} release */
export const nameOf = ({ deployment, skill }) => deployment ?? skill;

/** For sentences, where a build's id alone would say little. @param {any} release @param {string} label */
export const describe = ({ deployment }, label) => (deployment ? `build ${label}` : label);

/** Newest first. @param {any} release @returns {Choice[]} */
export function choicesOf({ deployment, builds = [], versions }) {
  if (deployment) {
    return builds.filter((/** @type {any} */ it) => it.published).map((/** @type {any} */ it) =>
      ({ label: it.build, instances: it.instances, hasProblems: it.problems.length > 0 }));
  }
  return versions.toReversed().map((/** @type {any} */ it) =>
    ({ label: it.version, instances: it.instances, hasProblems: false }));
}

/** Those that could be released, newest first. @param {any} release */
export const candidatesOf = (release) => choicesOf(release).filter((it) => it.label !== release.stable);

/**
 * The router refuses it if the release is no longer at this revision. So pass the release that was on the page
 * when the user began, and never one that a refresh has brought since.
 * @param {any} release @param {string} action @param {object} body
 */
export function sendMove({ deployment, skill, revision }, action, body) {
  const base = deployment ? path`/v1/admin/deployments/${deployment}` : path`/v1/admin/rollouts/${skill}`;
  return post(`${base}/${action}`, { ...body, revision });
}

/** A consumer's answer, refused as a move is. @param {any} release @param {object} body */
export function sendAnswer({ deployment, skill, revision }, body) {
  const url = deployment ? path`/v1/deployments/${deployment}/review` : path`/v1/reviews/${skill}`;
  return post(url, { ...body, revision });
}
