// A skill's page in the marketplace: its contract, how to call it, its ratings and drift reports.

import { get, me, path } from "../shared/api.js";
import { contractView } from "../shared/contract.js";
import { h } from "../shared/dom.js";
import { NONE, count, percent, plural } from "../shared/format.js";
import { Task, ask, field, form } from "../shared/forms.js";
import { live, refresh } from "../shared/live.js";
import {
  aside, badge, button, card, failure, figures, heading, link, muted, snippet, switcher, toast, when,
} from "../shared/ui.js";
import { submissionCard, withdrawButton } from "./listing-review.js";
import { BACK, act, isOwn, nameField, outOfFive, signature, standing } from "./market.js";

const MAX_RATINGS_SHOWN = 20;

/** With `--admin-listen`, calls go to another port than the one that serves this page. */
function routerUrl() {
  const url = new URL(location.origin);
  url.port = String(me().call_port ?? url.port);
  return (me().public_url ?? url.origin).replace(/\/$/, "");
}

/** The same call in several forms. None holds the key itself. @param {any} skill @returns {Record<string, string>} */
function callsTo({ id, sample_arguments: sample }) {
  const quoted = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;
  const [url, json, hasKey] = [routerUrl(), JSON.stringify(sample ?? {}), !me().anonymous];
  const header = hasKey ? '  -H "Authorization: Bearer $SKILLWAY_TOKEN" \\\n' : "";
  const python = json.replace(/"(?:[^"\\]|\\.)*"|true|false|null/g,
    (token) => ({ true: "True", false: "False", null: "None" })[token] ?? token);
  return {
    CLI: `skillway call ${quoted(id)} \\\n  ${quoted(json)} \\\n  --router ${url}`,
    curl: `curl ${quoted(url + path`/v1/skills/${id}/call`)} \\\n${header}  -d ${quoted(json)}`,
    Python: `from skillway import Client\n\nwith Client("${url}") as client:\n` +
      `    print(client.call(${JSON.stringify(id)}, ${python}).result)`,
  };
}

/** @param {any} skill @param {Task} task */
function ratingsCard(skill, task) {
  const all = Object.entries(skill.ratings).sort(([, a], [, b]) => Date.parse(b.time) - Date.parse(a.time));
  const rate = (/** @type {Record<string, string>} */ values) => task.run(async () => {
    await act(skill, "rate", { ...values, stars: Number(values.stars) });
    toast("Your rating is saved.");
    await refresh();
  });
  const star = (/** @type {number} */ value) => h("label", {},
    h("input", { type: "radio", name: "stars", value, required: true, "aria-label": plural(value, "star") }),
    h("span", { "aria-hidden": "true" }, "★"));
  const item = (/** @type {[string, any]} */ [by, { stars, comment, time }]) => h("li", { key: by },
    h("div", {},
      h("span.star", { role: "img", "aria-label": `${stars} of 5` }, "★".repeat(stars).padEnd(5, "☆")),
      " ", muted(`${by}, `, when(time))),
    comment && h("p", {}, comment));
  return card("Ratings",
    isOwn(skill)
      ? h("p.muted", {}, "Authors do not rate their own skills.")
      : form(rate,
        h("fieldset.stars", {}, h("legend", {}, "Your rating"), [1, 2, 3, 4, 5].map(star)),
        field("Comment", { name: "note", maxlength: 500 }),
        nameField(),
        failure(task.error),
        h("div.row", {}, task.submit("Rate", ""),
          Object.hasOwn(skill.ratings, signature()) && aside("It replaces your last."))),
    all.length > 0 && h("ul.items.ruled", {}, all.slice(0, MAX_RATINGS_SHOWN).map(item)),
    all.length > MAX_RATINGS_SHOWN && aside(`and ${count(all.length - MAX_RATINGS_SHOWN)} older ones`));
}

