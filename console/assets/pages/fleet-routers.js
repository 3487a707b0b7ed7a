// The fleet's routers, and which of them the figures leave out.

import { h } from "../shared/dom.js";
import { NONE, count, ms, plural, rate } from "../shared/format.js";
import { recentCalls } from "../shared/traffic.js";
import { aside, badge, card, link, muted, table, when } from "../shared/ui.js";

/**
 * A link to a page of another router's console, or only its name if it has given no web address.
 * @param {{name: string, console_url?: string | null}} router @param {string} [route]
 */
export function routerLink({ name, console_url: url }, route = "") {
  return url && /^https?:\/\//.test(url) ? link(url + route, name) : name;
}

/** Whether health and traffic are those of every router. @param {any} fleet */
export const isWhole = (fleet) => fleet.knows_all_routers && fleet.silent_routers === 0;

/** Goes beside a verdict on health that does not speak for every router. @param {any} fleet */
export function coverageBadge(fleet) {
  if (isWhole(fleet)) return null;
  if (!fleet.knows_all_routers) return badge("this router's view only", "warn");
  // Routers begin to report only when someone looks.
  if (fleet.routers === 0) return badge("asking the routers");
  const all = fleet.routers + fleet.silent_routers;
  return badge(`${count(fleet.silent_routers)} of ${count(all)} routers not reporting`, "warn");
}

/** @param {any} router */
function name(router) {
  return [
    h("span.name", {}, router.is_this_one ? router.name : routerLink(router)),
    router.is_this_one && muted(" (this one)"),
    router.traffic && aside(recentCalls(router.traffic)),
  ];
}

/** Only an admin is given the list. @param {any} fleet */
export function routersCard({ router_list: routers }) {
  return routers.length > 0 && card({ title: "Routers", beside: muted(plural(routers.length, "router")) },
    table(routers, [
      ["Router", name, "wide"],
      ["State", (it) => (it.traffic ? badge("reporting", "good") : badge("not reporting", "warn")), "trend"],
      ["Version", (it) => it.version ?? NONE, "trend"],
      ["Started", (it) => (it.started_ms ? when(it.started_ms) : NONE), "trend"],
      ["Calls", (it) => rate(it.traffic?.calls_per_second), "number"],
      ["p95", (it) => ms(it.traffic?.p95_ms), "number"],
    ], (it) => it.name));
}
