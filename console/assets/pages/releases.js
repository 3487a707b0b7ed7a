// What is being released, and what was.

import { get, path } from "../shared/api.js";
import { deploymentAddress, describeCanaryShare } from "../shared/builds.js";
import { h } from "../shared/dom.js";
import { plural, words } from "../shared/format.js";
import { aside, badge, card, empty, heading, muted, pager, paging, search, table, when } from "../shared/ui.js";

/** Where the address keeps the place in the list of deployments, which is paged apart from that of skills. */
const DEPLOYMENTS_OFFSET = "deployments_offset";

/** @param {any} release */
export function stateBadge({ state, held, canary, auto }) {
  if (canary) return badge(auto ? "rolling out by itself" : "rolling out", "info");
  if (held) return badge("waiting for consumers", "warn");
  if (state === "none") return badge("no rollout");
  return badge(words(state), state === "promoted" ? "good" : "bad");
}

/** @param {any} release */
function stableCell({ stable, stand_in, shares }) {
  return [
    stable,
    stand_in && aside(`${stand_in} stands in`),
    shares.unserved > 0 && h("div", {}, badge(`no instance for ${shares.unserved}% of calls`, "bad")),
  ];
}

/** @param {any} release */
function candidate(release) {
  const { canary, held, under_review: reviews, builds = [] } = release;
  const unreleased = builds.filter((/** @type {any} */ it) => it.role === "idle" && it.instances > 0);
  const waiting = (/** @type {any} */ it) => it.waiting_for_you
    ? h("div", {}, badge(`${it.version} needs your answer`, "warn"))
    : it.waiting > 0 && aside(it.version !== held && `${it.version} `, `waits for ${plural(it.waiting, "consumer")}`);
  return [
    canary ? [canary, " ", muted(`at ${describeCanaryShare(release)}`)] : held,
    reviews.map(waiting),
    unreleased.map((/** @type {any} */ it) => aside(`${it.build} runs, and is not released`)),
  ];
}

/** @type {Parameters<typeof table<any>>[1]} Those that follow the name, in both lists. */
const COLUMNS = [
  ["State", stateBadge],
  ["Stable", stableCell, "labels"],
  ["Next", candidate, "labels"],
  ["Last change", ({ last_event: it }) =>
    it && [`${words(it.action)} ${it.version}`, aside(`by ${it.by}, `, when(it.time))], "double labels"],
];

/** @param {{deployments: any[], matching: number}} list */
function deploymentsCard({ deployments, matching }) {
  const name = (/** @type {any} */ it) => h("a.name", { href: deploymentAddress(it.deployment) }, it.deployment);
  return card("Deployments",
    table(deployments, [["Deployment", name], ...COLUMNS], (it) => it.deployment),
    pager(matching, DEPLOYMENTS_OFFSET));
}

/** @param {{releases: any[], matching: number}} list */
function skillsCard({ releases, matching }) {
  const name = (/** @type {any} */ it) => h("a.name", { href: path`#/releases/${it.skill}` }, it.skill);
  return card("Skills", table(releases, [["Skill", name], ...COLUMNS], (it) => it.skill), pager(matching));
}

function emptyCard() {
  return card("Deployments and skills", paging().q
    ? empty("No release matches", "Only deployments, and other skills with several versions or a history, are here.")
    : empty("Nothing is being released",
      "A deployment appears here with its first build, and any other skill with its second version. " +
      "Starting that version moves no traffic; a rollout does:",
      "skillway rollout start SKILL --to VERSION --auto"));
}

/** @param {any[]} lists */
function view([deployments, skills]) {
  const actions = search("Find a release", "q", ["offset", DEPLOYMENTS_OFFSET]);
  return [
    heading("Releases", { about: "Running rollouts come first.", actions }),
    deployments.matching > 0 && deploymentsCard(deployments),
    skills.matching > 0 && skillsCard(skills),
    deployments.matching + skills.matching === 0 && emptyCard(),
  ];
}

const load = () => Promise.all([get("/v1/deployments", paging(DEPLOYMENTS_OFFSET)), get("/v1/releases", paging())]);

/** @returns {import("../shared/live.js").Page} */
export const releasesPage = () => ({ title: "Releases", everyMs: 3000, load, view });
