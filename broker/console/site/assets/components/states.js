// What a view shows in place of data, or beside it: loading, empty, failed, and notices.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

export function loading() {
  return h("div", { class: "state loading", role: "status" }, h("span", { class: "spinner" }), "Loading…");
}

/**
 * @param {string} title
 * @param {...Child} advice
 */
export function empty(title, ...advice) {
  return h("div", { class: "state" }, h("p", { class: "state-title" }, title), h("p", {}, ...advice));
}

/** @type {Record<number, string>} */
const TITLES = {
  0: "No answer",
  400: "Not understood",
  403: "Not allowed",
  404: "Not found",
  422: "Refused",
  503: "Not available now",
};

/**
 * @param {unknown} error
 * @param {() => unknown} retry
 * @param {"h1" | "p"} [titleTag]
 */
export function failure(error, retry, titleTag = "p") {
  const title = (error instanceof ApiError && TITLES[error.status]) || "Something went wrong";
  return h(
    "div",
    { class: "state failed", role: "alert" },
    icon("danger"),
    h(titleTag, { class: "state-title" }, title),
    h("p", {}, prose(messageOf(error))),
    h("button", { type: "button", onclick: retry }, "Try again"),
  );
}

/**
 * @param {"good" | "info" | "warning" | "danger"} tone
 * @param {...Child} content
 */
export function notice(tone, ...content) {
  return h("div", { class: `notice ${tone}` }, icon(tone), h("div", {}, ...content));
}

/** @param {unknown} error */
export function errorNotice(error) {
  return h("div", { role: "alert" }, notice("danger", prose(messageOf(error))));
}

/** @param {{is_complete?: boolean}} list */
export function incomplete(list) {
  return list.is_complete === false && notice("warning", "A broker gave no answer, so some of this may be missing.");
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * A sentence of the broker's, in which commands stand between backticks.
 * @param {string} text
 */
export function prose(text) {
  return sentence(text)
    .split(/`([^`]+)`/)
    .map((part, i) => (i % 2 ? h("code", {}, part) : part));
}
