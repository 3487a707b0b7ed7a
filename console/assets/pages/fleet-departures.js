// The workers that have left lately, whose skills may look well without them.

import { moment, someOf } from "../shared/format.js";
import { aside, card, code, folded, muted, table, when } from "../shared/ui.js";

const MAX_UNFOLDED = 5;

/** @param {any[]} departures */
function list(departures) {
  return table(departures, [
    ["Worker", (it) => code(it.address), "address"],
    ["Left", (it) => [moment(it.left_ms), " ", muted("(", when(it.left_ms), ")")], "nowrap"],
    ["It served", (it) => someOf(it.skills, it.skill_count), "wide"],
  ], (it) => it.address);
}

/** @param {any[]} departures Newest first. */
export function departuresCard(departures) {
  const older = departures.slice(MAX_UNFOLDED);
  return departures.length > 0 && card({ title: "Workers that left", beside: muted("in the last hour") },
    list(departures.slice(0, MAX_UNFOLDED)),
    older.length > 0 && folded(`${older.length} more`, list(older)),
    aside("Each was stopped or lost. The router cannot tell which."));
}
