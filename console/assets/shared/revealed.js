// Shows other people's text so that it cannot look like something that it is not.

import { h } from "./dom.js";
import { pretty } from "./format.js";

const UNSEEN_CHARACTERS = [
  // Controls, marks of direction, unassigned code points, and every space but the usual ones.
  String.raw`(?![ \t\r\n])[\p{C}\p{Z}]`,
  // Fillers and variation selectors, and two symbols that are drawn as a blank.
  String.raw`[\p{Default_Ignorable_Code_Point}\u2800\ufffc]`,
  // A pile of accents draws over the lines around it.
  String.raw`(?<=\p{M}{3})\p{M}`,
];
const UNSEEN_RUN = new RegExp(`((?:${UNSEEN_CHARACTERS.join("|")})+)`, "u");
const JSON_STRING = /("(?:[^"\\]|\\.)*")/;
const PRINTABLE_ASCII = /^[ -~]*$/;

/** As JSON would escape it. @param {string} text */
function escaped(text) {
  const units = text.split("").map((unit) => unit.charCodeAt(0).toString(16).padStart(4, "0"));
  return units.map((digits) => `\\u${digits}`).join("");
}

/**
 * @param {string} text @param {RegExp} pattern It has one group, which is all of it.
 * @param {(match: string) => import("./dom.js").Child} replace
 */
function replaceMatches(text, pattern, replace) {
  return text.split(pattern).map((part, index) => (index % 2 === 1 ? replace(part) : part));
}

/**
 * Spells out invisible characters, and keeps right-to-left letters from reordering the text around this.
 * @param {string} text
 */
export function revealed(text) {
  if (PRINTABLE_ASCII.test(text)) return text;
  const title = "Characters that are invisible, or that change how text is drawn";
  return h("bdi", { dir: "ltr" }, replaceMatches(text, UNSEEN_RUN, (run) => h("mark", { title }, escaped(run))));
}

/** Indented JSON in which each string is revealed by itself, so that none can trade places. @param {unknown} value */
export const revealedJson = (value) => replaceMatches(pretty(value), JSON_STRING, revealed);
