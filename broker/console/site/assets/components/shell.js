// What surrounds every page: the navigation, the theme and the user.

import { hasToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { mayOnCluster, session } from "../lib/session.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";

const THEME = "tailrace.theme";

/** @param {() => void} logOut */
export function shell(logOut) {
  const seesCluster = mayOnCluster("Describe");
  const links = [
    h("a", { href: "/" }, icon("overview"), "Overview"),
    h("a", { href: "/topics" }, icon("topics"), "Topics"),
    h("a", { href: "/groups" }, icon("groups"), "Groups"),
    h("a", { href: "/queues" }, icon("queues"), "Queues"),
    h("a", { href: "/timers" }, icon("timers"), "Timers"),
    ...(seesCluster ? [h("a", { href: "/brokers" }, icon("brokers"), "Brokers")] : []),
    ...(seesCluster ? [h("a", { href: "/backup" }, icon("backup"), "Backup")] : []),
    h("a", { href: seesCluster ? "/access/users" : "/access/check" }, icon("access"), "Access"),
  ];
  const outlet = h("main", { class: "stack", tabindex: -1 });
  /** @param {boolean} isOpen */
  const setMenu = (isOpen) => menuButton.setAttribute("aria-expanded", String(isOpen));
  /** @type {HTMLButtonElement} */
  const menuButton = button([icon("menu"), "Menu"], () => setMenu(menuButton.ariaExpanded !== "true"), {
    class: "menu-button quiet",
  });

  const element = h(
    "div",
    { class: "shell" },
    h(
      "header",
      { class: "sidebar" },
      button("Skip to the content", () => outlet.focus(), { class: "skip" }),
      h("div", { class: "brand" }, logo(), "Tailrace"),
      menuButton,
      h("nav", { "aria-label": "Main" }, links),
      h(
        "div",
        { class: "sidebar-foot" },
        button([icon("theme"), "Switch theme"], switchTheme, { class: "quiet" }),
        session.has_logins &&
          (hasToken()
            ? button([icon("leave"), h("span", {}, `Log out ${session.user}`)], logOut, { class: "quiet" })
            : h("small", {}, `Logged in as ${session.user}`)),
        h(
          "small",
          { title: `Cluster ${session.cluster_id}` },
          `Version ${session.version} · via broker ${session.broker}`,
        ),
      ),
    ),
    outlet,
  );

  function onNavigate() {
    setMenu(false);
    const here = section(location.pathname.replace("/new-topic", "/topics"));
    for (const link of links) link.ariaCurrent = section(link.pathname) === here ? "page" : null;
  }

  return { element, outlet, onNavigate };
}

export function logo() {
  return h("img", { src: "/assets/icon.svg", alt: "", width: 28, height: 28 });
}

/** @param {string} pathname */
function section(pathname) {
  return pathname.split("/")[1];
}

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system";
}

/** Switching back forgets the choice, so that the console follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}
