// Fields, work in progress, and the dialog that asks before something is changed.

import { Refusal } from "./api.js";
import { byId, h, render } from "./dom.js";
import { live, refresh } from "./live.js";
import { aside, button, failure, toast } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./dom.js").Attributes} Attributes */
/** @typedef {Record<string, string>} Values */

export const CONFLICT = 409;

/** @param {Child} label @param {Child} control @param {Child} [help] */
export function labelled(label, control, help) {
  return h("div.field", {}, h("label", {}, h("span", {}, label), control), help && aside(help));
}

/** @param {Child} label @param {Attributes} attributes With `rows` it is a text area. @param {Child} [help] */
export function field(label, attributes, help) {
  return labelled(label, h(attributes.rows ? "textarea" : "input", { autocomplete: "off", ...attributes }), help);
}

/** @param {[string, string][]} options A value and its label. @param {Attributes} attributes */
export function select(options, attributes) {
  return h("select", attributes, options.map(([value, label]) => h("option", { value }, label)));
}

/** @param {Child} label @param {Attributes} attributes */
export function checkbox(label, attributes) {
  return h("label.check", {}, h("input", { type: "checkbox", ...attributes }), label);
}

/** @param {string} label @param {Attributes} attributes @param {(files: File[]) => unknown} take */
export function filePicker(label, attributes, take) {
  /** @param {{target: HTMLInputElement}} event */
  function onchange({ target }) {
    const files = Array.from(target.files ?? []);
    // Otherwise choosing the same file again, after an edit, would do nothing.
    target.value = "";
    if (files.length) take(files);
  }
  return h("label.button.small", {}, label, h("input.unseen", { type: "file", onchange, ...attributes }));
}

/** @param {(values: Values) => unknown} submit @param {Child[]} content */
export function form(submit, ...content) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    const data = new FormData(/** @type {HTMLFormElement} */ (event.target));
    submit(/** @type {Values} */ (Object.fromEntries(data)));
  }
  return h("form.stack", { onsubmit }, content);
}

/** Something that takes a while, runs once at a time, and may fail. */
export class Task {
  isBusy = false;
  /** @type {Error | null} */
  error = null;

  constructor(redraw = () => live.redraw()) {
    this.redraw = redraw;
  }

  /** @param {() => Promise<unknown>} work */
  async run(work) {
    if (this.isBusy) return;
    [this.isBusy, this.error] = [true, null];
    this.redraw();
    try {
      await work();
    } catch (error) {
      this.error = /** @type {Error} */ (error);
    }
    this.isBusy = false;
    this.redraw();
  }

  /** It is not `disabled` while busy, since that would drop the focus. @param {string} label */
  submit(label, kind = "primary") {
    return h("button", { class: kind, "aria-disabled": String(this.isBusy) }, label);
  }
}

/**
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.about
 * @param {Child} question.fields
 * @param {string} question.verb
 * @param {boolean} [question.isGrave]
 * @param {(values: Values) => Promise<string>} question.act It gives the words that say it is done.
 */
export function ask({ title, about, fields, verb, isGrave, act }) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const task = new Task(() => (isCurrent() ? draw() : task.error && toast(task.error.message)));
  const isCurrent = () => dialog.open && dialog.firstChild === shown;

  /** @param {Values} values */
  async function confirm(values) {
    try {
      toast(await act(values));
    } catch (error) {
      // The page is out of date, and may be paused. The question stays as it was asked, so it is never
      // answered for a state of things that the user has not seen.
      if (error instanceof Refusal && error.status === CONFLICT) refresh();
      throw error;
    }
    if (isCurrent()) dialog.close();
    await refresh();
  }

  function draw() {
    render(dialog, form((values) => task.run(() => confirm(values)),
      h("h2", { id: "dialog-title" }, title),
      h("p.muted", {}, about),
      fields,
      failure(task.error),
      h("div.row.end", {}, button("Cancel", () => dialog.close()), task.submit(verb, isGrave ? "grave" : "primary"))));
  }

  // Nothing typed into the last dialog may turn up in this one.
  render(dialog, null);
  draw();
  const shown = dialog.firstChild;
  dialog.showModal();
}
