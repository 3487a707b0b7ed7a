// The buttons that change a release, and the questions that they ask first.

import { me, path, post } from "../shared/api.js";
import { ask, checkbox, field, labelled, select } from "../shared/forms.js";
import { button, muted } from "../shared/ui.js";

const DAY_MS = 86_400_000;

const reasonField = () => field("Reason", { name: "reason", maxlength: 300 }, "Optional. It goes into the history.");

/** @param {number} value */
function shareField(value, help = "") {
  const range = { type: "number", min: 0, max: 100, required: true };
  return field("Share of calls, in percent", { name: "percent", value, ...range }, help);
}

/** @param {any} release @param {string} version The one that would take all calls. */
function forceField({ versions }, version) {
  const isIdle = !versions.find((/** @type {any} */ it) => it.version === version)?.instances;
  return isIdle && checkbox(`Go ahead even though ${version} has no instance`, { name: "force" });
}

/**
 * `to` names the version that was on the page, so that the router can refuse if it has moved on since.
 * @param {any} release @param {string} action @param {string} to @param {object} more
 */
const move = ({ skill }, action, to, more) => post(path`/v1/admin/rollouts/${skill}/${action}`, { to, ...more });

/** @param {any} release */
function promote(release) {
  const { skill, canary, stable } = release;
  ask({
    title: `Promote ${skill} ${canary}?`,
    about: `It becomes stable in place of ${stable}, and takes all calls that name no version.`,
    fields: [reasonField(), forceField(release, canary)],
    verb: "Promote",
    async act({ reason, force }) {
      await move(release, "promote", canary, { reason, force: Boolean(force) });
      return `${canary} is now stable.`;
    },
  });
}

/** @param {any} release */
function rollBack(release) {
  const { skill, canary, held, stable, previous } = release;
  const [leaving, staying] = canary || held ? [canary ?? held, stable] : [stable, previous];
  ask({
    title: `Roll back ${skill} ${leaving}?`,
    about: `Calls go to ${staying}. Only callers that pin ${leaving} exactly will still reach it.`,
    fields: [reasonField(), forceField(release, staying)],
    verb: "Roll back",
    isGrave: true,
    async act({ reason, force }) {
      await move(release, "rollback", leaving, { reason, force: Boolean(force) });
      return `${leaving} is rolled back.`;
    },
  });
}

/** @param {any} release */
function setShare(release) {
  ask({
    title: `Change the share of ${release.canary}`,
    about: release.auto ? "The rollout will stop moving by itself." : "Stable takes the rest.",
    fields: [shareField(release.percent), reasonField()],
    verb: "Change",
    async act({ percent, reason }) {
      await move(release, "set", release.canary, { percent: Number(percent), reason });
      return `The canary takes ${percent}% of calls.`;
    },
  });
}

/** @param {any} release @param {string[]} candidates */
function start(release, candidates) {
  const plans = ["5", "10", "25", "50"].map((share) => /** @type {[string, string]} */ ([share, `Hold at ${share}%`]));
  ask({
    title: `Start a rollout of ${release.skill}`,
    about: "A change that may break the skill's consumers waits for their answers first.",
    fields: [
      labelled("Version", select(candidates.map((version) => [version, version]), { name: "to" })),
      labelled("Plan", select([["", "Step up or roll back by itself"], ...plans], { name: "percent" })),
      reasonField(),
    ],
    verb: "Start",
    async act({ to, percent, reason }) {
      const plan = percent ? { percent: Number(percent) } : { auto: true };
      const { held } = await move(release, "start", to, { ...plan, reason });
      return held ? `${to} waits for its consumers.` : `${to} is rolling out.`;
    },
  });
}

/** @param {any} release */
function override(release) {
  ask({
    title: `Release ${release.held} without consent?`,
    about: "Consumers that have not accepted it may break.",
    fields: [shareField(5), field("Reason", { name: "reason", required: true }, "It goes into the history.")],
    verb: "Release",
    isGrave: true,
    async act({ percent, reason }) {
      await move(release, "start", release.held, { percent: Number(percent), override: reason });
      return `${release.held} is rolling out.`;
    },
  });
}

/** The versions that could be released, newest first. @param {{versions: {version: string}[], stable: string}} _ */
export function candidatesOf({ versions, stable }) {
  return versions.map((it) => it.version).filter((version) => version !== stable).reverse();
}

/** @param {any} release */
export function moves(release) {
  const { canary, held, state, previous } = release;
  if (!me().admin) return muted("Only an admin can change a release.");
  const candidates = candidatesOf(release);
  return [
    canary && button("Change share", () => setShare(release)),
    held && !canary && button("Release anyway", () => override(release)),
    (canary || held || (state === "promoted" && previous)) && button("Roll back", () => rollBack(release)),
    canary && button("Promote", () => promote(release), { class: "primary" }),
    !canary && !held && candidates.length > 0 &&
      button("Start a rollout", () => start(release, candidates), { class: "primary" }),
  ];
}

/** A consumer answers for itself, and an admin for anyone. @param {any} review @param {string} consumer */
export function answers({ skill, version, from, released }, consumer) {
  /** @param {string} answer @param {string} verb @param {string} about */
  const offer = (answer, verb, about) => button(verb, () => ask({
    title: `${consumer}'s answer to ${version}`,
    about,
    fields: [
      answer === "grace" && field("Days", { name: "days", type: "number", value: 7, min: 1, required: true }),
      field("Note", { name: "note", maxlength: 300 }, "Optional."),
    ],
    verb,
    isGrave: answer === "reject",
    async act({ days, note }) {
      const body = { answer, version, consumer, note, grace_ms: days ? Number(days) * DAY_MS : undefined };
      const { started } = await post(path`/v1/reviews/${skill}`, body);
      return started ? "That was the last answer, so the rollout has begun." : "The answer is recorded.";
    },
  }), { class: "small" });
  return !released && (me().admin || me().name === consumer) && [
    offer("accept", "Accept", `${consumer} is ready for ${skill} ${version}.`),
    offer("reject", "Reject", "The rollout stays held until this answer changes, or an admin overrides it."),
    offer("grace", "Ask for grace", `The rollout may go ahead, while ${consumer} stays on ${from} for a time.`),
  ];
}

/** An acceptance ends a grace period early. @param {string} skill @param {any} grace */
export function endGrace(skill, { consumer, version }) {
  return button("End it now", () => ask({
    title: `End ${consumer}'s grace period?`,
    about: `Its calls will no longer be kept on ${version}.`,
    fields: null,
    verb: "End it",
    act: () => post(path`/v1/reviews/${skill}`, { answer: "accept", consumer }).then(() => "The grace has ended."),
  }), { class: "small" });
}
