// Where to look for a call that this router cannot find.

import { me, path } from "../shared/api.js";
import { empty } from "../shared/ui.js";
import { routerLink } from "./fleet-routers.js";

const STILL_RUNNING = "A call that is still running, such as a job, appears when it ends.";

/** @param {string} id @param {any[]} elsewhere The other routers that may have it. */
export function whereToLook(id, elsewhere) {
  if (me().history) {
    return empty("There is no such call in the fleet's history",
      `It may be older than the history, have been left out of it, or be someone else's. ${STILL_RUNNING}`);
  }
  const linkTo = (/** @type {any} */ router) => routerLink(router, path`#/calls/${id}`);
  const taker = elsewhere.find((router) => router.took_the_call);
  if (taker) {
    return empty("This call went through another router", taker.has_call_log
      ? ["Read its story on ", linkTo(taker), ". With no store, each router keeps only its own calls."]
      : `That router, ${taker.name}, keeps no call log, so the call has no story.`);
  }
  const links = elsewhere.filter((router) => router.has_call_log).map(linkTo);
  const others = links.length > 0 &&
    [" Another router may have it: ", links.map((link, index) => [index > 0 && ", ", link]), "."];
  if (!me().call_log) return empty("This router keeps no call log", ["It has no call's story.", others]);
  return empty("There is no such call in this router's log",
    [`It may be older than the last 32 MiB of the log, or be someone else's. ${STILL_RUNNING}`, others]);
}
