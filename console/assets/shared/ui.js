// The parts that pages are made of.

import { h } from "./dom.js";
import { ago, count, dateAndTime } from "./format.js";
import { lastAddress, place, setQuery } from "./live.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

export const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;

/** @param {Child} text @param {Tone} [tone] */
export const badge = (text, tone = "plain") => h("span.badge", { class: tone }, text);

/** @param {Child[]} text */
export const muted = (...text) => h("span.muted", {}, text);

/** A line of detail under a cell's or an item's main text. @param {Child[]} text */
export const aside = (...text) => h("div.aside", {}, text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/** @param {string} href @param {Child[]} text */
export const link = (href, ...text) => h("a", { href }, text);

/** @param {string | number} time */
export function when(time) {
  const datetime = typeof time === "string" ? time : new Date(time).toISOString();
  return h("time", { datetime, title: dateAndTime(time) }, ago(time));
}

/** @param {Child} label @param {() => unknown} onclick @param {import("./dom.js").Attributes} [more] */
export const button = (label, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, label);

/**
 * @param {Child} title
 * @param {{about?: Child, beside?: Child, actions?: Child, back?: [string, string]}} parts
 */
export function heading(title, { about, beside, actions, back }) {
  return h("header.heading", {},
    h("div", {},
      back && h("a.back", { href: lastAddress(back[0]) }, `← ${back[1]}`),
      h("div.row", {}, h("h1", {}, title), beside),
      about && h("p.muted", {}, about)),
    actions && h("div.row", {}, actions));
}

/** @param {string | {title: string, beside: Child}} top @param {Child[]} content */
export function card(top, ...content) {
  const { title, beside } = typeof top === "string" ? { title: top, beside: null } : top;
  return h("section.card", { "aria-label": title },
    h("header", {}, h("h2", {}, title), beside && h("div.row", {}, beside)),
    content);
}

/** @param {string} title @param {Child} advice @param {string} [command] */
export function empty(title, advice, command) {
  return h("div.empty", {}, h("strong", {}, title), h("p.muted", {}, advice), command && snippet(command));
}

/** @param {Tone} tone @param {Child[]} content */
export function notice(tone, ...content) {
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : null }, content);
}

/** The router's messages start in lower case. One that starts with an id stays so. @param {string} text */
export const sentence = (text) => h("p", {}, text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()));

/** @param {(Error & {advice?: string}) | null} error */
export const failure = (error) => error && notice("bad", sentence(error.message), error.advice && aside(error.advice));

let toastTimer = 0;

/** Says that something is done, to screen readers too. @param {string} text */
export function toast(text) {
  const element = /** @type {HTMLElement} */ (document.getElementById("toast"));
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 5000);
}

/** Text as it is, which scrolls by keyboard if it is long. @param {Child} text */
export const block = (text) => h("pre", { tabindex: 0 }, text);

/** @param {string} text */
export function snippet(text) {
  /** @param {Event} event */
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      // Browsers keep the clipboard from pages that come by plain HTTP from another machine.
      getSelection()?.selectAllChildren(/** @type {any} */ (target).previousSibling);
      toast("Selected. Press Ctrl+C or ⌘C to copy.");
    }
  }
  return h("div.snippet", {}, block(text), h("button.small", { type: "button", onclick: copy }, "Copy"));
}

/** @param {string} summary @param {Child[]} content */
export const folded = (summary, ...content) => h("details", {}, h("summary", {}, summary), content);

/** Leaves out the pairs that have no value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  return h("dl.facts", {}, given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {[string, Child, Child?][]} all A name, a figure and a remark. */
export function figures(all) {
  return h("dl.figures", {}, all.map(([name, value, remark]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, h("span.figure", {}, value), remark && aside(remark)))));
}

/**
 * On a narrow screen each row becomes a small card, whose first cell is its title.
 * @template Row
 * @param {Row[]} rows
 * @param {[string, (row: Row) => Child, string?][]} columns A heading, a cell and a class.
 * @param {(row: Row) => string} [keyOf]
 */
export function table(rows, columns, keyOf) {
  const cells = (/** @type {Row} */ row) =>
    columns.map(([name, cell, kind]) => h("td", { class: kind, "data-label": name }, cell(row)));
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([name, , kind]) => h("th", { class: kind, scope: "col" }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", { key: keyOf?.(row) }, cells(row)))));
}

/** @param {string} label @param {string[]} names @param {string} chosen @param {(name: string) => void} choose */
export function switcher(label, names, chosen, choose) {
  return h("div.switcher", { role: "group", "aria-label": label }, names.map((name) =>
    button(name, () => choose(name), { key: name, "aria-pressed": String(name === chosen) })));
}

let typingTimer = 0;

/**
 * A search box that keeps its words in the address.
 * @param {string} label @param {string} [member]
 * @param {string[]} [outdated] The members that new words clear, such as the offsets of the lists that it searches.
 */
export function search(label, member = "q", outdated = ["offset"]) {
  const cleared = Object.fromEntries(outdated.map((name) => [name, ""]));
  /** @param {{target: HTMLInputElement}} event */
  function oninput({ target }) {
    clearTimeout(typingTimer);
    const apply = () => target.isConnected && setQuery({ [member]: target.value, ...cleared });
    typingTimer = setTimeout(apply, TYPING_PAUSE_MS);
  }
  // Only a first value, so a slow answer cannot undo what was typed meanwhile.
  const first = { defaultValue: place().query[member] ?? "" };
  const names = { placeholder: label, "aria-label": label, "aria-keyshortcuts": "/" };
  return h("input.search", { type: "search", spellcheck: "false", oninput, ...first, ...names });
}

/** @param {string} member Where the address keeps it. */
const offset = (member) => Math.max(0, parseInt(place().query[member]) || 0);

/** What to ask of a route that gives part of a long list. */
export const paging = (member = "offset") => ({ q: place().query.q, offset: offset(member), limit: PAGE_SIZE });

/** @param {number} matching */
export function pager(matching, member = "offset") {
  const from = offset(member);
  const to = Math.min(from + PAGE_SIZE, matching);
  const step = (/** @type {string} */ label, /** @type {number} */ next, /** @type {boolean} */ isPossible) =>
    button(label, () => isPossible && setQuery({ [member]: next }), { "aria-disabled": String(!isPossible) });
  return (matching > PAGE_SIZE || from > 0) && h("nav.pager", { "aria-label": "Pages" },
    muted(from < to ? `${count(from + 1)}–${count(to)} of ${count(matching)}` : "Past the end"),
    step("Previous", Math.max(0, Math.min(from, matching) - PAGE_SIZE), from > 0),
    step("Next", to, to < matching));
}
