// A part of a page that loads its own data, and can keep it fresh.

import { ApiError } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { timeToSecond } from "../lib/format.js";
import { latestOnly, pause } from "../lib/timing.js";
import { failure, loading, messageOf, notice } from "./states.js";

const REFRESH_MS = 5000;

/**
 * While the broker is away it keeps the last data, and says how old that is.
 * @template T
 * @param {AbortSignal} pageSignal
 * @param {object} options
 * @param {(signal: AbortSignal) => Promise<T>} options.load
 * @param {(data: T) => import("../lib/dom.js").Child} options.render
 * @param {T} [options.first] Data that the page already has.
 * @param {boolean} [options.refreshes]
 */
export function live(pageSignal, { load, render, first, refreshes = true }) {
  const warning = h("div", { role: "status" });
  const content = h("div", { class: "stack" }, loading());
  const element = h("div", { class: "stack" }, warning, content);
  const nextSignal = latestOnly(pageSignal);
  let drawnAt = 0;

  /** @param {T} data */
  function draw(data) {
    refill(content, render(data));
    fill(warning);
    drawnAt = Date.now();
  }

  /** @param {AbortSignal} signal */
  async function update(signal) {
    try {
      const data = await load(signal);
      if (!signal.aborted && !(drawnAt && isInUse(content))) draw(data);
    } catch (error) {
      if (signal.aborted) return;
      if (drawnAt && error instanceof ApiError && error.isPassing) {
        fill(warning, notice("warning", `This is as of ${timeToSecond(drawnAt)}. ${messageOf(error)}`));
      } else {
        drawnAt = 0;
        fill(warning);
        refill(content, failure(error, reload));
      }
    }
  }

  /** @param {AbortSignal} signal */
  async function keepFresh(signal) {
    while (refreshes && !signal.aborted) {
      await pause(REFRESH_MS, signal);
      if (!signal.aborted && !document.hidden) await update(signal);
    }
  }

  async function reload() {
    const signal = nextSignal();
    drawnAt = 0;
    element.setAttribute("aria-busy", "true");
    await update(signal);
    if (signal.aborted) return;
    element.removeAttribute("aria-busy");
    keepFresh(signal);
  }

  if (first === undefined) reload();
  else {
    draw(first);
    keepFresh(nextSignal());
  }
  return { element, reload };
}

/**
 * A refresh would take away the text that the user is selecting, the control under a click, or the one that opened a dialog.
 * @param {Element} element
 */
function isInUse(element) {
  const selection = getSelection();
  const isSelecting = selection?.type === "Range" && element.contains(selection.anchorNode);
  return (
    isSelecting ||
    element.querySelector(":is(a, button):active") !== null ||
    document.querySelector("dialog[open]") !== null
  );
}
