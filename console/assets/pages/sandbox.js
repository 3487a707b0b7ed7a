// Tries a skill that is not served yet: its contract, a call, its scenarios, and chaos.

import { Refusal, me, path, post, sandboxToken } from "../shared/api.js";
import { contractView } from "../shared/contract.js";
import { h } from "../shared/dom.js";
import { plural, pretty } from "../shared/format.js";
import { Task, checkbox, field, form, select } from "../shared/forms.js";
import { live } from "../shared/live.js";
import { aside, button, card, empty, failure, heading, muted, notice, sentence, switcher } from "../shared/ui.js";
import { editor, files, restoreFiles } from "./sandbox-files.js";
import { argumentsForm } from "./sandbox-form.js";
import { chaosView, replyView, testView } from "./sandbox-reports.js";
import { submitTested } from "./submit.js";

/** @typedef {Record<string, string>} Values */

const FAULTS = { errors: "Reset connections", kills: "Kill a worker", freezes: "Freeze a worker", disk: "Slow disk" };
const FORBIDDEN = 403;
const TOKEN_ADVICE = "Open the link that skillway dev printed after “console at”.";

// All of this outlives a look at another page, and so does a run.
const task = new Task();
const state = { tab: "Contract", skill: "", asJson: false, doing: "", wantsInspection: false };
/** @type {Record<string, {found: any, from: object} | undefined>} By action, with the files that it ran on. */
const results = {};

/** @param {Partial<typeof state>} changes */
function set(changes) {
  Object.assign(state, changes);
  live.redraw();
}

/** @param {string} action @param {string} doing @param {object} [request] */
async function send(action, doing, request) {
  const [from, headers] = [files, { "X-Sandbox-Token": sandboxToken.get() }];
  set({ doing });
  try {
    results[action] = { found: await post(path`/v1/sandbox/${action}`, { files: from, ...request }, headers), from };
  } catch (error) {
    const isTokenRefused = error instanceof Refusal && error.status === FORBIDDEN;
    throw isTokenRefused ? new Refusal("The sandbox's token is wrong or out of date.", TOKEN_ADVICE) : error;
  }
}

const isFresh = (/** @type {string} */ action) => results[action]?.from === files;

/** @returns {any} */
function chosenSkill() {
  const skills = results.inspect?.found.skills ?? [];
  return skills.find((/** @type {any} */ it) => it.id === state.skill) ?? skills[0];
}

/** Reads the files first if they have changed. @param {() => Promise<void>} [work] */
async function run(work) {
  if (task.isBusy) return;
  await task.run(async () => {
    if (!isFresh("inspect") || !work) await send("inspect", "Reading the files…");
    if (work && !chosenSkill()) throw new Refusal("The files hold no skill that works.");
    await work?.();
  });
  if (state.wantsInspection) inspect();
}

/** Files that arrive during a run are read when it ends. */
function inspect() {
  state.wantsInspection = task.isBusy;
  return run();
}

/** @param {string} action @param {string} doing @param {object} [request] */
const attempt = (action, doing, request) => run(() => {
  delete results[action];
  return send(action, doing, { skill: chosenSkill().id, ...request });
});

/** @param {string} action @param {(found: any) => import("../shared/dom.js").Child} draw */
function resultOf(action, draw) {
  const result = results[action];
  return result && [!isFresh(action) && aside("The files have changed since this ran."), draw(result.found)];
}

/** @param {any} skill */
function contractTab({ contract, warnings }) {
  return [warnings.map((/** @type {string} */ it) => notice("warn", sentence(it))), contractView(contract)];
}

/** @param {any} skill */
function callTab({ contract, sample_arguments: sample }) {
  const fields = argumentsForm(contract, sample);
  const call = (/** @type {Values} */ values) =>
    attempt("call", "Calling…", { arguments: state.asJson ? values.json : fields.read(values) });
  const onchange = (/** @type {any} */ event) => set({ asJson: event.target.checked });
  const json = { name: "json", rows: 8, class: "mono", spellcheck: "false", value: pretty(sample ?? {}) };
  return [
    form(call,
      h("div.stack", { hidden: state.asJson }, fields.view),
      h("div", { hidden: !state.asJson }, field("Arguments", json)),
      h("div.row", {}, task.submit("Send"), checkbox("Write JSON instead", { checked: state.asJson, onchange }))),
    resultOf("call", replyView),
  ];
}

