// One skill's release, with any shadow's findings and the changes to its contract.

import { get, path } from "../shared/api.js";
import { deploymentLink } from "../shared/builds.js";
import { h } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { place } from "../shared/live.js";
import { card, code, empty, heading, link, muted, table } from "../shared/ui.js";
import { versionChangesCard } from "./release-changes.js";
import { BACK, releaseLayout } from "./release-layout.js";

/** @param {any} shadow */
function shadowCard({ version, percent: share, compared, findings }) {
  return card({ title: `Shadow ${version}`, beside: muted(`${share}% of calls copied · ${count(compared)} compared`) },
    !findings.length ? h("p.muted", {}, "Its answers have not differed from stable's.") : table(findings, [
      ["Where", (it) => code(it.where)],
      ["Difference", (it) => it.message, "wide"],
      ["Calls", (it) => count(it.calls), "number"],
    ]));
}

/** It offers no moves, since any would move the deployment's other skills too. @param {any} release */
function deployedView({ skill, deployment }) {
  return [
    heading(skill, { back: BACK }),
    card("Its releases", empty("This skill is released with its deployment",
      ["See the builds of ", deploymentLink(deployment), "."])),
  ];
}

/** @param {any} release */
function view(release) {
  if (release.deployment) return deployedView(release);
  return releaseLayout(release, {
    about: link(path`#/fleet/${release.skill}`, "Its instances and traffic"),
    cards: [release.shadow && shadowCard(release.shadow), release.comparison && versionChangesCard(release)],
  });
}

/** @param {string} id @returns {import("../shared/live.js").Page} */
export const releasePage = (id) => ({
  title: `Releases of ${id}`,
  everyMs: 2000,
  load: () => get(path`/v1/releases/${id}`, { to: place().query.to }),
  view,
});
