// The calls that wait for a person, oldest first.

import { get, me, parseExactly, queryOf, sources } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { live, place } from "../shared/live.js";
import { PAGE_SIZE, badge, button, card, empty, heading, link, muted } from "../shared/ui.js";
import { ApprovalCard, keyOf } from "./approval-card.js";

const EVERY_MS = 2000;

/** @param {string | undefined} after */
async function loadPage(after) {
  const list = await get("/v1/approvals", { after, limit: PAGE_SIZE });
  // A number in the arguments is shown as it was written, since a float would round it.
  const exact = parseExactly(/** @type {string} */ (sources.get(list)));
  for (const [index, approval] of list.approvals.entries()) {
    approval.arguments = exact.approvals[index].arguments;
  }
  return list;
}

/**
 * Cards are only ever added, and at the end. If one left, the next call's Approve would move under the pointer.
 * @param {Map<string, ApprovalCard>} cards @param {any[]} approvals
 */
function follow(cards, approvals) {
  const listed = new Set(approvals.map(keyOf));
  for (const approval of approvals) {
    if (!cards.has(keyOf(approval))) cards.set(keyOf(approval), new ApprovalCard(approval));
  }
  for (const [key, shown] of cards) shown.isListed = listed.has(key);
}

/** @param {Map<string, ApprovalCard>} cards */
function clearButton(cards) {
  const finished = [...cards].filter(([, shown]) => !shown.isListed);
  function clear() {
    for (const [key] of finished) cards.delete(key);
    live.redraw();
  }
  // It is there even with nothing to clear, or its coming would push the cards down.
  return cards.size > 0 && button("Clear finished", clear, { "aria-disabled": String(!finished.length) });
}

/** @param {string | undefined} after */
function nothingWaits(after) {
  if (after) return empty("No later call is waiting", link("#/approvals", "Go to the oldest"));
  const title = me().admin ? "No call is waiting for approval" : "No call is waiting for your approval";
  return empty(title, [
    "A call appears here by itself when its skill's contract or the router's config asks for approval.",
    !me().admin && " You see other callers' calls, if you have every scope that their approval needs.",
  ]);
}

/** @param {any} list @param {string | undefined} after */
function pager({ approvals, total, next }, after) {
  return Boolean(after || next) && h("nav.pager", { "aria-label": "Pages" },
    muted(`${count(approvals.length)} of ${count(total)}`),
    after && h("a.button", { href: "#/approvals" }, "Oldest"),
    next && h("a.button", { href: `#/approvals${queryOf({ after: next })}` }, "Next"));
}

/** @returns {import("../shared/live.js").Page} */
export function approvalsPage() {
  const { after } = place().query;
  /** @type {Map<string, ApprovalCard>} */
  const cards = new Map();

  /** @param {any} list */
  function view(list) {
    follow(cards, list.approvals);
    return [
      heading("Approvals", {
        beside: badge(`${count(list.total)} waiting`, list.total > 0 ? "info" : "plain"),
        about: "Calls that wait for a person, oldest first. An approval covers exactly these arguments, once.",
        actions: clearButton(cards),
      }),
      cards.size > 0 ? [...cards.values()].map((shown) => shown.view()) : card("Waiting calls", nothingWaits(after)),
      pager(list, after),
    ];
  }
  return { title: "Approvals", everyMs: EVERY_MS, load: () => loadPage(after), view };
}
