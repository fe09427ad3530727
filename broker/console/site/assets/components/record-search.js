// Runs a search or a tail of a topic, in short requests, and shows what it finds and how far it has come.

import { ApiError, get } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { bytes, count, plural, time } from "../lib/format.js";
import { latestOnly, pause } from "../lib/timing.js";
import { path, withQuery } from "../lib/urls.js";
import { button, linkButton } from "./controls.js";
import { icon } from "./icons.js";
import { card } from "./layout.js";
import { expandable, fieldPreview, recordContent, recordHeadings } from "./record.js";
import { empty, errorNotice, loading, messageOf, notice } from "./states.js";

/** @typedef {Api.Parameters<"/topics/{topic}/records", "get">} Criteria */
/** @typedef {Api.Answer<"/topics/{topic}/records", "get">} Results */

/** @typedef {{count: number, first: Results["too_large"]}} LeftOut The matches that are too large to show. */

/** The broker answers with what it has after this long, which is how progress moves. */
const STEP_MS = 400;
const FOLLOW_STEP_MS = 2000;
/** Between a tail's requests, so that a busy topic does not keep the browser busy too. */
const FOLLOW_PAUSE_MS = 100;
const RETRY_MS = 1000;
/** A tail drops its oldest rows beyond this. */
const FOLLOW_ROWS = 500;
const NAMED_LEFT_OUT = 5;

/**
 * It pauses after each `pageSize` matches, unless it follows.
 * @param {AbortSignal} pageSignal
 * @param {Criteria} criteria
 */
export function recordSearch(pageSignal, criteria, pageSize = 50) {
  const rows = h("div", { class: "records" });
  const placeholder = h("div", {}, loading());
  const summary = h("span", { role: "status", "aria-live": criteria.follow ? "off" : "polite" });
  const progress = h("progress", { "aria-label": "Share searched" });
  const control = h("div");
  const more = h("footer");
  const notices = h("div", { class: "stack" });
  const element = h(
    "div",
    { class: "stack", "aria-busy": "true" },
    notices,
    card(
      {},
      h("div", { class: "search-status" }, summary, progress, control),
      recordHeadings("Timestamp"),
      rows,
      placeholder,
      more,
    ),
  );
  const nextSignal = latestOnly(pageSignal);
  /** @type {Results | undefined} */
  let latest;
  let found = 0;
  /** @type {LeftOut} */
  const leftOut = { count: 0, first: [] };

  async function run() {
    const signal = nextSignal();
    const wanted = criteria.follow ? Infinity : found + pageSize;
    show("running");
    while (!signal.aborted && found < wanted && !isFinished()) {
      try {
        await step(Math.min(wanted - found, FOLLOW_ROWS), signal);
      } catch (error) {
        if (signal.aborted) return;
        if (!latest || !(error instanceof ApiError && error.isPassing)) {
          fill(notices, errorNotice(error));
          return show("failed");
        }
        fill(notices, notice("warning", `${messageOf(error)} Trying again from the same place.`));
        await pause(RETRY_MS, signal);
      }
    }
    if (!signal.aborted) show("paused");
  }

  /**
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  async function step(limit, signal) {
    // A tail's first answer comes at once, and fixes the place from which it follows.
    const wait_ms = criteria.follow && latest ? FOLLOW_STEP_MS : STEP_MS;
    const results = await get(
      "/topics/{topic}/records",
      { ...criteria, limit, wait_ms, cursor: latest?.next ?? undefined },
      signal,
    );
    if (signal.aborted) return;
    latest = results;
    found += results.items.length + results.too_large.length;
    leftOut.count += results.too_large.length;
    leftOut.first = [...leftOut.first, ...results.too_large].slice(0, NAMED_LEFT_OUT);
    if (criteria.follow) {
      rows.prepend(...results.items.map(recordRow).reverse());
      while (rows.childElementCount > FOLLOW_ROWS) rows.lastElementChild?.remove();
    } else rows.append(...results.items.map(recordRow));
    fill(notices, caveats(results), tooLarge(leftOut));
    show("running");
    if (results.unavailable.length && !results.items.length) await pause(RETRY_MS, signal);
    else if (criteria.follow) await pause(FOLLOW_PAUSE_MS, signal);
  }

  function isFinished() {
    return latest !== undefined && latest.next == null;
  }

  function stop() {
    nextSignal();
    show("stopped");
  }

  /** @type {string | undefined} */
  let shownState;

  /** @param {"running" | "paused" | "stopped" | "failed"} state */
  function show(state) {
    const isRunning = state === "running";
    if (latest || !isRunning) element.removeAttribute("aria-busy");
    const lead = {
      running: criteria.follow ? "Following" : "Searching",
      stopped: "Stopped",
      failed: "Failed",
      paused: "",
    }[state];
    fill(
      summary,
      lead && h("b", { class: isRunning && "pulse" }, `${lead}. `),
      latest ? extent(latest, found, criteria) : "Nothing searched yet.",
    );
    progress.hidden =
      Boolean(criteria.follow) || !latest || isFinished() || state === "paused" || latest.unavailable.length > 0;
    progress.value = latest?.searched.total ? latest.searched.records / latest.searched.total : 0;
    fill(placeholder, found === 0 && nothingYet(isRunning));
    if (state === shownState) return;
    shownState = state;
    const resume = state === "failed" ? "Try again" : "Continue";
    refill(
      control,
      isRunning
        ? button([icon("stop"), "Stop"], stop, { class: "small" })
        : state !== "paused" && button(resume, run, { class: "small" }),
    );
    refill(more, state === "paused" && !isFinished() && button("Show more", run));
  }

  /** @param {boolean} isRunning */
  function nothingYet(isRunning) {
    if (!latest) return isRunning && loading();
    if (criteria.follow)
      return empty(
        isRunning ? "Waiting for records" : "No records came",
        "New records appear here, the newest on top.",
      );
    if (!isFinished()) return empty("No match so far", "Part of the topic has not been searched yet.");
    return latest.searched.total
      ? empty("No record matches", "Keys and text are compared exactly, with their case.")
      : empty("No records", "There are none in this range.");
  }

  run();
  return element;
}

