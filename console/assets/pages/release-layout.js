// What the page of a skill's release and that of a deployment have in common.

import { h } from "../shared/dom.js";
import { words } from "../shared/format.js";
import { aside, card, heading, muted, notice, when } from "../shared/ui.js";
import { canaryCard } from "./release-canary.js";
import { gracesCard, reviewCards } from "./release-consumers.js";
import { moves } from "./release-moves.js";
import { nameOf } from "./release-subject.js";
import { stateBadge } from "./releases.js";

/** @typedef {import("../shared/dom.js").Child} Child */

/** @type {[string, string]} */
export const BACK = ["#/releases", "Releases"];

/** @param {any} event */
function eventItem({ action, version, by, time, detail }) {
  return h("li", {},
    h("div", {}, h("strong", {}, `${words(action)} ${version}`), " ", muted(`by ${by}, `, when(time))),
    detail && aside(detail));
}

/** @param {any} release */
function historyCard({ history, is_history_whole }) {
  return card("History",
    history.length > 0 && h("ol.items", {}, history.map(eventItem)),
    is_history_whole
      ? history.length === 0 && h("p.muted", {}, "Nothing has been done yet.")
      : h("p.muted", {}, "The full history cannot be read until the registry is back."));
}

function registryNotice() {
  return notice("warn",
    h("strong", {}, "The registry is slow or out of reach"),
    h("p", {}, "This is the release as the router last knew it. A change may fail until the registry is back."));
}

/** @param {any} release @param {{about: Child, cards: Child}} own What only this kind of release has. */
export function releaseLayout(release, { about, cards }) {
  return [
    heading(nameOf(release), { back: BACK, beside: stateBadge(release), about, actions: moves(release) }),
    !release.is_history_whole && registryNotice(),
    h("div.split", {},
      h("div.stack", {}, canaryCard(release), reviewCards(release), cards),
      h("div.stack", {}, gracesCard(release), historyCard(release))),
  ];
}
