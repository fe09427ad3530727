// The configs of a topic, a group or a broker, beside their defaults.

import { h, refill } from "../lib/dom.js";
import { NONE, bytes, duration } from "../lib/format.js";
import { redraw } from "../lib/router.js";
import { currentQuery, isOn, updateQuery } from "../lib/urls.js";
import { button, checkbox, field, input, searchBox } from "./controls.js";
import { ask } from "./dialog.js";
import { badge, card, muted } from "./layout.js";
import { showResourceYaml } from "./managed.js";
import { empty, notice } from "./states.js";
import { table } from "./table.js";
import { toast } from "./toast.js";

/**
 * @typedef {object} Editing
 * @property {string} source That of a config which is set on the subject itself, and so can be reset.
 * @property {(name: string, value: string | null) => Promise<unknown>} save
 * @property {Api.ManagedBy | null} [owner]
 * @property {(name: string, value: string) => object | undefined} spec The owner's field for a config, if it has one.
 */

/** Lowering one of these deletes records. */
const DELETING = /^(retention\.(ms|bytes)|cleanup\.policy)$/;

/**
 * @param {AbortSignal} signal
 * @param {Api.Config[]} configs
 * @param {Editing | false} editing
 */
export function configsTable(signal, configs, editing) {
  const body = h("div");
  const sorted = configs.toSorted((a, b) => Number(isSet(b)) - Number(isSet(a)));

  /** @param {import("../lib/urls.js").QueryValues} changes */
  function narrow(changes) {
    updateQuery(changes);
    const { search = "" } = currentQuery();
    const shown = sorted.filter(
      (config) => config.name.includes(search.trim().toLowerCase()) && (!isOn("changed") || isSet(config)),
    );
    refill(
      body,
      card(
        {},
        shown.length === 0
          ? empty("No config matches")
          : table("Configs", shown, [
              {
                label: "Config",
                kind: "wide",
                cell: ({ name, description }) => [h("b", { class: "mono" }, name), h("small", {}, description)],
              },
              { label: "Value", cell: (config) => shownValue(config.name, config.value) },
              { label: "Default", cell: (config) => muted(shownValue(config.name, config.default)) },
              {
                label: "Set by",
                cell: (config) => (isSet(config) ? badge(config.source.replace("-", " "), "info") : muted("default")),
              },
              editing && { label: "Actions", kind: "actions", cell: (config) => actions(config, editing) },
            ]),
      ),
    );
  }

  narrow({});
  return [
    h(
      "div",
      { class: "toolbar" },
      searchBox(signal, "Find a config", "search", narrow),
      checkbox("Only those that are set", isOn("changed"), (changed) => narrow({ changed })),
    ),
    body,
  ];
}

/** @param {Api.Config} config */
function isSet(config) {
  return config.source !== "default";
}

/**
 * @param {string} name
 * @param {string | null | undefined} value
 */
function shownValue(name, value) {
  return [h("span", { class: "mono" }, value || NONE), h("small", {}, inUnits(name, value ?? ""))];
}

/**
 * @param {string} name
 * @param {string} value
 */
function inUnits(name, value) {
  if (!/^\d{4,15}$/.test(value)) return "";
  if (name.endsWith(".ms")) return duration(Number(value) / 1000);
  return name.includes(".bytes") ? bytes(Number(value)) : "";
}

/**
 * @param {Api.Config} config
 * @param {Editing} editing
 */
function actions(config, editing) {
  const { name } = config;
  if (editing.owner && !editing.spec(name, "")) return null;
  return [
    config.source === editing.source &&
      !editing.owner &&
      button("Reset", () => reset(config, editing), { class: "small quiet", "aria-label": `Reset ${name}` }),
    button("Change", () => change(config, editing), { class: "small", "aria-label": `Change ${name}` }),
  ];
}

/** @param {string} name */
function warning(name) {
  return (
    DELETING.test(name) &&
    notice("warning", "Records that the new setting does not keep are deleted, and cannot be brought back.")
  );
}

/**
 * @param {Api.Config} config
 * @param {Editing} editing
 */
function change({ name, value, description }, { save, owner, spec }) {
  const control = input({ value, class: "mono" });
  const units = h("span", {}, inUnits(name, control.value));
  control.addEventListener("input", () => (units.textContent = inUnits(name, control.value)));
  const content = [
    description && h("p", { class: "muted" }, description),
    field("Value", control, units),
    warning(name),
  ];
  const title = `Change ${name}`;
  if (owner) {
    ask({
      title,
      content,
      verb: "Show the YAML",
      action: async () => spec(name, control.value) ?? {},
      done: (it) => showResourceYaml(owner, it),
    });
  } else ask({ title, content, verb: "Save", action: () => save(name, control.value), done: () => saved(name) });
}

/**
 * @param {Api.Config} config
 * @param {Editing} editing
 */
function reset({ name, default: fallback }, { save }) {
  ask({
    title: `Reset ${name}?`,
    content: [
      h(
        "p",
        {},
        fallback ? ["It goes back to its default, ", h("code", {}, fallback), "."] : "It is then no longer set.",
      ),
      warning(name),
    ],
    verb: "Reset",
    action: () => save(name, null),
    done: () => saved(name),
  });
}

/** @param {string} name */
function saved(name) {
  toast(`Changed ${name}.`);
  return redraw();
}
