// Asks for a key or a JWT, on a router that has callers.

import { Refusal, credential, get } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { Task, field, form } from "../shared/forms.js";
import { aside, failure, notice, sentence } from "../shared/ui.js";

/**
 * @param {string} reason Why the last one no longer serves, if there was one.
 * @param {() => void} proceed
 * @returns {import("../shared/live.js").Page}
 */
export function signInPage(reason, proceed) {
  const task = new Task();

  /** @param {string} written */
  async function signIn(written) {
    const key = written.trim().replace(/^Bearer\s+/i, "");
    if (!/^[ -~]+$/.test(key)) throw new Refusal("A key has only plain ASCII characters.");
    credential.set(key);
    try {
      await get("/v1/me");
    } catch (error) {
      credential.set("");
      throw error;
    }
    proceed();
  }

  const view = () => h("section.card.sign-in", {}, form(({ key }) => task.run(() => signIn(key)),
    h("h1", {}, "Sign in"),
    h("p.muted", {}, "Use the same key or JWT as with the command line. You will see and do what that caller may."),
    reason && !task.error &&
      notice("bad", h("strong", {}, "You were signed out."), sentence(reason), aside("Sign in again to go on.")),
    field("Key or JWT", { name: "key", type: "password", required: true, autofocus: true },
      "It is kept in this tab only, until you sign out or close it."),
    failure(task.error),
    task.submit("Sign in")));
  return { title: "Sign in", view };
}
