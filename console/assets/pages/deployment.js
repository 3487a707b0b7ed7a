// One deployment's release, with its builds and what they change in each skill.

import { get, path } from "../shared/api.js";
import { roleBadge } from "../shared/builds.js";
import { h } from "../shared/dom.js";
import { count, plural } from "../shared/format.js";
import { place } from "../shared/live.js";
import { aside, badge, card, muted, table, when } from "../shared/ui.js";
import { buildChangesCard } from "./release-changes.js";
import { releaseLayout } from "./release-layout.js";

/** @param {any} build */
function nameAndProblems({ build, problems }) {
  return [
    h("span.name", {}, build),
    problems.length > 0 && [" ", badge(plural(problems.length, "problem"), "bad")],
    problems.map((/** @type {string} */ problem) => aside(problem)),
  ];
}

/** @param {any} release */
function buildsCard(release) {
  return card("Builds", table(release.builds ?? [], [
    ["Build", nameAndProblems, "wide"],
    ["Role", (it) => roleBadge(it.role, release), "nowrap"],
    ["Instances", (it) => count(it.instances), "number"],
    ["Skills", (it) => count(it.skills), "number"],
    ["Published", (it) => (it.published ? when(it.published) : muted("never")), "nowrap"],
  ], (it) => it.build));
}

/** @param {any} release */
function view(release) {
  return releaseLayout(release, {
    about: "A deployment. Each move applies to all of its skills at once.",
    cards: [buildsCard(release), release.comparison && buildChangesCard(release)],
  });
}

/** @param {string} name @returns {import("../shared/live.js").Page} */
export const deploymentPage = (name) => ({
  title: `Deployment ${name}`,
  everyMs: 2000,
  load: () => get(path`/v1/deployments/${name}`, { to: place().query.to }),
  view,
});
