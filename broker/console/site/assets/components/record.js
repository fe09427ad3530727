// Shows a record's key, value and headers: JSON laid out, text as it is, and anything else as a hex dump.

import { fill, h } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { layOutJson } from "../lib/json.js";
import { button, copyButton } from "./controls.js";
import { icon } from "./icons.js";
import { badge, muted } from "./layout.js";
import { notice } from "./states.js";
import { table } from "./table.js";

/** @typedef {import("../lib/dom.js").Child} Child */

const PREVIEW_CHARACTERS = 300;
const PREVIEW_BYTES = 24;
/** More than this is drawn only when asked for, and without colours, which cost an element for each token. */
const SHOWN_CHARACTERS = 64_000;
const HEX_ROW_BYTES = 16;
/** Bytes such as those of a small integer are valid UTF-8, but would show as nothing. */
// eslint-disable-next-line no-control-regex
const CONTROL = /[\x00-\x08\x0e-\x1a]/;

/**
 * One line of a key, a value or a header.
 * @param {Api.Field | null | undefined} field
 * @param {Api.Decoded | null} [decoded]
 * @returns {import("../lib/dom.js").Leaf | import("../lib/dom.js").Leaf[]}
 */
export function fieldPreview(field, decoded) {
  if (typeof decoded?.value === "string") return fieldPreview(decoded.value);
  if (field == null) return muted("null");
  if (field === "") return muted("empty");
  if (typeof field !== "string")
    return [badge("binary"), " ", hex(decodeBase64(field.base64.slice(0, (PREVIEW_BYTES / 3) * 4)))];
  if (CONTROL.test(field)) return [badge("binary"), " ", hex(new TextEncoder().encode(field.slice(0, PREVIEW_BYTES)))];
  if (field.length > PREVIEW_CHARACTERS) return `${field.slice(0, PREVIEW_CHARACTERS)}…`;
  const tokens = layOutJson(field, { isIndented: false });
  return tokens ? coloured(tokens) : field;
}

/** @param {Api.Record | Api.Letter} record */
export function recordContent({ key, value, headers, decoded_key, decoded_value }) {
  return h(
    "div",
    { class: "stack" },
    part("Key", key, decoded_key),
    part("Value", value, decoded_value),
    headers.length > 0 &&
      h(
        "div",
        { class: "headers" },
        table("Headers", headers, [
          { label: "Header", cell: (header) => wholeField(header.key) },
          { label: "Value", cell: (header) => wholeField(header.value) },
        ]),
      ),
  );
}

/**
 * The headings over a list of {@link expandable} records.
 * @param {string} timeLabel
 */
export function recordHeadings(timeLabel) {
  const labels = [timeLabel, "Partition @ offset", "Key", "Value"];
  return h(
    "div",
    { class: "record-headings", "aria-hidden": "true" },
    h("span"),
    labels.map((label) => h("span", {}, label)),
  );
}

/**
 * A line that opens. What it hides is built only then.
 * @param {Child} summary
 * @param {() => Child} content
 */
export function expandable(summary, content) {
  const body = h("div", { class: "record-body stack" });
  const details = h("details", { class: "record" }, h("summary", {}, icon("chevron"), summary), body);
  details.addEventListener("toggle", () => fill(body, content()), { once: true });
  return details;
}

/** @param {Api.Field | null | undefined} field */
function wholeField(field) {
  if (!field) return fieldPreview(field);
  return h(
    "span",
    { class: "mono" },
    typeof field === "string" && !CONTROL.test(field) ? field : [badge("binary"), " ", hex(bytesOf(field))],
  );
}

/**
 * A key or a value, by its schema if it has one.
 * @param {string} label
 * @param {Api.Field | null | undefined} field
 * @param {Api.Decoded | null | undefined} decoded
 */
function part(label, field, decoded) {
  if (!decoded) return fieldBlock(label, field);
  if (typeof decoded.value !== "string") {
    return [
      notice("warning", `Schema ${decoded.schema} does not decode the ${label.toLowerCase()}: ${decoded.error}`),
      fieldBlock(label, field),
    ];
  }
  return [
    fieldBlock(label, decoded.value, `${decoded.format}, schema ${decoded.schema}`),
    h(
      "details",
      {},
      h("summary", { class: "muted" }, `The ${label.toLowerCase()} as it is stored`),
      fieldBlock(`Stored ${label.toLowerCase()}`, field),
    ),
  ];
}

/**
 * @param {string} label
 * @param {Api.Field | null | undefined} field
 * @param {string} [origin] Stands in place of its kind and its size.
 */
function fieldBlock(label, field, origin) {
  if (!field) return h("div", { class: "block-title" }, h("b", {}, label), fieldPreview(field));
  const isText = typeof field === "string" && !CONTROL.test(field);
  const content = bytesOf(field);
  const tokens = isText ? layOutJson(field, { isIndented: true }) : null;
  const text = () => (isText ? (tokens?.map((token) => token.text).join("") ?? field) : hexDump(content));
  const isLong = (isText ? field.length : content.length * 5) > SHOWN_CHARACTERS;
  const start = isText ? field.slice(0, SHOWN_CHARACTERS) : hexDump(content.subarray(0, SHOWN_CHARACTERS / 5));
  const block = h(
    "pre",
    { class: !isText && "hex", tabindex: 0, role: "group", "aria-label": label },
    tokens && !isLong ? coloured(tokens) : start,
  );
  const showAll = button(`Only the start is shown. Show all ${count(content.length)} bytes`, () => {
    fill(block, text()).focus();
    showAll.remove();
  });
  return h(
    "div",
    { class: "block" },
    h(
      "div",
      { class: "block-title" },
      h("b", {}, label),
      muted(origin ?? `${tokens ? "JSON" : isText ? "text" : "binary"} · ${bytes(content.length)}`),
      typeof field === "string"
        ? copyButton(`the ${label.toLowerCase()}`, field)
        : copyButton(`the ${label.toLowerCase()} as base64`, field.base64),
    ),
    block,
    isLong && showAll,
  );
}

/** @param {import("../lib/json.js").Token[]} tokens */
function coloured(tokens) {
  return tokens.map(({ kind, text }) => (kind === "plain" ? text : h("span", { class: `json-${kind}` }, text)));
}

/** @param {Api.Field} field */
export function bytesOf(field) {
  return typeof field === "string" ? new TextEncoder().encode(field) : decodeBase64(field.base64);
}

/** @param {string} text */
function decodeBase64(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

/** @param {Uint8Array} content */
function hex(content) {
  return Array.from(content, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

/** @param {Uint8Array} content */
function hexDump(content) {
  const lines = [];
  for (let at = 0; at < content.length; at += HEX_ROW_BYTES) {
    const row = content.subarray(at, at + HEX_ROW_BYTES);
    const printable = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(row).padEnd(HEX_ROW_BYTES * 3)} ${printable}`);
  }
  return lines.join("\n");
}
