// What the page of a skill's release and that of a deployment have in common.

import { h } from "../shared/dom.js";
import { words } from "../shared/format.js";
import { aside, card, heading, muted, when } from "../shared/ui.js";
import { canaryCard } from "./release-canary.js";
import { gracesCard, reviewCards } from "./release-consumers.js";
import { moves } from "./release-moves.js";
import { nameOf } from "./release-subject.js";
import { stateBadge } from "./releases.js";

/** @typedef {import("../shared/dom.js").Child} Child */

/** @type {[string, string]} */
export const BACK = ["#/releases", "Releases"];

/** @param {any[]} events */
function historyCard(events) {
  return card("History", !events.length ? h("p.muted", {}, "Nothing has been done yet.") : h("ol.items", {},
    events.map((it) => h("li", {},
      h("div", {}, h("strong", {}, `${words(it.action)} ${it.version}`), " ", muted(`by ${it.by}, `, when(it.time))),
      it.detail && aside(it.detail)))));
}

/** @param {any} release @param {{about: Child, cards: Child}} own What only this kind of release has. */
export function releaseLayout(release, { about, cards }) {
  return [
    heading(nameOf(release), { back: BACK, beside: stateBadge(release), about, actions: moves(release) }),
    h("div.split", {},
      h("div.stack", {}, canaryCard(release), reviewCards(release), cards),
      h("div.stack", {}, gracesCard(release), historyCard(release.history))),
  ];
}
