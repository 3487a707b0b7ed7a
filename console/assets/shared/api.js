// The router's HTTP API, and who is using it.

/**
 * @typedef {object} Me
 * @property {string} name
 * @property {string | null} user
 * @property {boolean} admin
 * @property {boolean} anonymous Whether the router has no callers configured.
 * @property {boolean} sandbox
 * @property {boolean} call_log
 * @property {boolean} history Whether the calls are the whole fleet's, from a store.
 * @property {number} untroubled_share The share of untroubled calls that the history keeps.
 * @property {string | null} public_url
 * @property {number} [call_port]
 * @property {string} version
 */

/** Null until the router has said who this is. */
export const session = { me: /** @type {Me | null} */ (null) };

/** For pages, which are shown only once that is known. */
export const me = () => /** @type {Me} */ (session.me);

/** Something kept until the tab is closed. @param {string} name */
export function kept(name) {
  const key = `skillway.${name}`;
  return {
    get: () => sessionStorage.getItem(key) ?? "",
    set: (/** @type {string} */ value) => sessionStorage.setItem(key, value),
  };
}

export const credential = kept("credential");
export const sandboxToken = kept("sandbox-token");

const READ_PATIENCE_MS = 15_000;

export class Refusal extends Error {
  /**
   * @param {string} detail
   * @param {string} [advice] The console's own. The router's `hint` is written for a model or the command line.
   * @param {number} [status] 0 if the router did not answer.
   */
  constructor(detail, advice = "", status = 0) {
    super(detail);
    this.advice = advice;
    this.status = status;
  }
}

/**
 * Like `JSON.parse`, but some numbers stay as they were written, to be shown or sent on.
 * @param {string} text @param {(value: number) => boolean} isKept
 */
function parseKeeping(text, isKept) {
  const { rawJSON } = /** @type {any} */ (JSON);
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const keep = (_, value, context) => (typeof value === "number" && isKept(value) ? rawJSON(context?.source) : value);
  return JSON.parse(text, rawJSON && keep);
}

/** An integer too large for a float keeps its digits. @param {string} text */
function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return parseKeeping(text, (value) => Number.isInteger(value) && !Number.isSafeInteger(value));
}

/** Every number stays as it was written. A contract's digest would change if `1.0` became `1`. @param {string} text */
export const parseExactly = (text) => parseKeeping(text, () => true);

/** @type {WeakMap<object, string>} The text that each answer came as. */
export const sources = new WeakMap();

/** @param {string} url @param {RequestInit} options @returns {Promise<any>} */
async function send(url, options) {
  const headers = new Headers(options.headers);
  if (credential.get()) headers.set("Authorization", `Bearer ${credential.get()}`);
  let response, body;
  try {
    response = await fetch(url, { ...options, headers, cache: "no-store" });
    const text = await response.text();
    body = parse(text);
    sources.set(body, text);
  } catch {
    throw response
      ? new Refusal(`The answer had the status ${response.status} and was not JSON.`, "", response.status)
      : new Refusal("The router does not answer.", "Check that it is running.");
  }
  if (!response.ok) throw new Refusal(body?.detail ?? response.statusText, "", response.status);
  return body;
}

/** A tag for templates, which escapes what is put into a path. */
export function path(/** @type {TemplateStringsArray} */ parts, /** @type {string[]} */ ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** `?a=1`, without the members that are empty. @param {Record<string, unknown>} members */
export function queryOf(members) {
  const given = Object.entries(members).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} url @param {Record<string, unknown>} [query] */
export function get(url, query = {}) {
  return send(url + queryOf(query), { signal: AbortSignal.timeout(READ_PATIENCE_MS) });
}

/** @param {string} url @param {object} body @param {Record<string, string>} [headers] */
export function post(url, body, headers = {}) {
  const all = { "Content-Type": "application/json", ...headers };
  return send(url, { method: "POST", body: JSON.stringify(body), headers: all });
}

/** @param {string} url */
export const remove = (url) => send(url, { method: "DELETE" });
