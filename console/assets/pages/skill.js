// One skill's traffic, versions, instances and breakers.

import { get, me, path } from "../shared/api.js";
import { deploymentAddress, roleBadge, roleOf, versionAndBuild } from "../shared/builds.js";
import { chart } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { age, ms, words } from "../shared/format.js";
import { EVERY_MS, recentCalls, seriesOf, watchFleet } from "../shared/traffic.js";
import { aside, badge, card, code, heading, muted, notice, table } from "../shared/ui.js";
import { healthBadge, skillBadges } from "./fleet.js";
import { departuresCard } from "./fleet-departures.js";
import { isBreaker, problemList, routerNames } from "./fleet-problems.js";
import { coverageBadge } from "./fleet-routers.js";
import { disabledNotice, offSwitchButton } from "./off-switch.js";

/** @param {any} instance @param {any} contract */
function remarks(instance, contract) {
  const { reason, capabilities, slower_than_promised, registered, last_fault, last_fault_age_ms } = instance;
  const lost = (contract.capabilities ?? []).filter((/** @type {string} */ it) => capabilities?.includes(it) === false);
  return [
    reason,
    lost.length > 0 && aside(`Without ${lost.join(", ")}`),
    slower_than_promised && aside("Slower than promised"),
    !registered && aside("Its lease has lapsed"),
    last_fault && aside(`Last fault on this router, ${age(last_fault_age_ms)} ago: ${last_fault}`),
  ];
}

/**
 * Each router has a breaker of its own for an instance, and moves it only when it makes calls.
 * @param {any} instance @param {any} entry Its version. @param {any} row The skill's row of the fleet.
 */
function breakers({ address, breaker }, { version, build }, row) {
  const isItsBreaker = (/** @type {any} */ it) =>
    isBreaker(it) && it.instance === address && it.version === version && (it.build ?? "") === (build ?? "");
  const open = (row?.problems ?? []).filter(isItsBreaker);
  /** @type {string[]} */
  const routers = open.flatMap((/** @type {any} */ it) => it.routers ?? []);
  if (open.length) return [badge("open", "bad"), routers.length > 0 && aside(`on ${routerNames(routers)}`)];
  if (breaker === "closed") return muted("closed");
  if (row?.state !== "healthy") return [badge(words(breaker), "bad"), aside("on this router")];
  return [muted(`${words(breaker)} here`), aside("It has answered another router since.")];
}

/** @param {any} entry @param {any} rollout @param {any} row */
function versionCard(entry, rollout, row) {
  const { state, contract, instances } = entry;
  const title = `Version ${versionAndBuild(entry)}`;
  const beside = [
    roleBadge(roleOf(entry, rollout), rollout),
    state.state !== "active" && badge([state.state, state.until && ` until ${state.until}`], "warn"),
  ];
  const none = contract.flow ? "A flow runs in the router, and needs no instance." : "No instance serves it.";
  return card({ title, beside }, !instances.length ? h("p.muted", {}, none) : table(instances, [
    ["Instance", (it) => code(it.address), "address"],
    ["Its own report", (it) => healthBadge(it.status), "trend"],
    ["Breaker", (it) => breakers(it, entry, row), "trend"],
    ["In flight", (it) => it.in_flight, "number"],
    ["Latency", (it) => ms(it.latency_ms), "number"],
    ["Why", (it) => remarks(it, contract), "wide"],
  ], (it) => it.address));
}

/** @param {{skill: any, row: any, fleet: any}} data */
function view({ skill: { id, stable, rollout, versions }, row, fleet }) {
  const numbered = versions.filter((/** @type {any} */ it) => it.version === stable);
  // Several builds may have that number, and none of them is stable if only a stand-in has the skill.
  const serving = numbered.find((/** @type {any} */ it) => roleOf(it, rollout) === "stable") ?? numbered[0];
  const contract = serving?.contract;
  const actions = [
    me().call_log && h("a.button", { href: path`#/calls?skill=${id}` }, "Its calls"),
    rollout.deployment
      ? h("a.button", { href: deploymentAddress(rollout.deployment) }, `Its deployment, ${rollout.deployment}`)
      : h("a.button", { href: path`#/releases/${id}` }, "Its releases"),
    h("a.button", { href: path`#/market/skills/${id}` }, "Its contract"),
    row && offSwitchButton(row),
  ];
  const beside = [row && skillBadges(row), coverageBadge(fleet)];
  return [
    heading(id, { back: ["#/fleet", "Fleet"], beside, about: contract?.description, actions }),
    row?.disabled && disabledNotice(row.disabled),
    row?.problems.length > 0 && notice(row.state === "down" ? "bad" : "warn", problemList(row.problems, fleet)),
    h("div.charts", {}, seriesOf(id, contract?.qos).map(chart)),
    row && fleet.routers > 0 && h("p.recent", {}, recentCalls(row.traffic)),
    versions.toReversed().map((/** @type {any} */ version) => versionCard(version, rollout, row)),
    departuresCard(fleet.departures),
    aside("Health, breakers and traffic are from all routers. An instance's other figures are this router's."),
  ];
}

/** @param {string} name An id or an alias. @returns {import("../shared/live.js").Page} */
export function skillPage(name) {
  async function load() {
    const skill = await get(path`/v1/skills/${name}`);
    const fleet = await watchFleet({ q: skill.id, id: skill.id });
    return { skill, fleet, row: fleet.skills.find((/** @type {any} */ it) => it.id === skill.id) };
  }
  return { title: name, everyMs: EVERY_MS, load, view };
}
