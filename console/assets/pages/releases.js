// What is being released, and what was.

import { get, path } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { plural, words } from "../shared/format.js";
import { aside, badge, card, empty, heading, muted, pager, paging, search, table, when } from "../shared/ui.js";

/** @param {any} release */
export function stateBadge({ state, held, canary, auto }) {
  if (canary) return badge(auto ? "rolling out by itself" : "rolling out", "info");
  if (held) return badge("waiting for consumers", "warn");
  if (state === "none") return badge("no rollout");
  return badge(words(state), state === "promoted" ? "good" : "bad");
}

/** @param {any} release */
function candidate({ canary, percent, held, under_review: reviews }) {
  const waiting = (/** @type {any} */ it) => it.waiting_for_you
    ? h("div", {}, badge(`${it.version} needs your answer`, "warn"))
    : it.waiting > 0 && aside(it.version !== held && `${it.version} `, `waits for ${plural(it.waiting, "consumer")}`);
  return [canary ? [canary, " ", muted(`at ${percent}%`)] : held, reviews.map(waiting)];
}

/** @param {{releases: any[], matching: number}} data */
function view({ releases, matching }) {
  const none = paging().q
    ? empty("No release matches", "Only skills with several versions, or with a history, are here.")
    : empty("Nothing is being released",
      "A skill appears here once it has a second version. Starting that version moves no traffic; a rollout does:",
      "skillway rollout start SKILL --to VERSION --auto");
  return [
    heading("Releases", { about: "Running rollouts first, then the latest changes." }),
    card({ title: "Skills", beside: search("Find a release") }, !releases.length ? none : table(releases, [
      ["Skill", (it) => h("a.name", { href: path`#/releases/${it.skill}` }, it.skill)],
      ["State", stateBadge],
      ["Stable", (it) => it.stable],
      ["Next", candidate],
      ["Last change", ({ last_event: it }) =>
        it && [`${words(it.action)} ${it.version}`, aside(`by ${it.by}, `, when(it.time))], "double"],
    ], (it) => it.skill), pager(matching)),
  ];
}

/** @returns {import("../shared/live.js").Page} */
export const releasesPage = () =>
  ({ title: "Releases", everyMs: 3000, load: () => get("/v1/releases", paging()), view });