/**
 * @param {Results} results
 * @param {number} found
 * @param {Criteria} criteria
 */
function extent({ searched, next, unavailable, held_back }, found, { follow }) {
  const all = plural(searched.total, "record");
  const isWhole = unavailable.length === 0 && held_back.length === 0;
  const isUpToDate = next == null || (follow && searched.records >= searched.total);
  const share = isUpToDate ? `${isWhole && !follow ? "all " : ""}${all}` : `${count(searched.records)} of ${all}`;
  const kept = follow && found > FOLLOW_ROWS ? ` The last ${FOLLOW_ROWS} are shown.` : "";
  return `Found ${count(found)}. Searched ${share} (${bytes(searched.bytes)}).${kept}`;
}

/**
 * All that may make the results less than the whole truth.
 * @param {Results} results
 */
function caveats({ searched, unavailable, held_back }) {
  const reasons = [...new Set(unavailable.map(({ why }) => why))];
  /** @param {number[]} numbers */
  const partitions = (numbers) =>
    `${numbers.length > 1 ? "partitions" : "partition"} ${numbers.slice(0, 20).join(", ")}${numbers.length > 20 ? " and more" : ""}`;
  return [
    reasons
      .slice(0, 3)
      .map((why) =>
        notice(
          "warning",
          `Still to be searched: ${partitions(unavailable.filter((it) => it.why === why).map((it) => it.partition))}, since ${why}.`,
        ),
      ),
    held_back.length > 0 &&
      notice("info", `An open transaction holds back the newest records of ${partitions(held_back)}.`),
    searched.unreadable > 0 &&
      notice("warning", `The filter could not read ${plural(searched.unreadable, "record")}, and left that out.`),
    searched.expired > 0 &&
      notice("warning", `${plural(searched.expired, "record")} expired before the search came that far.`),
  ];
}

/** @param {LeftOut} leftOut */
function tooLarge({ count: total, first }) {
  const places = first.map(({ partition, offset }) => `${partition} @ ${offset}`).join(", ");
  const lead = `${plural(total, "match is", "matches are")} too large to show here: ${places}${total > first.length ? " and more" : ""}. `;
  return total > 0 && notice("warning", lead, h("code", {}, "tailrace consume"), " reads records of any size.");
}

/** @param {Api.Record} record */
function recordRow(record) {
  const { topic, partition, offset, key } = record;
  const records = path`/topics/${topic}/records`;
  return expandable(
    [
      h("span", { class: "when" }, time(record.timestamp)),
      h("span", { class: "place", title: `Partition ${partition}, offset ${offset}` }, `${partition} @ ${offset}`),
      h("span", { class: "key" }, fieldPreview(record.key, record.decoded_key)),
      h("span", { class: "value" }, fieldPreview(record.value, record.decoded_value)),
    ],
    () => [
      recordContent(record),
      h(
        "div",
        { class: "row" },
        linkButton("Who has read it?", `${records}/${partition}/${offset}`),
        key &&
          linkButton(
            "All with this key",
            withQuery(records, typeof key === "string" ? { key } : { key_base64: key.base64 }),
          ),
      ),
    ],
  );
}
