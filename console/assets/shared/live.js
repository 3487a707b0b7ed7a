// Keeps the page on show supplied with fresh data.

import { kept, queryOf } from "./api.js";

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {(data: any) => import("./dom.js").Child} view
 * @property {() => Promise<unknown>} [load] What it gives goes to `view`.
 * @property {number} [everyMs] Without it, `load` runs again only after a failure or an action.
 */

const RETRY_MS = 3000;
/** A frozen router accepts a request and says nothing, so the request fails only much later. */
const OVERDUE_MS = 2000;

export const live = {
  page: /** @type {Page | null} */ (null),
  data: /** @type {unknown} */ (undefined),
  error: /** @type {import("./api.js").Refusal | null} */ (null),
  loadedAt: 0,
  isPaused: false,
  /** Whether the router is taking too long to answer for the page to be called live. */
  isOverdue: false,
  /** The shell puts its own here. */
  redraw() {},
};

let timer = 0;
let overdueTimer = 0;
let latest = 0;

function noteOverdue() {
  live.isOverdue = true;
  live.redraw();
}

function stopWaiting() {
  clearTimeout(overdueTimer);
  overdueTimer = 0;
  live.isOverdue = false;
}

/** Loads now, and again in a while. An answer that a later request has overtaken is dropped. */
export async function refresh() {
  const { page } = live;
  const turn = ++latest;
  clearTimeout(timer);
  // The wait counts from the first request that has had no answer.
  overdueTimer ||= setTimeout(noteOverdue, OVERDUE_MS);
  const outcome = await Promise.resolve(page?.load?.()).then(
    (data) => ({ data: data ?? null, error: null, loadedAt: Date.now() }),
    (error) => ({ error }),
  );
  if (turn !== latest) return;
  stopWaiting();
  Object.assign(live, outcome);
  const waitMs = page?.everyMs ?? (live.error && RETRY_MS);
  if (waitMs) timer = setTimeout(refreshIfWatched, waitMs);
  live.redraw();
}

function refreshIfWatched() {
  if (!document.hidden && !live.isPaused) refresh();
}

document.addEventListener("visibilitychange", () => {
  if (live.page?.everyMs || live.error) refreshIfWatched();
});

/** @param {Page} page */
export function show(page) {
  stopWaiting();
  keepQuery();
  Object.assign(live, { page, data: undefined, error: null, isPaused: false });
  live.redraw();
  return refresh();
}

/** The part of the address after `#`, taken apart. */
export function place() {
  const [, route, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { route, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} address Without a query, as in `#/calls`. */
const lastQuery = (address) => kept(`query ${address}`);

function keepQuery() {
  const { route, query } = place();
  const last = lastQuery(route.length > 1 ? `#${route}` : "#/fleet");
  if (last.get() !== queryOf(query)) last.set(queryOf(query));
}

/** A page's address with the filters that it had when it was left. @param {string} address */
export const lastAddress = (address) => address + lastQuery(address).get();

/**
 * Filters live in the address, so that a link or the Back button brings them along.
 * @param {Record<string, unknown>} changes
 */
export function setQuery(changes) {
  const { route, query } = place();
  history.replaceState(null, "", `#${route}${queryOf({ ...query, ...changes })}`);
  keepQuery();
  refresh();
}
