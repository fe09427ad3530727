// Draws the page that the address names, and follows links without reloading.

import { failure, loading } from "../components/states.js";
import { ApiError } from "./api.js";
import { h, refill } from "./dom.js";
import { latestOnly } from "./timing.js";

/**
 * A page gets a signal that aborts when the user leaves it, and the variable segments of its path.
 * @typedef {(signal: AbortSignal, ...segments: string[]) => Promise<Child> | Child} Page
 * @typedef {import("./dom.js").Child} Child
 */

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
  const heading = () => outlet.querySelector("h1")?.textContent;
  const waiting = h("div", { class: "page-loading" }, loading());

  draw = async (isNewPlace) => {
    const pageSignal = nextSignal();
    onNavigate();
    if (isNewPlace) for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    outlet.setAttribute("aria-busy", "true");
    outlet.append(waiting);
    const content = await render(routes, pageSignal).catch((error) => failure(error, redraw, "h1"));
    if (pageSignal.aborted) return;
    const before = heading();
    refill(outlet, content);
    outlet.removeAttribute("aria-busy");
    document.title = `${heading()} · Tailrace`;
    // Within one subject, as between a topic's tabs, the focus stays on the control that was used.
    if (isNewPlace && heading() !== before) {
      outlet.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  };

  addEventListener("popstate", () => draw(true), { signal });
  addEventListener("click", followLink, { signal });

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
