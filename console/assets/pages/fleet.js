// Every skill's health and traffic, trouble first.

import { me, path } from "../shared/api.js";
import { deploymentLink, roleBadge, roleOf, versionAndBuild } from "../shared/builds.js";
import { chart, sparkline } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { count, plural } from "../shared/format.js";
import { EVERY_MS, WHOLE_FLEET, hasTraffic, seriesOf, watchFleet } from "../shared/traffic.js";
import { aside, badge, card, empty, heading, link, muted, notice, pager, paging, search, table } from "../shared/ui.js";
import { disabledRemark, offSwitchButton } from "./off-switch.js";

/** @type {Record<string, import("../shared/ui.js").Tone>} */
const TONES = { down: "bad", unavailable: "bad", disabled: "warn", degraded: "warn", warning: "warn", healthy: "good" };
const MAX_REASONS = 2;
const MAX_VERSIONS = 4;

/** @param {string} state Of a skill or an instance. */
export const healthBadge = (state) => badge(state, TONES[state]);

/** A disabled skill is not called healthy, since it takes no calls. @param {any} skill A row of the fleet. */
export function skillBadges({ state, disabled }) {
  if (!disabled) return healthBadge(state);
  return [healthBadge("disabled"), state !== "healthy" && [" ", healthBadge(state)]];
}

/** @param {any} skill */
function nameAndReasons({ id, published, problems, disabled, rollout }) {
  const reasons = [...new Set(problems.map((/** @type {any} */ it) => it.reason))];
  return [
    published ? h("a.name", { href: path`#/fleet/${id}` }, id) : h("span.name", {}, id),
    rollout?.deployment && muted(" in ", deploymentLink(rollout.deployment)),
    disabled && disabledRemark(disabled),
    reasons.slice(0, MAX_REASONS).map((reason) => aside(reason)),
    reasons.length > MAX_REASONS && aside(`and ${reasons.length - MAX_REASONS} more`),
  ];
}

/** @param {any} entry @param {any} rollout */
function versionLine(entry, rollout) {
  const { instances, breakers_open, flow } = entry;
  const role = roleOf(entry, rollout);
  return h("div.version", {},
    h("span", {}, versionAndBuild(entry), " ", muted(flow ? "flow" : `× ${count(instances)}`)),
    // Builds' ids have no order that would suggest which is stable.
    (role !== "stable" || entry.build) && roleBadge(role, rollout),
    breakers_open > 0 && badge(`${plural(breakers_open, "breaker")} open`, "bad"));
}

/** @param {{versions: any[], rollout: any}} skill */
function versionsOf({ versions, rollout }) {
  const withRoles = ["stable", "stand_in", "canary", "held"]
    .flatMap((role) => versions.filter((it) => roleOf(it, rollout) === role));
  const othersRunning = versions.filter((it) => it.instances > 0 && !withRoles.includes(it));
  const shown = [...withRoles, ...othersRunning].slice(0, MAX_VERSIONS);
  return [
    shown.map((entry) => versionLine(entry, rollout)),
    versions.length > shown.length && aside(`and ${versions.length - shown.length} more`),
  ];
}

/** @param {number} index Into the skill's series. */
const trend = (index) => (/** @type {any} */ { id, qos }) =>
  hasTraffic(id) ? sparkline(seriesOf(id, qos)[index]) : index === 0 && muted("idle");

/** @param {any} fleet */
function standing(fleet) {
  const unwell = ["disabled", "down", "degraded", "warning"].filter((state) => fleet[state] > 0);
  if (!unwell.length) return fleet.total > 0 && badge("all healthy", "good");
  const label = (/** @type {string} */ state) =>
    state === "warning" ? plural(fleet.warning, state) : `${count(fleet[state])} ${state}`;
  return unwell.map((state) => badge(label(state), TONES[state]));
}

/** @param {any} fleet */
function skills(fleet) {
  if (!fleet.skills.length) return empty("No skill matches", "The search looks for those letters in each skill's id.");
  /** @type {Parameters<typeof table<any>>[1]} */
  const columns = [
    ["Skill", nameAndReasons, "wide"],
    ["Health", skillBadges, "trend"],
    ["Versions × instances", versionsOf, "double"],
    ["Calls", trend(0), "trend"],
    ["Errors", trend(1), "trend"],
    ["p95", trend(2), "trend"],
  ];
  if (me().admin) columns.push(["Off switch", (skill) => offSwitchButton(skill, "small"), "action"]);
  return table(fleet.skills, columns, (skill) => skill.id);
}

/** @param {any} fleet */
function view(fleet) {
  const about = [
    plural(fleet.total, "skill"),
    plural(fleet.instances, "instance"),
    fleet.routers > 0 && `traffic summed over ${plural(fleet.routers, "router")}`,
  ];
  return [
    heading("Fleet", { beside: standing(fleet), about: about.filter(Boolean).join(" · ") }),
    !fleet.registry.up && notice("warn",
      "The registry is out of reach. Calls go on by the last known table, and releases cannot be changed.",
      aside(fleet.registry.error)),
    fleet.config_error && notice("warn",
      "The config file has an error, so the last good one is still in force.", aside(fleet.config_error)),
    fleet.total === 0
      ? card("Skills", empty("No skills yet",
        ["Skills that you may call appear here as soon as a worker publishes them. Make one in the folder that ",
          "is being served, or try one in the ", link("#/sandbox", "sandbox"), "."],
        'skillway create --name greet --input "name: str" --output dict'))
      : [
        h("div.charts", {}, seriesOf(WHOLE_FLEET).map(chart)),
        card({ title: "Skills", beside: search("Find a skill") }, skills(fleet), pager(fleet.matching)),
      ],
  ];
}

/** @returns {import("../shared/live.js").Page} */
export const fleetPage = () => ({ title: "Fleet", everyMs: EVERY_MS, load: () => watchFleet(paging()), view });
