// The shell: the address, the sign-in, and the frame around each page.

import { approvalsPage } from "./pages/approvals.js";
import { callPage } from "./pages/call.js";
import { callsPage } from "./pages/calls.js";
import { deploymentPage } from "./pages/deployment.js";
import { fleetPage } from "./pages/fleet.js";
import { listingPage } from "./pages/listing.js";
import { authorsPage, marketPage } from "./pages/market.js";
import { releasePage } from "./pages/release.js";
import { releasesPage } from "./pages/releases.js";
import { sandboxPage } from "./pages/sandbox.js";
import { signInPage } from "./pages/sign-in.js";
import { skillPage } from "./pages/skill.js";
import { submitPage } from "./pages/submit.js";
import { credential, get, kept, sandboxToken, session } from "./shared/api.js";
import { byId, h, render } from "./shared/dom.js";
import { moment } from "./shared/format.js";
import { live, place, refresh, show } from "./shared/live.js";
import { badge, button, empty, failure, heading, link, notice, sentence } from "./shared/ui.js";

/** @typedef {import("./shared/live.js").Page} Page */

/** @type {[RegExp, (id: string) => Page][]} */
const ROUTES = [
  [/^\/?(?:fleet)?$/, fleetPage],
  [/^\/fleet\/(.+)$/, skillPage],
  [/^\/calls$/, callsPage],
  [/^\/calls\/(.+)$/, callPage],
  [/^\/approvals$/, approvalsPage],
  [/^\/releases$/, releasesPage],
  [/^\/releases\/deployments\/(.+)$/, deploymentPage],
  [/^\/releases\/(.+)$/, releasePage],
  [/^\/market$/, marketPage],
  [/^\/market\/authors$/, authorsPage],
  [/^\/market\/submit$/, submitPage],
  [/^\/market\/skills\/(.+)$/, listingPage],
  [/^\/sandbox$/, sandboxPage],
];
const SECTIONS = {
  fleet: "Fleet",
  calls: "Calls",
  approvals: "Approvals",
  releases: "Releases",
  market: "Marketplace",
  sandbox: "Sandbox",
};
const THEMES = ["auto", "light", "dark"];

/** Why the router stopped taking the credential. It outlasts the reload that signs out. */
const signOutReason = kept("sign-out-reason");
/** Whose drafts and filters this tab keeps. */
const tabOwner = kept("tab-owner");

/** Set once the page reloads, though it runs on for a moment. */
let isLeaving = false;

/** Gives each visit elements of its own, so that nothing typed on one page turns up on the next. */
let visit = 0;

/** @returns {Page} */
function pageAt(/** @type {string} */ route) {
  for (const [pattern, open] of ROUTES) {
    const found = pattern.exec(route);
    try {
      if (found) return open(decodeURIComponent(found[1] ?? ""));
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
    }
  }
  return { title: "Not found", view: () => empty("There is no such page", link("#/fleet", "Go to the fleet")) };
}

/** Stands in for every page until the router has said who this is. @returns {Page} */
function greeting() {
  async function load() {
    const me = await get("/v1/me");
    const owner = JSON.stringify([me.name, me.user]);
    if (tabOwner.get() && tabOwner.get() !== owner) return forgetLastOwner();
    tabOwner.set(owner);
    session.me = me;
    navigate();
  }
  return { title: "Skillway", load, view: () => null };
}

function navigate() {
  const token = /^#token=(\w+)$/.exec(location.hash);
  if (token) {
    sandboxToken.set(token[1]);
    history.replaceState(null, "", "#/fleet");
  }
  /** @type {HTMLDialogElement} */ (byId("dialog")).close();
  open(session.me ? pageAt(place().route) : greeting());
}

/** @param {Page} page */
function open(page) {
  visit += 1;
  document.title = page.title === "Skillway" ? page.title : `${page.title} · Skillway`;
  show(page);
}

/** A reload is the sure way to drop all that one caller saw before the next signs in. */
function reload() {
  isLeaving = true;
  location.reload();
}

function signOut() {
  sessionStorage.clear();
  reload();
}

function forgetLastOwner() {
  const ofTheNewOwner = credential.get();
  sessionStorage.clear();
  credential.set(ofTheNewOwner);
  reload();
}

/** Drafts stay, for when the same caller signs in again. @param {Error} refusal */
function askToSignIn(refusal) {
  if (session.me) {
    credential.set("");
    signOutReason.set(refusal.message);
    return reload();
  }
  const reason = credential.get() ? refusal.message : signOutReason.get();
  credential.set("");
  signOutReason.set("");
  open(signInPage(reason, navigate));
}

const theme = () => document.documentElement.dataset.theme ?? "auto";

function nextTheme() {
  const next = THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length];
  document.documentElement.dataset.theme = next;
  localStorage.setItem("skillway.theme", next);
  draw();
}

function togglePause() {
  live.isPaused = !live.isPaused;
  if (!live.isPaused) refresh();
  draw();
}

/** @returns {[string, import("./shared/ui.js").Tone]} */
function pulse() {
  if (live.isPaused) return ["Paused", "plain"];
  if (live.error) return ["Retrying", "bad"];
  return live.isOverdue ? ["Waiting", "warn"] : ["Live", "good"];
}

/** It floats, so that nothing moves under the pointer when a slow answer comes. */
function overdueNotice() {
  const { isOverdue, error, data, loadedAt } = live;
  return isOverdue && !error && h("div.overdue", {}, notice("warn",
    "The router has not answered yet.", data != null && ` This page is as it was at ${moment(loadedAt)}.`));
}

function topBar() {
  const { me } = session;
  const section = place().route.split("/")[1] || "fleet";
  const [state, tone] = pulse();
  return h("header.top", {},
    button("Skip to the content", () => byId("main").focus(), { class: "skip" }),
    h("a.brand", { href: "#/fleet", title: me && `Skillway ${me.version}` },
      h("img", { src: "/console/icon.svg", alt: "Skillway", width: 22, height: 22 }),
      h("span", { "aria-hidden": "true" }, "Skillway")),
    me && h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(([name, label]) =>
      h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label))),
    h("div.tools", {},
      live.page?.everyMs && button([h("span.dot", { class: tone }), state], togglePause,
        { class: "quiet", title: live.isPaused ? "Resume updates" : "Pause updates" }),
      button(`Theme: ${theme()}`, nextTheme, { class: "quiet" }),
      me && !me.anonymous && h("span.who", {}, me.name, me.admin && badge("admin")),
      me && credential.get() && button("Sign out", signOut, { class: "quiet" })));
}

function content() {
  const { page, data, error, loadedAt } = live;
  if (!page) return null;
  if (data === undefined) {
    return error ? [heading(page.title, {}), failure(error)] : h("p.loading.muted", {}, "Loading…");
  }
  return [
    error && notice("bad", sentence(error.message),
      h("div.aside", {}, `This page is as it was at ${moment(loadedAt)}. It will catch up by itself.`)),
    page.view(data),
  ];
}

function draw() {
  if (isLeaving) return;
  if (live.error?.status === 401) return askToSignIn(live.error);
  const main = h("main", { id: "main", tabindex: -1 }, h("div.stack", { key: visit }, content()));
  render(byId("app"), [topBar(), main, overdueNotice()]);
}

addEventListener("hashchange", () => {
  navigate();
  scrollTo(0, 0);
  byId("main").focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const box = document.querySelector("input.search");
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !isTyping && box instanceof HTMLInputElement) {
    event.preventDefault();
    box.focus();
    box.select();
  }
});

document.documentElement.dataset.theme = localStorage.getItem("skillway.theme") ?? "auto";
live.redraw = draw;
navigate();
