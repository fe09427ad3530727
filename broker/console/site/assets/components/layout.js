// The pieces that pages are made of: headings, tabs, cards, figures and badges.

import { h } from "../lib/dom.js";
import { path } from "../lib/urls.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

/**
 * @param {string} title
 * @param {{trail?: [label: string, href: string][], badges?: Child, about?: Child, actions?: Child}} [options]
 */
export function pageHeader(title, { trail, badges, about, actions } = {}) {
  return h(
    "header",
    { class: "page-header" },
    h(
      "div",
      {},
      trail &&
        h(
          "nav",
          { class: "trail", "aria-label": "Breadcrumb" },
          trail.map(([label, href]) => [h("a", { href }, label), icon("chevron")]),
        ),
      h("div", { class: "row" }, h("h1", {}, title), badges),
      about && h("p", { class: "muted" }, about),
    ),
    h("div", { class: "row" }, actions),
  );
}

/**
 * @param {string} current The label of the tab that is shown.
 * @param {([label: string, href: string] | false)[]} entries
 */
export function tabs(current, entries) {
  const links = entries.map(
    (entry) => entry && h("a", { href: entry[1], "aria-current": entry[0] === current && "page" }, entry[0]),
  );
  return h("nav", { class: "tabs", "aria-label": "Sections" }, links);
}

/**
 * @param {{title?: string, actions?: Child}} options
 * @param {...Child} content
 */
export function card({ title, actions }, ...content) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    title && h("header", {}, h("h2", {}, title), h("div", { class: "row" }, actions)),
    ...content,
  );
}

/** @param {...Child} content */
export function padded(...content) {
  return h("div", { class: "padded stack" }, ...content);
}

/** @param {([label: string, value: Child, note?: Child] | false | null | undefined)[]} entries */
export function figures(entries) {
  return h(
    "dl",
    { class: "figures" },
    entries.map(
      (entry) =>
        entry && h("div", {}, h("dt", {}, entry[0]), h("dd", {}, entry[1], entry[2] && h("small", {}, entry[2]))),
    ),
  );
}

/**
 * @param {string} text
 * @param {"good" | "info" | "warning" | "danger" | "plain"} [tone]
 */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {...Child} content */
export function muted(...content) {
  return h("span", { class: "muted" }, ...content);
}

/** @param {string} topic */
export function topicLink(topic) {
  return h("a", { href: path`/topics/${topic}` }, topic);
}

/** @param {string} group */
export function groupLink(group) {
  return h("a", { href: path`/groups/${group}` }, group);
}

/**
 * @param {Node[]} nodes
 */
export function commaSeparated(nodes) {
  return nodes.flatMap((node, i) => (i ? [", ", node] : [node]));
}

/**
 * @param {string} label
 * @param {number} part
 * @param {number} whole
 */
export function meter(label, part, whole) {
  return h("meter", { "aria-label": label, value: part, max: whole, low: whole * 0.8, high: whole * 0.9, optimum: 0 });
}
