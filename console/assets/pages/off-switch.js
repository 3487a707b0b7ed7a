// Says that a skill is disabled, and lets an admin disable and enable it.

import { get, me, path, post, remove } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { dateAndTime, plural, someOf } from "../shared/format.js";
import { ask, field } from "../shared/forms.js";
import { refresh } from "../shared/live.js";
import { revealed } from "../shared/revealed.js";
import { aside, button, code, facts, muted, notice, toast, when } from "../shared/ui.js";

const MAX_TEXT_LENGTH = 500;

/** Only a switch that the config file sets has no time. @param {any} offSwitch */
const isFromConfig = (offSwitch) => !offSwitch.since;

/** One line, for a list. Only an admin is told the reason, and who gave it. @param {any} offSwitch */
export function disabledRemark(offSwitch) {
  const { reason, message, by, since } = offSwitch;
  if (isFromConfig(offSwitch)) return aside("Disabled in this router's config file");
  const why = reason || message;
  return aside("Disabled ", by && ["by ", revealed(by), " "], when(since), why && [": ", revealed(why)]);
}

/** @param {any} offSwitch */
export function disabledNotice(offSwitch) {
  const { reason, message, by, since } = offSwitch;
  const title = h("strong", {}, "This skill is disabled. Its calls are refused, and no fallback is tried.");
  if (isFromConfig(offSwitch)) {
    return notice("warn", title, aside("This router's config file disables it, so it can be enabled only there."));
  }
  return notice("warn", h("div.stack.tight", {}, title, facts([
    ["Reason", reason && revealed(reason)],
    ["Callers are told", message && revealed(message)],
    ["By", by && revealed(by)],
    ["Since", [dateAndTime(since), " ", muted("(", when(since), ")")]],
  ])));
}

/** @param {string} id */
function askToDisable(id) {
  ask({
    title: `Disable ${id}?`,
    about: "Every router will refuse its calls, and try no fallback, until it is enabled again.",
    fields: [
      field("Reason", { name: "reason", required: true, maxlength: MAX_TEXT_LENGTH }, "Only admins see it."),
      field(["Message ", muted("(optional)")], { name: "message", maxlength: MAX_TEXT_LENGTH },
        "Callers and their models see it."),
    ],
    verb: "Disable",
    isGrave: true,
    async act({ reason, message }) {
      await post("/v1/admin/disabled", { pattern: id, reason, message: message.trim() || undefined });
      return `${id} is disabled.`;
    },
  });
}

/** The one that the router follows, if there is any that an admin can lift. @param {string} id */
async function closestSwitch(id) {
  const { disabled } = await get("/v1/admin/disabled");
  const closeness = (/** @type {any} */ { pattern }) =>
    pattern.endsWith("*") ? pattern.length : Number.MAX_SAFE_INTEGER;
  /** @type {any[]} */
  const covering = disabled.filter((/** @type {any} */ it) => !isFromConfig(it) && it.skills.includes(id));
  return covering.toSorted((a, b) => closeness(b) - closeness(a))[0];
}

/** A switch is lifted whole, so the question names all that its pattern covers. @param {string} id */
async function askToEnable(id) {
  const offSwitch = await closestSwitch(id);
  if (!offSwitch) {
    toast("Someone else has enabled it already.");
    return refresh();
  }
  const { pattern, skills } = offSwitch;
  ask({
    title: `Enable ${pattern}?`,
    about: pattern === id ? "Every router will take its calls again." : [
      `${id} is disabled by the pattern `, code(pattern), `, which is lifted as a whole. `,
      `It covers ${plural(skills.length, "skill")}: ${someOf(skills)}.`,
    ],
    fields: disabledRemark(offSwitch),
    verb: "Enable",
    async act() {
      const { still_disabled: still } = await remove(path`/v1/admin/disabled/${pattern}`);
      if (!still.length) return `${pattern} is enabled.`;
      return `That switch is lifted, but another pattern or the config file still disables ${someOf(still)}.`;
    },
  });
}

/** @param {any} skill A row of the fleet. @param {string} [kind] The button's class. */
export function offSwitchButton({ id, published, disabled }, kind) {
  if (!me().admin || !published || (disabled && isFromConfig(disabled))) return null;
  if (!disabled) return button("Disable", () => askToDisable(id), { class: kind });
  return button("Enable", () => askToEnable(id).catch((error) => toast(error.message)), { class: kind });
}
