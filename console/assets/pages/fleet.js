// Every skill's health and traffic, trouble first.

import { me, path } from "../shared/api.js";
import { deploymentLink, roleBadge, roleOf, versionAndBuild } from "../shared/builds.js";
import { chart, sparkline } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { NONE, count, plural } from "../shared/format.js";
import { EVERY_MS, WHOLE_FLEET, recentCalls, seriesOf, watchFleet } from "../shared/traffic.js";
import { aside, badge, card, empty, heading, link, muted, notice, pager, paging, search, table } from "../shared/ui.js";
import { departuresCard } from "./fleet-departures.js";
import { mainReasons } from "./fleet-problems.js";
import { coverageBadge, isWhole, routersCard } from "./fleet-routers.js";
import { disabledRemark, offSwitchButton } from "./off-switch.js";

/** @type {Record<string, import("../shared/ui.js").Tone>} */
const TONES = { down: "bad", unavailable: "bad", disabled: "warn", degraded: "warn", warning: "warn", healthy: "good" };
const MAX_VERSIONS = 4;

/** @param {string} state Of a skill or an instance. */
export const healthBadge = (state) => badge(state, TONES[state]);

/** A disabled skill is not called healthy, since it takes no calls. @param {any} skill A row of the fleet. */
export function skillBadges({ state, disabled }) {
  if (!disabled) return healthBadge(state);
  return [healthBadge("disabled"), state !== "healthy" && [" ", healthBadge(state)]];
}

/** @param {any} skill @param {any} fleet */
function nameAndReasons({ id, published, problems, disabled, rollout, traffic }, fleet) {
  return [
    published ? h("a.name", { href: path`#/fleet/${id}` }, id) : h("span.name", {}, id),
    rollout?.deployment && muted(" in ", deploymentLink(rollout.deployment)),
    disabled && disabledRemark(disabled),
    mainReasons(problems, fleet),
    traffic.recent.calls > 0 && h("div.aside.recent", {}, recentCalls(traffic)),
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

/** Places in a skill's series. */
const [CALLS, ERRORS, LATENCY] = [0, 1, 2];

/** @param {number} index @param {any} fleet */
const trend = (index, fleet) => (/** @type {any} */ { id, qos, traffic }) => {
  if (traffic.recent.calls > 0) return sparkline(seriesOf(id, qos)[index]);
  // A router that has not reported may be calling it.
  return index === CALLS && muted(isWhole(fleet) ? "idle" : NONE);
};

/** @param {any} fleet */
function standing(fleet) {
  const unwell = ["disabled", "down", "degraded", "warning"].filter((state) => fleet[state] > 0);
  if (!unwell.length) return fleet.total > 0 && isWhole(fleet) && badge("all healthy", "good");
  const label = (/** @type {string} */ state) =>
    state === "warning" ? plural(fleet.warning, state) : `${count(fleet[state])} ${state}`;
  return unwell.map((state) => badge(label(state), TONES[state]));
}

/** @param {any} fleet */
function skills(fleet) {
  if (!fleet.skills.length) return empty("No skill matches", "The search looks for each word in a skill's id.");
  /** @type {Parameters<typeof table<any>>[1]} */
  const columns = [
    ["Skill", (skill) => nameAndReasons(skill, fleet), "wide"],
    ["Health", skillBadges, "trend"],
    ["Versions × instances", versionsOf, "double"],
    ["Calls", trend(CALLS, fleet), "trend"],
    ["Errors", trend(ERRORS, fleet), "trend"],
    ["p95", trend(LATENCY, fleet), "trend"],
  ];
  if (me().admin) columns.push(["Off switch", (skill) => offSwitchButton(skill, "small"), "action"]);
  return table(fleet.skills, columns, (skill) => skill.id);
}

/** @param {any} fleet */
function view(fleet) {
  const about = [
    plural(fleet.total, "skill"),
    plural(fleet.instances, "instance"),
    fleet.routers > 0 && `health and traffic from ${plural(fleet.routers, "router")}`,
    fleet.departures.length > 0 && `${plural(fleet.departures.length, "worker")} left in the last hour`,
  ];
  return [
    heading("Fleet", { beside: [standing(fleet), coverageBadge(fleet)], about: about.filter(Boolean).join(" · ") }),
    fleet.registry.disk_error && notice("bad",
      h("strong", {}, "The state cannot be saved."),
      "Calls with a key, and all changes, are refused until it can.",
      aside(fleet.registry.disk_error)),
    !fleet.registry.up && notice("warn",
      "The registry is out of reach. Calls go on by the last known table, and releases cannot be changed. ",
      "Health and traffic leave out any other routers.",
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
        fleet.routers > 0 && h("p.recent", {}, recentCalls(fleet.traffic)),
        card({ title: "Skills", beside: search("Find a skill") }, skills(fleet), pager(fleet.matching)),
      ],
    departuresCard(fleet.departures),
    routersCard(fleet),
  ];
}

/** @returns {import("../shared/live.js").Page} */
export const fleetPage = () => ({ title: "Fleet", everyMs: EVERY_MS, load: () => watchFleet(paging()), view });
