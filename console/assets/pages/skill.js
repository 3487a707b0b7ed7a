// One skill's traffic, versions, instances and breakers.

import { get, me, path } from "../shared/api.js";
import { deploymentAddress, roleBadge, roleOf, versionAndBuild } from "../shared/builds.js";
import { chart } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { ms, words } from "../shared/format.js";
import { EVERY_MS, seriesOf, watchFleet } from "../shared/traffic.js";
import { aside, badge, card, code, heading, muted, notice, table } from "../shared/ui.js";
import { healthBadge, skillBadges } from "./fleet.js";
import { disabledNotice, offSwitchButton } from "./off-switch.js";

/** @param {any} instance @param {any} contract */
function remarks({ reason, capabilities, slower_than_promised, registered, last_fault }, contract) {
  const lost = (contract.capabilities ?? []).filter((/** @type {string} */ it) => capabilities?.includes(it) === false);
  return [
    reason,
    lost.length > 0 && aside(`Without ${lost.join(", ")}`),
    slower_than_promised && aside("Slower than promised"),
    !registered && aside("Its lease has lapsed"),
    last_fault && aside(`Last fault: ${last_fault}`),
  ];
}

/** @param {any} entry @param {any} rollout */
function versionCard(entry, rollout) {
  const { state, contract, instances } = entry;
  const title = `Version ${versionAndBuild(entry)}`;
  const beside = [
    roleBadge(roleOf(entry, rollout), rollout),
    state.state !== "active" && badge([state.state, state.until && ` until ${state.until}`], "warn"),
  ];
  const none = contract.flow ? "A flow runs in the router, and needs no instance." : "No instance serves it.";
  return card({ title, beside }, !instances.length ? h("p.muted", {}, none) : table(instances, [
    ["Instance", (it) => code(it.address), "address"],
    ["Health", (it) => healthBadge(it.status), "trend"],
    ["Breaker", (it) => (it.breaker === "closed" ? muted("closed") : badge(words(it.breaker), "bad")), "trend"],
    ["In flight", (it) => it.in_flight, "number"],
    ["Latency", (it) => ms(it.latency_ms), "number"],
    ["Why", (it) => remarks(it, contract), "wide"],
  ], (it) => it.address));
}

/** @param {{skill: any, row: any}} data */
function view({ skill: { id, stable, rollout, versions }, row }) {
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
  const problem = (/** @type {any} */ it) =>
    h("li", {}, it.reason, " ", muted(`(${[versionAndBuild(it), it.instance].filter(Boolean).join(" at ")})`));
  const beside = row && skillBadges(row);
  return [
    heading(id, { back: ["#/fleet", "Fleet"], beside, about: contract?.description, actions }),
    row?.disabled && disabledNotice(row.disabled),
    row?.problems.length > 0 &&
      notice(row.state === "down" ? "bad" : "warn", h("ul.lines", {}, row.problems.map(problem))),
    h("div.charts", {}, seriesOf(id, contract?.qos).map(chart)),
    versions.toReversed().map((/** @type {any} */ version) => versionCard(version, rollout)),
    aside("Traffic is summed over all routers. Health, breakers and latency are as this router sees them."),
  ];
}

/** @param {string} name An id or an alias. @returns {import("../shared/live.js").Page} */
export function skillPage(name) {
  async function load() {
    const skill = await get(path`/v1/skills/${name}`);
    const fleet = await watchFleet({ q: skill.id, id: skill.id });
    return { skill, row: fleet.skills.find((/** @type {any} */ it) => it.id === skill.id) };
  }
  return { title: name, everyMs: EVERY_MS, load, view };
}
