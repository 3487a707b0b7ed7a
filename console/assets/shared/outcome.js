// The parts of a call's outcome that both a line of the log and a reply can have.

import { h } from "./dom.js";
import { dateAndTime } from "./format.js";
import { revealed } from "./revealed.js";
import { aside, badge, code, muted } from "./ui.js";

/** @type {Record<string, import("./ui.js").Tone>} */
const VERDICT_TONES = { approved: "good", denied: "warn" };

/** It has `ok: false`, but has not failed: it has not ended. @param {{error?: string | null}} outcome */
export const isPending = ({ error }) => error === "call_pending";

/** @param {string} verdict */
export const verdictBadge = (verdict) => badge(verdict, VERDICT_TONES[verdict]);

/** How each wait for approval ended. @param {any[]} decisions */
export function decisionList(decisions) {
  return h("ul.items", {}, decisions.map(({ skill, verdict, by, time, note }) => h("li", {},
    h("div", {},
      verdictBadge(verdict), " ", code(skill), " ",
      by ? ["by ", h("span.name", {}, revealed(by))] : "with no answer",
      muted(`, ${dateAndTime(time)}`)),
    note && h("p.note", {}, h("q", {}, revealed(note))))));
}

/** What a flow that failed took back. @param {{undone_steps?: string[], failed_undo?: string}} outcome */
export function undoRemarks({ undone_steps: undone = [], failed_undo: failed }) {
  return [
    undone.length > 0 && aside(`Steps that were undone, in this order: ${undone.join(", ")}.`),
    failed && aside(`The undo of step ${failed} failed, so a person has to check it and the steps before it.`),
  ];
}
