// Modal dialogs. The browser keeps the focus inside one, and closes it on Escape.

import { h, uniqueId } from "../lib/dom.js";
import { button, field, form, input, submitButton } from "./controls.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 */
export function openDialog(title, content) {
  const id = uniqueId();
  const dialog = h(
    "dialog",
    { "aria-labelledby": id },
    h("h2", { id }, title),
    content(() => dialog.close()),
  );
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {string} title
 * @param {...Child} content
 */
export function inform(title, ...content) {
  openDialog(title, (close) =>
    h("div", { class: "stack" }, ...content, h("div", { class: "row buttons" }, button("Close", close))),
  );
}

/**
 * Asks before an action. The dialog stays open, with the reason, if the action fails.
 * @template T
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.content
 * @param {string} options.verb
 * @param {() => Promise<T>} options.action
 * @param {(result: T) => unknown} options.done Runs once the dialog has closed.
 * @param {string} [options.dismissal] For where "Cancel" could be taken for the action.
 * @param {boolean} [options.isDestructive]
 * @param {string} [options.nameToType] For what destroys data.
 */
export function ask({ title, content, verb, action, done, dismissal = "Cancel", isDestructive, nameToType }) {
  const typed = input({ required: true });
  openDialog(title, (close) => {
    const submit = async () => {
      if (nameToType && typed.value !== nameToType) throw new Error("That is not its name.");
      const result = await action();
      close();
      done(result);
    };
    return form(
      submit,
      [h("div", { class: "stack" }, content), nameToType && field("Type its name to confirm", typed)],
      [button(dismissal, close), submitButton(verb, isDestructive ? "destructive" : "primary")],
    );
  });
}