/** @param {any} skill */
function scenariosTab({ id }) {
  const report = isFresh("test") && results.test?.found;
  const hasPassed = report?.verdict === "passed" && report.subjects.some((/** @type {any} */ it) => it.id === id);
  return [
    form(() => attempt("test", "Running the scenarios…"),
      h("p.muted", {}, `The files hold ${plural(results.inspect?.found.scenarios, "scenario")}. `,
        "They go in files named NAME.scenario.yaml. Quality promises are checked under 3 seconds of load."),
      h("div.row", {},
        task.submit("Run scenarios"),
        hasPassed && button("Submit to the marketplace", () => submitTested(report)))),
    resultOf("test", testView),
  ];
}

function chaosTab() {
  const given = (/** @type {string} */ text) => (text ? Number(text) : undefined);
  const unleash = (/** @type {Values} */ values) => attempt("chaos", `Running chaos for ${values.seconds} s…`, {
    delay_ms: given(values.delay),
    memory_mb: given(values.memory),
    duration_ms: Number(values.seconds) * 1000,
    faults: Object.keys(FAULTS).filter((fault) => values[fault]),
  });
  return [
    form(unleash,
      h("p.muted", {}, "Two workers take the scenarios' calls, first in the calm and then under all of these at once. ",
        "Empty a field to leave its fault out."),
      h("div.thirds", {},
        field("Delay, ms", { name: "delay", type: "number", value: 500, min: 0, max: 2500 }),
        field("Memory, MB", { name: "memory", type: "number", value: 1024, min: 16, max: 2048 }),
        field("Seconds", { name: "seconds", type: "number", value: 8, min: 1, max: 30, required: true })),
      h("div.row", {}, Object.entries(FAULTS).map(([name, label]) => checkbox(label, { name }))),
      h("div.row", {}, task.submit("Run chaos"))),
    resultOf("chaos", chaosView),
  ];
}

const TABS = { Contract: contractTab, Call: callTab, Scenarios: scenariosTab, Chaos: chaosTab };

function bench() {
  const [skill, { skills = [], problems = [] }] = [chosenSkill(), results.inspect?.found ?? {}];
  /** @param {{target: HTMLSelectElement}} event */
  function onchange({ target }) {
    for (const action of ["call", "test", "chaos"]) delete results[action];
    set({ skill: target.value });
  }
  const beside = [
    h("span", { role: "status" }, task.isBusy && [h("span.spinner"), muted(state.doing)]),
    !task.isBusy && !isFresh("inspect") && button("Read the files", inspect, { class: "small primary" }),
    skills.length > 1 && select(skills.map((/** @type {any} */ it) => [it.id, it.id]),
      { "aria-label": "Skill", value: skill.id, onchange }),
  ];
  return card({ title: skill ? `${skill.id} ${skill.contract.version}` : "The skill", beside },
    failure(task.error),
    problems.map((/** @type {string} */ problem) => notice("bad", h("p.mono", {}, problem))),
    skill && [
      switcher("What to try", Object.keys(TABS), state.tab, (tab) => set({ tab })),
      // Hidden, not dropped, so that what was typed in one is there on coming back.
      Object.entries(TABS).map(([name, tab]) =>
        h("div.stack", { key: `${name} ${skill.id}`, hidden: name !== state.tab }, tab(skill))),
    ]);
}

/** @returns {import("../shared/live.js").Page} */
export function sandboxPage() {
  const about = "Try a skill before anyone depends on it. Its code can write no file and open no TCP connection.";
  const top = heading("Sandbox", { about });
  const closed = (/** @type {Parameters<typeof empty>} */ ...why) =>
    ({ title: "Sandbox", view: () => [top, h("div.card", {}, empty(...why))] });
  if (!me().sandbox) {
    return closed("This router runs no uploads",
      "The sandbox exists only on your own machine. Run this there, and open the link that it prints.", "skillway dev");
  }
  if (!sandboxToken.get()) {
    return closed("The sandbox needs its token", TOKEN_ADVICE);
  }
  async function load() {
    await restoreFiles();
    if (!results.inspect && !task.isBusy) inspect();
  }
  return { title: "Sandbox", load, view: () => [top, h("div.halves", {}, editor(inspect), bench())] };
}
