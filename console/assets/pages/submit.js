// Submits a skill to the marketplace.

import { Refusal, parseExactly, path, post, sources } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { pretty } from "../shared/format.js";
import { Task, field, filePicker, form } from "../shared/forms.js";
import { live } from "../shared/live.js";
import { card, failure, heading, snippet, toast } from "../shared/ui.js";
import { BACK, nameField } from "./market.js";

const BLANK = { name: "", description: "", contract: "", report: "" };

/** It outlives a look at another page. */
let draft = { ...BLANK };

/** Opens the form with a tested skill filled in. @param {string} id @param {object} answer The sandbox's report. */
export function submitTested(id, answer) {
  const report = parseExactly(sources.get(answer) ?? "");
  const { contract } = report.subjects.find((/** @type {any} */ it) => it.id === id);
  draft = { name: id, description: contract.description ?? "", contract: pretty(contract), report: pretty(report) };
  location.assign("#/market/submit");
}

/** A report holds the contracts that it covers, so with only one of them nothing need be pasted. */
function onlyContractIn(/** @type {any} */ report) {
  const covered = [report?.subjects].flat().filter((subject) => subject?.contract);
  if (covered.length === 1) return covered[0].contract;
  throw new Refusal(`The report covers ${covered.length} contracts.`, "Give the contract that you are submitting.");
}

/** @param {Record<string, string>} values */
async function submit(values) {
  let report;
  try {
    report = parseExactly(values.report);
  } catch {
    throw new Refusal("The test report is not JSON.", "Give the file that skillway test --report wrote.");
  }
  const contract = values.contract.trim() ? values.contract : onlyContractIn(report);
  const { id } = await post("/v1/market/submissions", { ...values, contract, report });
  draft = { ...BLANK };
  toast("It is submitted, and waits for a review.");
  location.assign(path`#/market/skills/${id}`);
}

/** @param {keyof BLANK} name */
function bound(name) {
  return { name, value: draft[name], oninput: (/** @type {any} */ event) => (draft[name] = event.target.value) };
}

/** @param {string} label @param {"contract" | "report"} name @param {string} help */
function fileField(label, name, help) {
  async function take(/** @type {File[]} */ [file]) {
    draft[name] = await file.text();
    live.redraw();
  }
  return h("div.with-picker", {},
    field(label, { ...bound(name), rows: 7, class: "mono", spellcheck: "false", required: name === "report" }, help),
    filePicker("From a file", { accept: ".json,.yaml,.yml", "aria-label": `Choose the ${name} file` }, take));
}

/** @returns {import("../shared/live.js").Page} */
export function submitPage() {
  const task = new Task();
  const view = () => [
    heading("Submit a skill", { back: BACK }),
    h("div.split", {},
      card("The skill", form((values) => task.run(() => submit(values)),
        field("Name", { ...bound("name"), required: true, maxlength: 100 }),
        field("Description", { ...bound("description"), rows: 3, required: true, maxlength: 2000 }),
        fileField("Test report", "report", "It must cover the contract exactly as you submit it."),
        fileField("Contract", "contract", "JSON or YAML. Leave it empty if the report covers only this skill."),
        nameField(),
        failure(task.error),
        h("div.row", {}, task.submit("Submit")))),
      card("How a skill gets listed", h("ol.steps", {},
        h("li", {}, "Run its scenarios in its folder.", snippet("skillway test --report report.json")),
        h("li", {}, "Submit it here. Its tests must pass."),
        h("li", {}, "Someone other than you reviews it."),
        h("li", {}, "You earn points when the 10th, 50th and 100th team calls it.")))),
  ];
  return { title: "Submit a skill", view };
}
