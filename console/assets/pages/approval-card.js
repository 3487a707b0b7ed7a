// One call that waits for approval: what it would do, and the answer to it.

import { Refusal, me, path, post } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { ago, dateAndTime } from "../shared/format.js";
import { Task, field } from "../shared/forms.js";
import { refresh } from "../shared/live.js";
import { revealed, revealedJson } from "../shared/revealed.js";
import { aside, button, code, facts, link, muted, sentence, when } from "../shared/ui.js";

/** @typedef {import("../shared/dom.js").Child} Child */

const MAX_NOTE_LENGTH = 1000;
const TOO_LATE_STATUS = 409;
const MINUTE_MS = 60_000;

/** @type {Map<string, string>} Notes by their approval's key. They outlive a look at another page. */
const notes = new Map();

/** A flow may ask several times under one call id. @param {any} approval */
export const keyOf = ({ call_id, number }) => `${call_id} ${number}`;

/** @param {string} expires */
function timeLeft(expires) {
  const leftMs = Date.parse(expires) - Date.now();
  return leftMs > 0 && leftMs < MINUTE_MS ? "in under a minute" : ago(expires);
}

/** @param {any} approval */
function whoMayAnswer({ scopes, needs_admin: needsAdmin }) {
  if (me().anonymous) return "Whoever is on loopback, since this router has no callers";
  const scopeWords = `with the ${scopes.length === 1 ? "scope" : "scopes"} ${scopes.join(", ")}`;
  return [needsAdmin ? "An admin" : "Someone", scopes.length > 0 && ` ${scopeWords}`];
}

/** @param {any} approval */
function details(approval) {
  const { call_id: id, caller, user, called, skill, step, intent, session, reason, expires } = approval;
  // The log shows a call only to its caller and to admins.
  const mayOpenCall = me().admin && me().call_log;
  return facts([
    ["Caller", revealed(caller)],
    ["For the user", user && revealed(user)],
    ["Part of", (step || called !== skill) && ["A call to ", code(called), step && [", at the step ", code(step)]]],
    ["Why it waits", revealed(reason)],
    ["Stated intent", intent && [
      h("q", {}, revealed(intent)),
      aside("The caller's own words. Nothing has checked them."),
    ]],
    ["Who may answer", whoMayAnswer(approval)],
    ["Expires", [h("time", { datetime: expires }, dateAndTime(expires)), aside(timeLeft(expires))]],
    ["Session", session && revealed(session)],
    ["Call", mayOpenCall ? link(path`#/calls/${id}`, code(id)) : code(id)],
  ]);
}

/** @param {any} approval */
function whyNotAllowed({ caller, user, scopes }) {
  if (caller === me().name) return "It is your own call, so someone else must.";
  if (user && `/${me().name}`.endsWith(`/${user}`)) return "It was made for you, so someone else must.";
  return `It needs ${scopes.length === 1 ? "the scope" : "all of the scopes"} ${scopes.join(", ")}, even of an admin.`;
}

/** @param {import("../shared/ui.js").Tone} tone @param {string} title @param {Child} detail */
const remark = (tone, title, detail) => h("div", { class: tone }, h("strong", {}, title), aside(detail));

export class ApprovalCard {
  /** Whether the router still lists it. */
  isListed = true;
  /** @type {"approved" | "denied" | "too_late" | null} What came of this viewer's answer. */
  #outcome = null;
  #task = new Task();

  /** @param {any} approval */
  constructor(approval) {
    this.approval = approval;
    this.key = keyOf(approval);
    this.shownArguments = revealedJson(approval.arguments);
  }

  get #isOpen() {
    return this.isListed && !this.#outcome;
  }

  /** @param {boolean} approve */
  async #send(approve) {
    const { call_id: id, number } = this.approval;
    const note = notes.get(this.key)?.trim();
    try {
      const answered = await post(path`/v1/approvals/${id}`, { approve, note, number });
      this.#outcome = answered.verdict;
    } catch (error) {
      if (!(error instanceof Refusal && error.status === TOO_LATE_STATUS)) throw error;
      this.#outcome = "too_late";
    }
    refresh();
  }

  #status() {
    const { error, isBusy } = this.#task;
    if (this.#outcome === "approved") return remark("good", "You approved it.", "The call goes on by itself.");
    if (this.#outcome === "denied") return remark("warn", "You denied it.", "It will not run, and the caller is told.");
    if (this.#outcome === "too_late") {
      return remark("bad", "Your answer came too late to count.",
        "Someone else answered first, or it was withdrawn or expired.");
    }
    if (isBusy) return muted("Sending…");
    if (!this.isListed) {
      return remark("plain", "It is no longer waiting.", "It was answered or withdrawn, or it expired.");
    }
    if (error) return remark("bad", "Your answer was not confirmed.", sentence(error.message));
    if (!this.approval.may_answer) {
      return remark("plain", "You may see it, but not answer it.", whyNotAllowed(this.approval));
    }
    return null;
  }

  /** The controls stay when the call has ended, so that the card keeps its height, and the note its text. */
  #controls() {
    const isUsable = this.#isOpen && !this.#task.isBusy;
    /** @param {string} label @param {boolean} approve @param {string} kind */
    const answerButton = (label, approve, kind) =>
      button(label, () => isUsable && this.#task.run(() => this.#send(approve)),
        { class: kind, "aria-disabled": String(!isUsable) });
    // There is no form, so that Enter in the note approves nothing.
    return [
      field(["Note ", muted("(optional; the caller sees it)")], {
        maxlength: MAX_NOTE_LENGTH,
        readonly: !isUsable,
        value: notes.get(this.key) ?? "",
        oninput: (/** @type {any} */ event) => notes.set(this.key, event.target.value),
      }),
      h("div.row", {}, answerButton("Approve", true, "primary"), answerButton("Deny", false, "")),
    ];
  }

  view() {
    const { call_id: id, number, skill, version, build, requested, may_answer: mayAnswer } = this.approval;
    const attributes = { key: this.key, class: !this.#isOpen && "finished", "aria-label": `${skill}, call ${id}` };
    return h("article.card.approval", attributes,
      h("header", {},
        h("h2", {}, skill, " ", muted(build ? `${version}, build ${build}` : version)),
        aside(number > 1 && `Approval ${number} of this call, `, number > 1 ? "asked " : "Asked ", when(requested))),
      h("div.halves", {},
        h("div.arguments", {},
          aside("The arguments as they will run, with sensitive values redacted"),
          h("pre", {}, this.shownArguments)),
        details(this.approval)),
      h("div.answer.ruled", {},
        mayAnswer && this.#controls(),
        h("div.status", { role: "status" }, this.#status())));
  }
}