/** @param {any} skill */
function driftCard(skill) {
  const report = () => ask({
    title: `Report a drift in ${skill.id}`,
    about: "Once the author or an admin confirms that it was real and is fixed, you earn a contract guardian credit.",
    fields: [
      nameField(),
      field("Version", { name: "version", value: skill.version, required: true }),
      field("What broke", { name: "note", rows: 3, maxlength: 500, required: true }),
    ],
    verb: "Report",
    act: (values) => act(skill, "report-drift", values).then(() => "The drift is reported."),
  });
  const confirm = (/** @type {any} */ { by, version }, /** @type {number} */ index) => ask({
    title: `Is the drift in ${version} fixed?`,
    about: `${by} will earn a contract guardian credit. Version ${version} must no longer take calls.`,
    fields: nameField(),
    verb: "Confirm",
    act: (values) => act(skill, "confirm-fix", { ...values, report: index }).then(() => `${by} has the credit.`),
  });
  const mayConfirm = me().admin || skill.author === me().name;
  const item = (/** @type {any} */ it, /** @type {number} */ index) => h("li", {},
    h("div", {}, badge(it.fixed_by ? "fixed" : "open", it.fixed_by ? "good" : "warn"), ` ${it.version} `,
      muted(`${it.by}, `, when(it.time))),
    h("p", {}, it.note),
    !it.fixed_by && mayConfirm &&
      h("div", {}, button("Confirm the fix", () => confirm(it, index), { class: "small" })));
  const mayReport = skill.served && !isOwn(skill);
  return card({ title: "Drift reports", beside: mayReport && button("Report a drift", report, { class: "small" }) },
    skill.drift_reports.length
      ? h("ul.items", {}, skill.drift_reports.map(item))
      : h("p.muted", {}, "Nobody has reported a version that breaks its contract."));
}

/** @param {any} skill */
function record({ teams, next_milestone: next, listed, rating, rating_count, failure_rate, calls }) {
  return h("section.card", { "aria-label": "Its record" }, figures([
    ["Teams using it", count(teams), listed && next && `its author earns points at ${plural(next, "team")}`],
    rating == null
      ? ["Average rating", NONE, "not rated yet"]
      : ["Average rating", outOfFive(rating), `from ${plural(rating_count, "rating")}`],
    ["Failure rate", percent(failure_rate), `of ${plural(calls, "call")}`],
  ]));
}

/** A review vouches only for the contract that the reviewer read. @param {any} skill */
function reviewCredit({ listing, reviewed, version }) {
  if (reviewed) return `reviewed by ${listing.review.by}`;
  const subject = listing.version === version ? "another contract of this version" : `version ${listing.version}`;
  return `${listing.review.by} reviewed only ${subject}`;
}

/** @param {string} name @returns {import("../shared/live.js").Page} */
export function listingPage(name) {
  const rating = new Task();
  let language = "CLI";

  /** @param {any} skill */
  function callCard(skill) {
    const calls = callsTo(skill);
    const choose = (/** @type {string} */ chosen) => {
      language = chosen;
      live.redraw();
    };
    return card({ title: "Call it", beside: switcher("Language", Object.keys(calls), language, choose) },
      snippet(calls[language]),
      aside("The arguments are made up to fit the schema. ", !me().anonymous && "Put your key in SKILLWAY_TOKEN."));
  }

  /** @param {any} skill */
  function view(skill) {
    const { id, version, author, listing, served } = skill;
    const credits = [
      skill.name === id ? `Version ${version}` : `${id} ${version}`,
      author && ` · by ${author}`,
      listing?.review && ` · ${reviewCredit(skill)}`,
      served && [" · ", link(path`#/fleet/${id}`, "its instances and traffic")],
    ];
    // The router withdraws a submission before the listing behind it.
    const actions = listing && !skill.submission && withdrawButton(skill);
    return [
      heading(skill.name, { back: BACK, beside: standing(skill), about: credits, actions }),
      listing && h("p.lead", {}, listing.description),
      skill.submission && submissionCard(skill),
      record(skill),
      h("div.split", {},
        h("div.stack", {}, served && callCard(skill), card("Contract", contractView(skill.contract))),
        h("div.stack", {}, ratingsCard(skill, rating), driftCard(skill))),
    ];
  }
  return { title: name, everyMs: 5000, load: () => get(path`/v1/market/skills/${name}`), view };
}
