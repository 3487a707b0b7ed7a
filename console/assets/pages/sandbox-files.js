// The sandbox's files, and their editor.

import { Refusal, kept } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { Task, ask, field, filePicker } from "../shared/forms.js";
import { live } from "../shared/live.js";
import { aside, button, card, failure, switcher, toast } from "../shared/ui.js";

const STARTER = ["shipping.py", "shipping.scenario.yaml"];
const KINDS = [".py", ".json", ".yaml", ".yml", ".txt", ".csv", ".md"];
const MAX_FILE_BYTES = 1 << 20;

const saved = kept("sandbox-files");
const uploading = new Task();

/** @type {Record<string, string>} Text, by name. */
export let files = {};
let shown = "";
let isStarter = false;

/** @param {Record<string, string>} next */
function change(next, name = shown) {
  [files, isStarter] = [next, false];
  shown = Object.hasOwn(files, name) ? name : Object.keys(files)[0];
  try {
    saved.set(JSON.stringify(files));
  } catch {
    toast("The files are too large to outlive a reload.");
  }
  live.redraw();
}

async function useStarter() {
  const read = async (/** @type {string} */ name) => [name, await (await fetch(`/console/starter/${name}`)).text()];
  [files, shown, isStarter] = [Object.fromEntries(await Promise.all(STARTER.map(read))), STARTER[0], true];
  saved.set("");
}

/** Picks up this tab's files, or else the starter's. */
export async function restoreFiles() {
  if (Object.keys(files).length) return;
  if (saved.get()) change(JSON.parse(saved.get()));
  else await useStarter();
}

/** @param {string} name */
function checkName(name) {
  if (!KINDS.some((kind) => name.endsWith(kind))) {
    throw new Refusal(`The sandbox cannot take ${name}.`, `A name must end in one of ${KINDS.join(" ")}`);
  }
}

/** An upload takes the place of the untouched starter, and otherwise joins what is there. @param {File[]} chosen */
async function upload(chosen) {
  const next = isStarter ? {} : { ...files };
  for (const file of chosen) {
    checkName(file.name);
    if (file.size > MAX_FILE_BYTES) throw new Refusal(`The file ${file.name} is over 1 MiB.`);
    next[file.name] = await file.text();
  }
  change(next, chosen[0].name);
}

const add = () => ask({
  title: "A new file",
  about: "A Python file, a NAME.contract.yaml, a NAME.scenario.yaml, or a sample for a scenario.",
  fields: field("File name", { name: "name", required: true, maxlength: 100 }),
  verb: "Add",
  async act({ name }) {
    checkName(name);
    change({ ...files, [name]: files[name] ?? "" }, name);
    return `${name} is added.`;
  },
});

const remove = () => ask({
  title: `Remove ${shown}?`,
  about: "Its text here will be lost.",
  fields: null,
  verb: "Remove",
  isGrave: true,
  async act() {
    change(Object.fromEntries(Object.entries(files).filter(([name]) => name !== shown)));
    return "It is removed.";
  },
});

/** @param {() => unknown} inspect Has the router read the files. */
export function editor(inspect) {
  const reset = () => ask({
    title: "Go back to the starter skill?",
    about: "The files that are here now will be lost.",
    fields: null,
    verb: "Reset",
    isGrave: true,
    act: () => useStarter().then(() => (inspect(), "The starter skill is back.")),
  });
  const take = (/** @type {File[]} */ chosen) => uploading.run(() => upload(chosen).then(() => void inspect()));
  const choose = (/** @type {string} */ name) => {
    shown = name;
    live.redraw();
  };
  const beside = [
    filePicker("Upload", { multiple: true, accept: KINDS.join(",") }, take),
    button("New", add, { class: "small" }),
    Object.keys(files).length > 1 && button("Remove", remove, { class: "small" }),
    !isStarter && button("Reset", reset, { class: "small" }),
  ];
  const name = shown;
  return card({ title: "Files", beside },
    failure(uploading.error),
    switcher("Files", Object.keys(files), shown, choose),
    h("textarea.mono.editor", {
      key: name,
      value: files[name],
      "aria-label": `The text of ${name}`,
      spellcheck: "false",
      autocapitalize: "off",
      wrap: "off",
      oninput: (/** @type {any} */ event) => change({ ...files, [name]: event.target.value }),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) inspect();
      },
    }),
    aside("Ctrl+Enter reads the files again. They are kept in this tab only."));
}
