// How pages name versions, builds and deployments, and what each is to its rollout.

import { path } from "./api.js";
import { h } from "./dom.js";
import { badge, link } from "./ui.js";

/** @type {Record<string, [string, import("./ui.js").Tone]>} */
const ROLES = {
  stable: ["stable", "good"],
  canary: ["canary", "info"],
  held: ["held", "warn"],
  stand_in: ["standing in", "warn"],
  rolled_back: ["rolled back", "plain"],
  previous: ["previous", "plain"],
  idle: ["idle", "plain"],
};

/** @param {string} name */
export const deploymentAddress = (name) => path`#/releases/deployments/${name}`;

/** @param {string} name */
export const deploymentLink = (name) => link(deploymentAddress(name), name);

/** Builds often share a version, so that alone does not tell them apart. @param {any} _ */
export const versionAndBuild = ({ version, build }) => (build ? `${version}, build ${build}` : version);

/** For a cell that does not wrap, which a commit's whole hash would stretch. @param {{build?: string}} _ */
export const buildLine = ({ build }) => build && h("div.aside.build", {}, `build ${build}`);

/**
 * What one of a skill's versions is to its rollout, if anything.
 * @param {{version: string, build?: string}} entry @param {any} rollout
 */
export function roleOf({ version, build }, rollout) {
  // A deployment's rollout names builds, and a skill's names versions. A build's id may look like a version.
  if (Boolean(build) !== Boolean(rollout.deployment)) return undefined;
  const label = build ?? version;
  const role = ["stable", "canary", "held", "stand_in"].find((name) => rollout[name] === label);
  return role ?? (rollout.rolled_back.includes(label) ? "rolled_back" : undefined);
}

/** The percentage of calls that the canary really takes, with any that it takes as the stand-in. @param {any} _ */
export function canaryShare({ canary, stand_in, shares }) {
  return shares.canary + (canary === stand_in ? shares.stand_in : 0);
}

/** As in `10%`, or `0%, set to 10%` while a side has no instance. @param {any} rollout */
export function describeCanaryShare(rollout) {
  const share = canaryShare(rollout);
  return share === rollout.percent ? `${share}%` : `${share}%, set to ${rollout.percent}%`;
}

/** @param {string | undefined} role @param {any} rollout */
export function roleBadge(role, rollout) {
  if (!role) return null;
  const [text, tone] = ROLES[role];
  return badge(role === "canary" ? `${text} ${describeCanaryShare(rollout)}` : text, tone);
}
