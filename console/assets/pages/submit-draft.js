// A submission that is being written. It outlives a look at another page, and a reload.

import { Refusal, kept, parseExactly } from "../shared/api.js";
import { toast } from "../shared/ui.js";

/**
 * @typedef {object} Draft
 * @property {string} report The text of a test report.
 * @property {string} digest That of the contract which is chosen among the report's.
 * @property {string | null} name Null until it is typed, and the contract's is offered meanwhile.
 * @property {string | null} description The same.
 */

/** @type {Draft} */
const BLANK = { report: "", digest: "", name: null, description: null };
const REPORT_ADVICE = "Give the file that skillway test --report wrote. It holds the contract too.";

const saved = kept("submission-draft");

/** @type {Draft} */
export let draft = { ...BLANK, ...JSON.parse(saved.get() || "{}") };

/** @param {Partial<Draft>} changes */
export function changeDraft(changes) {
  draft = { ...draft, ...changes };
  try {
    saved.set(JSON.stringify(draft));
  } catch {
    // Otherwise a reload would bring back an older report.
    saved.set(JSON.stringify({ ...draft, report: "" }));
    toast("The report is too large to outlive a reload.");
  }
}

export const clearDraft = () => changeDraft(BLANK);

/** @param {string} text */
function parseReport(text) {
  try {
    return parseExactly(text);
  } catch {
    throw new Refusal("The test report is not JSON.", REPORT_ADVICE);
  }
}

/**
 * A report and those of its subjects that are skills. Numbers stay as written, since a digest covers their spelling.
 * @param {string} text @returns {{report: any, skills: any[]}}
 */
export function readReport(text) {
  const report = parseReport(text);
  if (report?.tool !== "test" || !Array.isArray(report.subjects)) {
    throw new Refusal("This is not a report of skillway test.", REPORT_ADVICE);
  }
  const skills = report.subjects.filter((/** @type {any} */ subject) => subject?.contract && subject.digest);
  if (!skills.length) {
    throw new Refusal("The report covers no skill.", "Mend what skillway test found, and run it again.");
  }
  return { report, skills };
}
