// Edits a list of names and values, such as headers or configs.

import { h, uniqueId } from "../lib/dom.js";
import { button, input } from "./controls.js";
import { icon } from "./icons.js";

/**
 * @param {string} noun
 * @param {object} options
 * @param {[string, string][]} [options.first]
 * @param {Map<string, string>} [options.suggestions] Names to offer, each with the value that it has if left out.
 */
export function pairsEditor(noun, { first = [], suggestions = new Map() }) {
  const listId = uniqueId();
  const rows = h("div", { class: "stack" });
  /** @type {Set<() => [string, string]>} */
  const readers = new Set();

  function add(firstName = "", firstValue = "") {
    const name = input({
      "aria-label": `${noun} name`,
      placeholder: "Name",
      value: firstName,
      list: listId,
      required: true,
      class: "mono",
    });
    const value = input({ "aria-label": `${noun} value`, placeholder: "Value", value: firstValue, class: "mono" });
    name.addEventListener("input", () => (value.placeholder = suggestions.get(name.value) || "Value"));
    /** @returns {[string, string]} */
    const read = () => [name.value, value.value];
    const remove = () => {
      readers.delete(read);
      row.remove();
      addButton.focus();
    };
    const row = h("div", { class: "pair" }, name, value, button("Remove", remove, { class: "quiet" }));
    readers.add(read);
    rows.append(row);
    return name;
  }

  const addButton = button([icon("plus"), `Add a ${noun.toLowerCase()}`], () => add().focus(), { class: "small" });
  for (const [name, value] of first) add(name, value);
  const names = h(
    "datalist",
    { id: listId },
    [...suggestions.keys()].map((value) => h("option", { value })),
  );
  return {
    element: h("div", { class: "stack" }, rows, h("div", {}, addButton, names)),
    pairs: () => [...readers].map((read) => read()),
  };
}
