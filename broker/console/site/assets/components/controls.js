// Buttons, fields and forms.

import { fill, h, uniqueId } from "../lib/dom.js";
import { debounce } from "../lib/timing.js";
import { currentQuery } from "../lib/urls.js";
import { icon } from "./icons.js";
import { errorNotice } from "./states.js";
import { toast } from "./toast.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("../lib/dom.js").Attributes} Attributes */

/**
 * @param {Child} label
 * @param {() => unknown} onclick
 * @param {Attributes} [attributes]
 */
export function button(label, onclick, attributes) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** @param {Child} label */
export function submitButton(label, tone = "primary") {
  return h("button", { type: "submit", class: tone }, label);
}

/**
 * @param {Child} label
 * @param {string} href
 */
export function linkButton(label, href, tone = "") {
  return h("a", { class: `button ${tone}`, href }, label);
}

/**
 * Null where the browser has no clipboard, which is over plain HTTP to another host.
 * @param {string} what
 * @param {string} text
 */
export function copyButton(what, text) {
  if (!navigator.clipboard) return null;
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast("Copied."),
      () => toast("The browser did not allow copying."),
    );
  return button([icon("copy"), "Copy"], copy, { class: "small quiet", "aria-label": `Copy ${what}` });
}

/** @param {Attributes} [attributes] */
export function input(attributes) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {Attributes} [attributes] */
export function wholeNumberInput(attributes) {
  return input({ type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, ...attributes });
}

/** @param {HTMLInputElement} control */
export function numberIn(control) {
  return control.value === "" ? undefined : control.valueAsNumber;
}

/**
 * @param {Attributes} attributes
 * @param {string} [value]
 */
export function textArea(attributes, value) {
  return h("textarea", { class: "mono", spellcheck: "false", autocapitalize: "off", ...attributes }, value);
}

/**
 * @param {readonly (string | readonly [value: string, label: string])[]} choices
 * @param {string} [chosen]
 * @param {Attributes} [attributes]
 */
export function select(choices, chosen, attributes) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  control.id = uniqueId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** @param {...Child} children */
export function fields(...children) {
  return h("div", { class: "fields" }, ...children);
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(isChecked: boolean) => unknown} [onChange]
 */
export function checkbox(label, checked, onChange) {
  /** @type {HTMLInputElement} */
  const box = h("input", { type: "checkbox", checked, onchange: () => onChange?.(box.checked) });
  return h("label", { class: "check" }, box, label);
}

/**
 * Narrows a list as the user types. The key `/` leads to it.
 * @param {AbortSignal} signal
 * @param {string} label
 * @param {string} name Its parameter in the address.
 * @param {(changes: Record<string, string>) => unknown} narrow
 */
export function searchBox(signal, label, name, narrow) {
  const box = input({ type: "search", "aria-label": label, placeholder: label, value: currentQuery()[name] });
  box.addEventListener(
    "input",
    debounce(() => narrow({ [name]: box.value }), signal),
  );
  return h("div", { class: "search-box" }, icon("search"), box);
}

/**
 * A form that runs one submission at a time, and shows why one failed.
 * @param {() => unknown} submit
 * @param {Child} content
 * @param {Child} buttons
 */
export function form(submit, content, buttons) {
  const problem = h("div");
  const element = h(
    "form",
    { class: "stack" },
    content,
    problem,
    buttons && h("div", { class: "row buttons" }, buttons),
  );
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.hasAttribute("aria-busy")) return;
    element.setAttribute("aria-busy", "true");
    fill(problem);
    try {
      await submit();
    } catch (error) {
      fill(problem, errorNotice(error));
    } finally {
      element.removeAttribute("aria-busy");
    }
  });
  return element;
}
