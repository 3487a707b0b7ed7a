// Asks for a key or a JWT, on a router that has callers.

import { Refusal, credential, get, session } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { Task, field, form } from "../shared/forms.js";
import { failure } from "../shared/ui.js";

/**
 * @param {Refusal | null} refusal Why the last one no longer serves.
 * @param {() => void} proceed
 * @returns {import("../shared/live.js").Page}
 */
export function signInPage(refusal, proceed) {
  const task = new Task();
  task.error = refusal;

  /** @param {string} written */
  async function signIn(written) {
    const key = written.trim().replace(/^Bearer\s+/i, "");
    if (!/^[ -~]+$/.test(key)) throw new Refusal("A key has only plain ASCII characters.");
    credential.set(key);
    try {
      session.me = await get("/v1/me");
    } catch (error) {
      credential.set("");
      throw error instanceof Refusal ? new Refusal(error.message) : error;
    }
    proceed();
  }

  const view = () => h("section.card.sign-in", {}, form(({ key }) => task.run(() => signIn(key)),
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "Use the same key or JWT as with the command line. You will see and do what that caller may."),
    field("Key or JWT", { name: "key", type: "password", required: true, autofocus: true },
      "It is kept in this tab only, until you sign out or close it."),
    failure(task.error),
    task.submit("Sign in")));
  return { title: "Sign in", view };
}
