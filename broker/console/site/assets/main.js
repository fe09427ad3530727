// Starts the console: the login form if the broker asks for one, and otherwise the shell and its pages.

import { applyTheme, shell } from "./components/shell.js";
import { failure, loading } from "./components/states.js";
import { toasts } from "./components/toast.js";
import { ApiError, apiEvents, forgetToken, hasToken } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { startRouter } from "./lib/router.js";
import { loadSession } from "./lib/session.js";
import { loginPage } from "./pages/login.js";
import { routes } from "./routes.js";

let running = new AbortController();

async function start() {
  stop();
  fill(document.body, h("main", { class: "alone", "aria-busy": "true" }, loading()));
  try {
    await loadSession();
  } catch (error) {
    const needsLogin = error instanceof ApiError && error.status === 401;
    if (!needsLogin) fill(document.body, h("main", { class: "alone" }, failure(error, start, "h1")));
    return;
  }
  const { element, outlet, onNavigate } = shell(() => askForLogin({ hasExpired: false }));
  fill(document.body, element, toasts);
  await startRouter({ routes, outlet, onNavigate, signal: running.signal });
}

function stop() {
  running.abort();
  running = new AbortController();
}

/** @param {{hasExpired: boolean}} options */
function askForLogin({ hasExpired }) {
  stop();
  forgetToken();
  document.title = "Log in · Tailrace";
  fill(document.body, loginPage({ hasExpired, onLogin: start }));
  document.querySelector("input")?.focus();
}

apiEvents.addEventListener("unauthorized", () => {
  if (!document.querySelector(".login")) askForLogin({ hasExpired: hasToken() });
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const search = document.querySelector("main input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

applyTheme();
start();
