// A short word that something has been done. Failures are shown where they happen, and stay.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

const SHOWN_MS = 5000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} message */
export function toast(message) {
  const element = h("div", { class: "toast" }, icon("good"), message);
  toasts.append(element);
  setTimeout(() => element.remove(), SHOWN_MS);
}
