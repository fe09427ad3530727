// Draws the page that the address names, and follows links without reloading.

import { failure, loading } from "../components/states.js";
import { ApiError } from "./api.js";
import { fill, refill } from "./dom.js";
import { latestOnly } from "./timing.js";

/**
 * A page gets a signal that aborts when the user leaves it, and the variable segments of its path.
 * @typedef {(signal: AbortSignal, ...segments: string[]) => Promise<Child> | Child} Page
 * @typedef {import("./dom.js").Child} Child
 */

/** The old page stays for this long, so that a quick step does not flicker. */
const LOADING_DELAY_MS = 150;

/** @type {(isNewPlace: boolean) => Promise<void>} */
let draw;

/** @param {string} address */
export function navigate(address) {
  if (address === location.pathname + location.search) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  return draw(true);
}

/** Draws the present page afresh, as after a change. */
export function redraw() {
  return draw(false);
}

/**
 * @param {object} options
 * @param {Record<string, Page>} options.routes By path, in which `*` stands for one segment.
 * @param {HTMLElement} options.outlet
 * @param {() => void} options.onNavigate
 * @param {AbortSignal} options.signal Stops the router and its page.
 */
export function startRouter({ routes, outlet, onNavigate, signal }) {
  const nextSignal = latestOnly(signal);
  let drawnPath = location.pathname;

  draw = async (isNewPlace) => {
    const pageSignal = nextSignal();
    const hasMoved = isNewPlace && drawnPath !== location.pathname;
    drawnPath = location.pathname;
    onNavigate();
    for (const dialog of document.querySelectorAll("dialog")) if (isNewPlace) dialog.close();
    outlet.setAttribute("aria-busy", "true");
    const timer = setTimeout(() => hasMoved && !pageSignal.aborted && fill(outlet, loading()), LOADING_DELAY_MS);
    const content = await render(routes, pageSignal).catch((error) => failure(error, redraw, "h1"));
    clearTimeout(timer);
    if (pageSignal.aborted) return;
    const isTabChange = document.activeElement?.closest(".tabs") != null;
    refill(outlet, content);
    outlet.removeAttribute("aria-busy");
    document.title = `${outlet.querySelector("h1")?.textContent} · Tailrace`;
    if (hasMoved && !isTabChange) {
      outlet.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  };

  addEventListener("popstate", () => draw(true), { signal });
  addEventListener("click", followLink, { signal });
  fill(outlet, loading());
  return draw(false);
}

/**
 * @param {Record<string, Page>} routes
 * @param {AbortSignal} signal
 */
async function render(routes, signal) {
  const segments = location.pathname.replace(/(.)\/$/, "$1").split("/");
  for (const [pattern, page] of Object.entries(routes)) {
    const parts = pattern.split("/");
    if (parts.length !== segments.length || parts.some((part, i) => part !== "*" && part !== segments[i])) continue;
    return page(signal, ...segments.filter((_, i) => parts[i] === "*").map(decodeURIComponent));
  }
  throw new ApiError(404, "The console has no page at this address.");
}

/** @param {MouseEvent} event */
function followLink(event) {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const isPlainClick = !(event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (!link || !isPlainClick || event.defaultPrevented || link.download || link.origin !== location.origin) return;
  event.preventDefault();
  navigate(link.pathname + link.search);
}
