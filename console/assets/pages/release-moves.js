// The buttons that change a release, and the questions that they ask first.

import { me } from "../shared/api.js";
import { plural } from "../shared/format.js";
import { ask, checkbox, field, labelled, select } from "../shared/forms.js";
import { button, muted } from "../shared/ui.js";
import {
  candidatesOf, choiceOf, describe, isRunning, nameOf, sendMove, suggestedCandidate,
} from "./release-subject.js";

/** @typedef {import("./release-subject.js").Choice} Choice */

/** The router cuts a longer one. */
const REASON = { name: "reason", maxlength: 500 };

const reasonField = () => field("Reason", REASON, "Optional. It goes into the history.");

/** @param {number} value */
function shareField(value, help = "") {
  const range = { type: "number", min: 0, max: 100, required: true };
  return field("Share of calls, in percent", { name: "percent", value, ...range }, help);
}

/** @param {any} release @param {string} label */
const lackOfInstances = (release, label) => !isRunning(choiceOf(release, label)) && "has no instance";

/** @param {any} release @param {string} label */
const failureToLoad = (release, label) => choiceOf(release, label)?.hasProblems && "has failed to load some skills";

/**
 * Offered only where the router may refuse without it.
 * @param {any} release @param {string} label @param {(typeof lackOfInstances | typeof failureToLoad)[]} checks
 */
function forceField(release, label, checks) {
  const found = checks.map((check) => check(release, label)).filter(Boolean);
  return found.length > 0 &&
    checkbox(`Go ahead even though ${describe(release, label)} ${found.join(" and ")}`, { name: "force" });
}

/** @param {any} release */
function promote(release) {
  const { deployment, canary, stable } = release;
  ask({
    title: `Promote ${nameOf(release)} ${describe(release, canary)}?`,
    about: `It becomes stable in place of ${describe(release, stable)}, ` +
      `and takes all calls that name no ${deployment ? "build" : "version"}.`,
    fields: [reasonField(), forceField(release, canary, [lackOfInstances, failureToLoad])],
    verb: "Promote",
    async act({ reason, force }) {
      await sendMove(release, "promote", { to: canary, reason, force: Boolean(force) });
      return `${canary} is now stable.`;
    },
  });
}

/** @param {any} release */
function rollBack(release) {
  const { canary, held, stable, stand_in, previous } = release;
  const leaving = canary ?? held ?? stable;
  const staying = leaving === stable ? previous : stable;
  const keepsStandIn = stand_in && staying === stable && stand_in !== leaving;
  const destination = keepsStandIn
    ? `${describe(release, stand_in)}, which stands in for ${describe(release, stable)}`
    : describe(release, staying);
  ask({
    title: `Roll back ${nameOf(release)} ${describe(release, leaving)}?`,
    about: `Calls go to ${destination}. ` +
      `Only callers that pin ${describe(release, leaving)} exactly will still reach it.`,
    fields: [reasonField(), forceField(release, staying, [lackOfInstances])],
    verb: "Roll back",
    isGrave: true,
    async act({ reason, force }) {
      await sendMove(release, "rollback", { to: leaving, reason, force: Boolean(force) });
      return `${leaving} is rolled back.`;
    },
  });
}

/** @param {any} release */
function setShare(release) {
  ask({
    title: `Change the share of ${describe(release, release.canary)}`,
    about: release.auto
      ? "The rollout will stop moving by itself."
      : "The other calls go where they would without a canary.",
    fields: [shareField(release.percent), reasonField()],
    verb: "Change",
    async act({ percent, reason }) {
      await sendMove(release, "set", { to: release.canary, percent: Number(percent), reason });
      return `The canary's share is set to ${percent}%.`;
    },
  });
}

/** @param {any} release @param {Choice} choice @returns {[string, string]} */
function optionFor(release, { label, instances, isFlow, hasProblems, state }) {
  const remarks = [
    isFlow ? "a flow" : plural(instances, "instance"),
    state !== "active" && state,
    release.rolled_back.includes(label) && "rolled back",
    label === release.previous && "previous",
    label === release.stand_in && "standing in",
    hasProblems && "has problems",
  ];
  return [label, `${label} (${remarks.filter(Boolean).join(", ")})`];
}

/** @param {any} release @param {Choice[]} candidates */
function start(release, candidates) {
  const plans = ["5", "10", "25", "50"].map((share) => /** @type {[string, string]} */ ([share, `Hold at ${share}%`]));
  const options = candidates.map((it) => optionFor(release, it));
  const suggested = suggestedCandidate(release)?.label ?? "";
  if (!suggested) options.unshift(["", "Choose one"]);
  ask({
    title: `Start a rollout of ${nameOf(release)}`,
    about: "A change that may break a skill's consumers waits for their answers first.",
    fields: [
      labelled(release.deployment ? "Build" : "Version",
        select(options, { name: "to", value: suggested, required: true })),
      labelled("Plan", select([["", "Step up or roll back by itself"], ...plans], { name: "percent" })),
      reasonField(),
      candidates.some((it) => it.hasProblems) &&
        checkbox("Go ahead even if the build has failed to load some skills", { name: "force" }),
    ],
    verb: "Start",
    async act({ to, percent, reason, force }) {
      const plan = percent ? { percent: Number(percent) } : { auto: true };
      const { held } = await sendMove(release, "start", { to, ...plan, reason, force: Boolean(force) });
      return held ? `${to} waits for its consumers.` : `${to} is rolling out.`;
    },
  });
}

/** @param {any} release */
function override(release) {
  const { held } = release;
  ask({
    title: `Release ${describe(release, held)} without consent?`,
    about: "Consumers that have not accepted it may break.",
    fields: [
      shareField(5),
      field("Reason", { ...REASON, required: true }, "It goes into the history."),
      forceField(release, held, [failureToLoad]),
    ],
    verb: "Release",
    isGrave: true,
    async act({ percent, reason, force }) {
      await sendMove(release, "start", { to: held, percent: Number(percent), override: reason, force: Boolean(force) });
      return `${held} is rolling out.`;
    },
  });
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
