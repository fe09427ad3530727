// A chart of figures over time, drawn as SVG. The pointer or the arrow keys pick the point that the legend shows.

import { fill, h, svg } from "../lib/dom.js";
import { timeToSecond } from "../lib/format.js";
import { empty } from "./states.js";

const WIDTH = 1000;
const HEIGHT = 100;
const TIME_LABELS = 4;

/**
 * @template {{time_ms: number}} Point
 * @param {object} options
 * @param {string} options.label
 * @param {Point[]} options.points Oldest first.
 * @param {{label: string, tone: string, value: (point: Point) => number | null | undefined}[]} options.series
 * @param {(value: number | null | undefined) => string} options.format
 * @param {boolean} [options.isBytes] Puts the scale's marks at round numbers of KiB, MiB and so on.
 */
export function chart({ label, points, series, format, isBytes }) {
  const [first, last] = [points[0], points.at(-1)];
  if (!first || !last || first === last)
    return empty("No history yet", "The brokers gather it as they run, and keep the last hour.");
  const span = last.time_ms - first.time_ms;
  const top = roundUp(Math.max(2, ...series.flatMap(({ value }) => points.map((point) => value(point) ?? 0))), isBytes);
  /** @param {Point} point */
  const x = (point) => ((point.time_ms - first.time_ms) / span) * WIDTH;

  const shapes = series.map(({ tone, value }) => {
    const stretches = unbroken(
      points.map((point) => {
        const figure = value(point);
        return figure == null ? null : { x: x(point), y: HEIGHT * (1 - figure / top) };
      }),
    );
    return svg("g", { class: tone }, stretches.flatMap(lineAndArea));
  });
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => svg("path", { class: "grid", d: `M0 ${y}H${WIDTH}` }));
  const cursor = svg("path", { class: "cursor" });
  const legend = h("div", { class: "legend" });
  const plot = h(
    "div",
    {
      class: "plot",
      tabindex: 0,
      role: "slider",
      "aria-label": label,
      "aria-valuemin": 0,
      "aria-valuemax": points.length - 1,
    },
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      grid,
      shapes,
      cursor,
    ),
  );

  let picked = 0;
  /** @param {number} index */
  const pick = (index) => {
    picked = Math.max(0, Math.min(points.length - 1, index));
    const point = points[picked] ?? last;
    const when = point === last ? "now" : clock(point.time_ms, true);
    cursor.setAttribute("d", point === last ? "" : `M${x(point)} 0V${HEIGHT}`);
    fill(
      legend,
      series.map((it) => h("span", { class: `key ${it.tone}` }, it.label, h("b", {}, format(it.value(point))))),
      h("span", { class: "when" }, when),
    );
    plot.dataset.pickedMs = point === last ? "" : String(point.time_ms);
    plot.setAttribute("aria-valuenow", String(picked));
    plot.setAttribute(
      "aria-valuetext",
      `${when}: ${series.map((it) => `${it.label} ${format(it.value(point))}`).join(", ")}`,
    );
  };
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    const distances = points.map((point) => Math.abs(x(point) / WIDTH - (event.clientX - box.left) / box.width));
    pick(distances.indexOf(Math.min(...distances)));
  });
  plot.addEventListener("pointerleave", () => pick(Infinity));
  plot.addEventListener("keydown", (event) => {
    const target = { ArrowLeft: picked - 1, ArrowRight: picked + 1, Home: 0, End: Infinity }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    pick(target);
  });
  const pickedBefore = points.findIndex((point) => point.time_ms >= pickedMs(label));
  pick(pickedBefore < 0 ? Infinity : pickedBefore);

  const times = Array.from({ length: TIME_LABELS }, (_, i) =>
    clock(first.time_ms + (span * i) / (TIME_LABELS - 1), span < 300_000),
  );
  return h(
    "div",
    { class: "chart" },
    legend,
    h(
      "div",
      { class: "y-axis", "aria-hidden": "true" },
      [top, top / 2, 0].map((mark) => h("span", {}, format(mark))),
    ),
    plot,
    h(
      "div",
      { class: "x-axis", "aria-hidden": "true" },
      times.map((text) => h("span", {}, text)),
    ),
  );
}

/**
 * The time that the user is looking at in the chart that a refresh is about to replace.
 * @param {string} label
 */
function pickedMs(label) {
  const before = document.querySelector(`.plot[aria-label="${label}"]:is(:hover, :focus)`);
  return Number(before?.getAttribute("data-picked-ms") || Infinity);
}

/** @typedef {{x: number, y: number}} Spot */

/**
 * A figure that is not known leaves a gap, since a line through it would be made up.
 * @param {(Spot | null)[]} spots
 */
function unbroken(spots) {
  /** @type {Spot[][]} */
  const stretches = [[]];
  for (const spot of spots) {
    if (spot) stretches.at(-1)?.push(spot);
    else stretches.push([]);
  }
  return stretches.filter((stretch) => stretch.length);
}

/** @param {Spot[]} spots */
function lineAndArea(spots) {
  const line = `M${spots.map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}h0`;
  return [
    svg("path", { class: "area", d: `${line}V${HEIGHT}H${spots[0]?.x}Z` }),
    svg("path", { class: "line", d: line }),
  ];
}

/**
 * The next number whose half is round too.
 * @param {number} value
 * @param {boolean} [isBytes]
 */
function roundUp(value, isBytes) {
  const unit = isBytes ? 1024 ** Math.floor(Math.log(value) / Math.log(1024)) : 1;
  const scale = unit * 10 ** Math.floor(Math.log10(value / unit));
  return scale * ([1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * scale >= value) ?? 10);
}

/**
 * @param {number} ms
 * @param {boolean} withSeconds
 */
function clock(ms, withSeconds) {
  return timeToSecond(ms).slice(11, withSeconds ? 19 : 16);
}
