// Lists and sets the limits on how fast users and clients may write and read.

import { button, field, fields, input, select } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { icon } from "../../components/icons.js";
import { muted } from "../../components/layout.js";
import { managedBadge, showResourceYaml } from "../../components/managed.js";
import { empty } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { byteRate } from "../../lib/format.js";
import { mayOnCluster } from "../../lib/session.js";
import { accessFrame, changed, findUser } from "./frame.js";

/** @typedef {Api.Quota["user"]} Subject */

const UNITS = ["", "K", "M", "G"];

/** @param {AbortSignal} signal */
export function quotasPage(signal) {
  const mayChange = mayOnCluster("AlterConfigs");
  /** @param {number | null | undefined} limit */
  const shown = (limit) => (limit == null ? muted("No limit") : byteRate(limit));
  const list = pagedTable(signal, {
    label: "Quotas",
    refreshes: false,
    load: (page, signal) => get("/quotas", page, signal),
    columns: [
      {
        label: "User",
        cell: (quota) =>
          h("div", { class: "row name" }, subjectName(quota.user, "user"), managedBadge(quota.managed_by)),
      },
      { label: "Client id", cell: (quota) => subjectName(quota.client_id, "client") },
      { label: "Write", kind: "number", cell: (quota) => shown(quota.produce_bytes_per_second) },
      { label: "Read", kind: "number", cell: (quota) => shown(quota.fetch_bytes_per_second) },
      mayChange && {
        label: "Actions",
        kind: "actions",
        cell: (quota) => button("Change", () => editQuota(quota), { class: "small" }),
      },
    ],
    empty: () =>
      empty(
        "No quotas",
        "A quota limits the bytes a second that a user or a client may write to each broker, or read from it.",
      ),
  });
  return [
    accessFrame("Quotas", mayChange && button([icon("plus"), "New quota"], () => editQuota(), { class: "primary" })),
    list.element,
  ];
}

/**
 * @param {Subject} subject
 * @param {string} noun
 */
function subjectName(subject, noun) {
  if (typeof subject === "object") return h("span", {}, subject.name);
  return muted(subject === "default" ? `Each ${noun} by default` : `All ${noun}s together`);
}

/** @param {Api.Quota} [quota] */
function editQuota(quota) {
  const user = subjectEditor("User", quota?.user ?? { name: "" }, Boolean(quota));
  const client = subjectEditor("Client", quota?.client_id ?? "all", Boolean(quota));
  const write = input({ value: rateText(quota?.produce_bytes_per_second), placeholder: "No limit" });
  const read = input({ value: rateText(quota?.fetch_bytes_per_second), placeholder: "No limit" });

  async function save() {
    const subject = { user: user.read(), client_id: client.read() };
    const [produce, fetch] = [changeOf(write), changeOf(read)];
    const report =
      typeof subject.user === "object" && subject.client_id === "all" ? await findUser(subject.user.name) : undefined;
    const isManaged =
      (report?.has_managed_produce_quota && produce !== undefined) ||
      (report?.has_managed_fetch_quota && fetch !== undefined);
    const owner = isManaged && report?.managed_by;
    if (owner)
      return () =>
        showResourceYaml(owner, { quotas: { produceBytesPerSecond: produce, consumeBytesPerSecond: fetch } });
    if (produce === undefined && fetch === undefined)
      throw new Error(quota ? "Neither limit has changed." : "Give at least one limit.");
    await send(
      "patch",
      "/quotas",
      {},
      { ...subject, produce_bytes_per_second: produce, fetch_bytes_per_second: fetch },
    );
    return () => changed("Set the quota.");
  }

  ask({
    title: quota ? "Change the quota" : "New quota",
    content: [
      user.element,
      client.element,
      fields(field("Write limit", write), field("Read limit", read)),
      h("p", { class: "muted" }, "Bytes a second on each broker, such as 500Ki or 10Mi. Empty a limit to remove it."),
    ],
    verb: "Save",
    action: save,
    done: (report) => report(),
  });
}

/**
 * @param {string} noun
 * @param {Subject} first
 * @param {boolean} isFixed
 */
function subjectEditor(noun, first, isFixed) {
  const isNamed = typeof first === "object";
  const scope = select(
    [
      ["name", "One, by name"],
      ["default", "Each by default"],
      ["all", "All together"],
    ],
    isNamed ? "name" : first,
    { disabled: isFixed },
  );
  const name = input({ required: true, value: isNamed ? first.name : "", disabled: isFixed || !isNamed });
  scope.addEventListener("change", () => (name.disabled = scope.value !== "name"));
  /** @returns {Subject} */
  const read = () => (scope.value === "default" || scope.value === "all" ? scope.value : { name: name.value });
  return { element: fields(field(`${noun}s`, scope), field(`${noun} name`, name)), read };
}

/** @param {number | null | undefined} limit */
function rateText(limit) {
  if (limit == null) return "";
  const power = UNITS.findLastIndex((_, i) => Number(limit) % 1024 ** i === 0);
  return power > 0 ? `${Number(limit) / 1024 ** power}${UNITS[power]}i` : String(limit);
}

/**
 * Undefined if it was left as it is, and null if it was emptied.
 * @param {HTMLInputElement} control
 */
function changeOf(control) {
  const text = control.value.trim();
  if (text === control.defaultValue) return undefined;
  if (!text) return null;
  const [, amount, unit = ""] = text.match(/^(\d+(?:\.\d+)?) ?(?:([KMG])iB?)?$/) ?? [];
  if (!amount) throw new Error(`"${text}" is not a number of bytes such as 500Ki or 10Mi.`);
  return Math.round(Number(amount) * 1024 ** UNITS.indexOf(unit));
}
