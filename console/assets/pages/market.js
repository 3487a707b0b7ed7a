// The marketplace's search and its authors, and what its pages share.

import { get, kept, me, path, post } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { count, percent, plural } from "../shared/format.js";
import { field } from "../shared/forms.js";
import { aside, badge, card, empty, heading, link, muted, pager, paging, search, table } from "../shared/ui.js";

const ABOUT_FIGURES = "figures come from real calls, and those of other routers may be 5 minutes late";

/** @type {[string, string]} */
export const BACK = ["#/market", "Marketplace"];

const ownName = kept("name");
const oneDecimal = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });

/** @param {number} average */
export const outOfFive = (average) => `${oneDecimal.format(average)} of 5`;

/** A router with no callers cannot tell who is acting, so it is told. */
export function nameField() {
  const oninput = (/** @type {any} */ event) => ownName.set(event.target.value);
  const attributes = { name: "as", required: true, maxlength: 128, defaultValue: ownName.get(), oninput };
  return me().anonymous && field("Your name", attributes, "This router has no callers, so it takes your word for it.");
}

/** The name that this person's actions go under, as far as it is known. */
export const signature = () => (me().anonymous ? ownName.get() : me().name);

/** Whether this person has the skill listed, or has submitted it. An open router cannot tell. @param {any} skill */
export const isOwn = ({ listing, submission }) => !me().anonymous && (listing ?? submission)?.author === me().name;

/** @param {any} skill @param {string} action @param {object} body */
export const act = ({ id }, action, body) => post(path`/v1/market/skills/${id}/${action}`, body);

/** @param {any} skill */
export function standing({ listed, reviewed, in_review, served }) {
  return [
    listed && badge("listed", reviewed ? "good" : "plain"),
    listed && !reviewed && badge("this version is not reviewed", "warn"),
    in_review && badge("in review", "info"),
    !served && badge("not served"),
  ];
}

/** @param {any} skill */
function tile(skill) {
  const { id, name, description, version, author, teams, rating, rating_count, failure_rate, calls } = skill;
  return h("li.card.tile", { key: id },
    h("div.row", {}, h("a.name", { href: path`#/market/skills/${id}` }, name), standing(skill)),
    aside([name !== id && id, version, author && `by ${author}`].filter(Boolean).join(" · ")),
    h("p.clamped", {}, description || muted("It has no description.")),
    h("footer", {},
      h("span", {}, plural(teams, "team")),
      h("span", {}, rating == null
        ? "not rated"
        : [h("span.star", {}, "★ "), `${outOfFive(rating)} (${plural(rating_count, "rating")})`]),
      h("span", {}, failure_rate == null
        ? "no calls yet"
        : `${percent(failure_rate)} of ${plural(calls, "call")} failed`)));
}

/** @param {{skills: any[], matching: number}} data */
function shelves({ skills, matching }) {
  const actions = [
    search("Search by name or by job"),
    h("a.button", { href: "#/market/authors" }, "Authors"),
    h("a.button.primary", { href: "#/market/submit" }, "Submit a skill"),
  ];
  const none = paging().q
    ? empty("No skill matches", "Try other words for the job that you want done.")
    : empty("The marketplace is empty", "Every skill that you may call appears here, and so does each submission.");
  return [
    heading("Marketplace", { about: `${plural(matching, "skill")} · ${ABOUT_FIGURES}`, actions }),
    skills.length ? h("ul.tiles", { "aria-label": "Skills" }, skills.map(tile)) : h("div.card", {}, none),
    pager(matching),
  ];
}

/** @param {{authors: any[]}} data */
function ranking({ authors }) {
  const skillOf = (/** @type {any} */ it) =>
    h("div", {}, link(path`#/market/skills/${it.id}`, it.id), " ", muted(plural(it.teams, "team")));
  const about = "An author earns 10, 50 and 100 points when the 10th, 50th and 100th team calls a listed skill. " +
    "A contract guardian earns 20 for reporting a breaking drift that is then fixed.";
  return [
    heading("Authors", { back: BACK, about }),
    card("Points", !authors.length
      ? empty("No authors yet", [link("#/market/submit", "Submit a skill"), ", and have someone else review it."])
      : table(authors, [
        ["Author", (it) => h("span.name", {}, it.name)],
        ["Points", (it) => h("strong", {}, count(it.points)), "number"],
        ["Credits", ({ guardian_credits: n }) => n > 0 && badge(`contract guardian × ${n}`, "info"), "double"],
        ["Listed skills", (it) => it.skills.map(skillOf), "wide"],
      ], (it) => it.name)),
  ];
}

/** @returns {import("../shared/live.js").Page} */
export const marketPage = () =>
  ({ title: "Marketplace", load: () => get("/v1/market/skills", paging()), view: shelves });

/** @returns {import("../shared/live.js").Page} */
export const authorsPage = () =>
  ({ title: "Authors", everyMs: 5000, load: () => get("/v1/market/authors"), view: ranking });
