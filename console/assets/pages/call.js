// One call's story: what was asked, what was repaired and tried, and why it ended as it did.

import { Refusal, get, me, path } from "../shared/api.js";
import { buildLine, deploymentLink } from "../shared/builds.js";
import { bar } from "../shared/charts.js";
import { h } from "../shared/dom.js";
import { dateAndTime, ms, plural, pretty, words } from "../shared/format.js";
import { decisionList, isPending, undoRemarks } from "../shared/outcome.js";
import { revealed, revealedJson } from "../shared/revealed.js";
import { aside, badge, block, card, code, facts, folded, heading, link, notice, table } from "../shared/ui.js";
import { whereToLook } from "./call-missing.js";
import { outcomeBadge } from "./calls.js";

const WHILE_WAITING_EVERY_MS = 3000;
const NOT_FOUND = 404;
/** @type {[string, string]} */
const BACK = ["#/calls", "Calls"];
/** @type {Record<string, string>} */
const PATHS = {
  healthy: "A healthy instance answered.",
  degraded: "A backup endpoint or a degraded instance answered, so the result may lack something.",
  fallback: "No instance could answer, so the fallback chain did.",
};
/** @type {Record<string, string>} */
const EXECUTED = { no: "The skill did not run.", yes: "The skill ran." };
/** @type {Record<string, import("../shared/ui.js").Tone>} */
const TONES = { ok: "good", error: "warn", refused: "plain", not_sent: "plain", cancelled: "plain", lacking: "warn" };

/** @param {any} call */
function pendingSummary({ detail }) {
  return notice("info",
    h("p", {}, "This call is pending: it has neither failed nor ended."),
    aside(detail),
    !me().history && aside("If another router finishes it, its end will be in that router's log, and not here."));
}

/** @param {any} call */
function summary(call) {
  const { ok, path: taken, reason, replayed, detail, error, executed } = call;
  if (isPending(call)) return pendingSummary(call);
  if (error === "call_denied") {
    const ran = executed === "no" ? EXECUTED.no : "Some of it had run by then.";
    return notice("warn", h("p", {}, revealed(detail)), undoRemarks(call), aside(ran));
  }
  if (!ok) {
    const ran = executed && (EXECUTED[executed] ?? "The skill may have run.");
    const text = error === "cancelled" ? "The caller left before the answer came." : detail;
    return notice("bad", h("p", {}, text), undoRemarks(call),
      call.cut_short && aside("The caller's own timeout left the skill too little time."),
      aside(ran, reason && ` Why: ${reason}`));
  }
  const text = replayed ? "It repeats an earlier call, so it got that call's answer." : PATHS[taken];
  return notice(taken === "healthy" ? "good" : "warn", h("p", {}, text), reason && aside(`Why: ${reason}`));
}

/** @param {{attempts: any[], duration_ms: number}} call */
function attemptsOf({ attempts, duration_ms: whole }) {
  if (!attempts.length) return h("p.muted", {}, "It was sent to no instance.");
  const toneOf = (/** @type {any} */ it) => TONES[it.outcome] ?? "bad";
  const span = (/** @type {any} */ it) => bar(it.duration_ms / whole,
    `From ${ms(it.start_ms)}, for ${ms(it.duration_ms)}`, { from: it.start_ms / whole, tone: toneOf(it) });
  return table(attempts, [
    ["Sent to", (it) => [`${it.skill} ${it.version}`, buildLine(it), aside(it.instance)], "nowrap"],
    ["Outcome", (it) => [badge(words(it.outcome), toneOf(it)), !it.counted && aside("used up no attempt")]],
    ["Took", (it) => ms(it.duration_ms), "number"],
    [`Within the call's ${ms(whole)}`, (it) => [span(it), it.detail && aside(it.detail)], "wide"],
  ]);
}

/** @param {any} call */
function argumentsOf({ raw_arguments: sent, arguments: checked, arguments_bytes: bytes, repairs }) {
  return card({ title: "Arguments", beside: aside(plural(bytes, "byte")) },
    sent ? block(revealed(sent)) : h("p.muted", {}, "None were logged."),
    repairs.length > 0 && [
      h("h3", {}, "Repairs"),
      h("ul.lines", {}, repairs.map((/** @type {any} */ it) => h("li", {}, code(it.path), " ", it.message))),
      checked && block(revealedJson(checked)),
    ]);
}

/** @param {any} call */
function story(call) {
  const { result, approvals = [] } = call;
  const isCut = result && result.bytes > new TextEncoder().encode(result.preview).length;
  return [
    heading(`A call to ${call.skill}`, { back: BACK, beside: outcomeBadge(call), about: code(call.call_id) }),
    summary(call),
    approvals.length > 0 && card("Approvals", decisionList(approvals)),
    card({ title: "Attempts", beside: approvals.length > 0 && aside("since the last wait for approval") },
      attemptsOf(call)),
    h("div.halves", {},
      h("div.stack", {},
        argumentsOf(call),
        result && card({ title: "Result", beside: aside(isCut && "the start of ", plural(result.bytes, "byte")) },
          block(result.preview))),
      card("About it",
        facts([
          ["Skill", call.version ? link(path`#/fleet/${call.skill}`, call.skill) : call.skill],
          ["Version", call.version],
          ["Deployment", call.deployment && deploymentLink(call.deployment)],
          ["Build", call.build],
          ["Asked for", call.requested_version],
          ["Answered by", call.answered_by],
          ["Caller", `${call.caller}, by ${call.door}`],
          ["The user's request", call.intent && h("q", {}, revealed(call.intent))],
          ["Session", call.session],
          [isPending(call) ? "Pending since" : "Ended", dateAndTime(call.time)],
          ["Took", !isPending(call) && [ms(call.duration_ms), approvals.length > 0 && " after the last wait"]],
          ["Trace", call.trace_id && code(call.trace_id)],
        ]),
        folded("Its line of the log", block(pretty(call))))),
  ];
}

/** @param {string} id @returns {Promise<{call?: any, elsewhere: any[]}>} */
async function find(id) {
  try {
    const { calls, elsewhere = [] } = await get("/v1/calls", { id });
    return { call: calls[0], elsewhere };
  } catch (error) {
    // A router with no log refuses, unless it has another router to name.
    if (error instanceof Refusal && error.status === NOT_FOUND) return { elsewhere: [] };
    throw error;
  }
}

/**
 * It reads only the log. The result route would say more, but reading it there counts as the caller having
 * had its answer, so that the caller's own repeat of an unanswered write would run a second time.
 * @param {string} id @returns {import("../shared/live.js").Page}
 */
export function callPage(id) {
  /** @type {import("../shared/live.js").Page} */
  const page = { title: "A call", load, view };

  async function load() {
    const found = await find(id);
    // A missing call may still be running, or its router may not have been heard of yet.
    const mayChange = !found.call || isPending(found.call);
    page.everyMs = mayChange ? WHILE_WAITING_EVERY_MS : undefined;
    return found;
  }

  /** @param {{call?: any, elsewhere: any[]}} found */
  function view({ call, elsewhere }) {
    if (call) return story(call);
    return [heading("A call", { back: BACK, about: code(id) }), card("Its story", whereToLook(id, elsewhere))];
  }
  return page;
}
