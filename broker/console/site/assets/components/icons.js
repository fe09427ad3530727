// Line icons on a grid of 24. They are decoration: the text beside one says what it means.

import { svg } from "../lib/dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const PATHS = {
  overview: "M3 12h4l3-7 4 14 3-7h4",
  topics: "M4 6h16M4 12h11M4 18h14",
  groups: "M9 5a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM3 20a6 6 0 0 1 12 0M16 5.2a3 3 0 0 1 0 5.6M18 15a6 6 0 0 1 3 5",
  queues: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  timers: `${RING}M12 7v5l3 2`,
  brokers: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  backup: "M3 4h18v5H3zM5 9v11h14V9M10 13h4",
  access: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM9 12l2 2 4-4",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  plus: "M12 5v14M5 12h14",
  good: `${RING}M8 12l3 3 5-6`,
  info: `${RING}M12 11v5M12 8h.01`,
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
  danger: `${RING}M12 7v6M12 16h.01`,
  follow: "M7 5l12 7-12 7z",
  stop: "M6 6h12v12H6z",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  copy: "M9 9h11v11H9zM15 5V4H4v11h1",
  chevron: "M9 6l6 6-6 6",
  theme: "M20 14A8 8 0 0 1 10 4a8 8 0 1 0 10 10z",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  managed: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  menu: "M4 7h16M4 12h16M4 17h16",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
