// Submits a skill to the marketplace. Its contract comes from its test report, since Python has no contract file.

import { path, post, sources } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { Task, field, filePicker, form, labelled, select } from "../shared/forms.js";
import { live } from "../shared/live.js";
import { aside, card, failure, heading, notice, snippet, toast } from "../shared/ui.js";
import { BACK, nameField } from "./market.js";
import { changeDraft, clearDraft, draft, readReport } from "./submit-draft.js";

/** @typedef {{report?: any, skills: any[], problem?: Error}} Reading */

/** Opens the form with a tested skill filled in. @param {object} answer The sandbox's report. */
export function submitTested(answer) {
  clearDraft();
  changeDraft({ report: sources.get(answer) });
  location.assign("#/market/submit");
}

/** @param {string} text @returns {Reading} */
function read(text) {
  try {
    return text.trim() ? readReport(text) : { skills: [] };
  } catch (error) {
    return { skills: [], problem: /** @type {Error} */ (error) };
  }
}

/** Among several, none is chosen until the author says which. @param {any[]} skills */
const chosenAmong = (skills) => (skills.length === 1 ? skills[0] : skills.find((it) => it.digest === draft.digest));

/** @param {Record<string, string>} values */
async function submit({ as, name, description }) {
  const { report, skills } = readReport(draft.report);
  const { contract } = chosenAmong(skills);
  const { id } = await post("/v1/market/submissions", { as, name, description, contract, report });
  clearDraft();
  toast("It is submitted, and waits for a review.");
  location.assign(path`#/market/skills/${id}`);
}

/** @param {Parameters<typeof changeDraft>[0]} changes */
function change(changes) {
  const chosenId = () => chosenAmong(read(draft.report).skills)?.id;
  const idBefore = chosenId();
  changeDraft(changes);
  // What was typed is about the skill that was chosen then.
  if (idBefore && chosenId() !== idBefore) changeDraft({ name: null, description: null });
  live.redraw();
}

/** @param {keyof typeof draft} name @param {string} [offered] What it holds until something is typed. */
function draftInput(name, offered = "") {
  const oninput = (/** @type {any} */ event) => change({ [name]: event.target.value });
  return { name, value: draft[name] ?? offered, required: true, oninput };
}

function reportField() {
  const take = async (/** @type {File[]} */ [file]) => change({ report: await file.text() });
  return h("div.with-picker", {},
    field("Test report", { ...draftInput("report"), rows: 5, class: "mono", spellcheck: "false" },
      "The contract is taken from it, exactly as it was tested."),
    filePicker("From a file", { accept: ".json", "aria-label": "Choose the report file" }, take));
}

/** @param {any[]} skills @param {any} chosen */
function skillPicker(skills, chosen) {
  /** @type {[string, string][]} */
  const options = skills.map(({ digest, id, version }) => [digest, `${id} ${version}`]);
  if (skills.length > 1) options.unshift(["", "Choose one"]);
  return labelled("Skill", select(options, { ...draftInput("digest"), value: chosen?.digest ?? "" }));
}

/**
 * Says now what the router would find, by the rule of its `Submission::new`. Failures of other skills do not count.
 * @param {any} report @param {any} chosen
 */
function testWarning(report, chosen) {
  const checksOf = (/** @type {any} */ subject) => (Array.isArray(subject?.checks) ? subject.checks : []);
  const ofTheRun = report.subjects.filter((/** @type {any} */ subject) => !subject?.digest);
  const failed = [chosen, ...ofTheRun].flatMap(checksOf).filter((check) => check?.outcome === "failed");
  if (failed.length) {
    return notice("warn",
      h("strong", {}, "Its tests do not pass, so it cannot be listed"),
      failed.map(({ name, detail }) => aside(name, ": ", detail)));
  }
  const hasPassed = checksOf(chosen).some((/** @type {any} */ check) => check?.outcome === "passed");
  return !hasPassed && notice("warn",
    h("strong", {}, "The report checked nothing of this skill, so it cannot be listed"),
    aside("Add a scenario for it, and test it again."));
}

/** @param {Task} task */
function submissionForm(task) {
  const { report, skills, problem } = read(draft.report);
  const chosen = chosenAmong(skills);
  return form((values) => problem || task.run(() => submit(values)),
    reportField(),
    failure(problem ?? null),
    skills.length > 0 && skillPicker(skills, chosen),
    chosen && testWarning(report, chosen),
    field("Name", { ...draftInput("name", chosen?.id), maxlength: 100 }),
    field("Description", { ...draftInput("description", chosen?.contract.description), rows: 3, maxlength: 2000 }),
    nameField(),
    failure(task.error),
    h("div.row", {}, task.submit("Submit")));
}

/** @returns {import("../shared/live.js").Page} */
export function submitPage() {
  const task = new Task();
  const view = () => [
    heading("Submit a skill", { back: BACK }),
    h("div.split", {},
      card("The skill", submissionForm(task)),
      card("How a skill gets listed", h("ol.steps", {},
        h("li", {}, "Run its scenarios in its folder.", snippet("skillway test --report report.json")),
        h("li", {}, "Submit that report here. Its tests must pass."),
        h("li", {}, "Someone other than you reviews it."),
        h("li", {}, "You earn points when the 10th, 50th and 100th team calls it.")))),
  ];
  return { title: "Submit a skill", view };
}
