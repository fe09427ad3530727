// The backup's lists: bad objects, holes, deleted topics and those that are left out.

import { button } from "../../components/controls.js";
import { badge, card, muted, padded, topicLink } from "../../components/layout.js";
import { askToRestore, mayRestore } from "../../components/restore.js";
import { table } from "../../components/table.js";
import { h } from "../../lib/dom.js";
import { count, fromNow, sentence, timeToSecond } from "../../lib/format.js";

const SHOWN_ROWS = 100;
/** One object can hold a little of every partition. */
const SHOWN_RANGES = 10;

/**
 * Nothing if there are no rows.
 * @template Row
 * @param {string} title
 * @param {import("../../lib/dom.js").Child} about
 * @param {Row[]} rows
 * @param {(import("../../components/table.js").Column<Row> | false)[]} columns
 */
function list(title, about, rows, columns, command = "tailrace backup status -o json") {
  const more = rows.length - SHOWN_ROWS;
  return (
    rows.length > 0 &&
    card(
      { title },
      padded(h("p", { class: "muted" }, about)),
      table(title, rows.slice(0, SHOWN_ROWS), columns),
      more > 0 && h("footer", {}, muted(`And ${count(more)} more, which `, h("code", {}, command), " lists.")),
    )
  );
}

/** @param {Api.HeldRecords} held */
function offsets({ first_offset, last_offset }) {
  return `${count(first_offset)} to ${count(last_offset)}`;
}

/** @param {Api.BadObject} object */
function heldBy({ held }) {
  if (held.length === 0) return muted("No offsets to show");
  const more = held.length - SHOWN_RANGES;
  return [
    held.slice(0, SHOWN_RANGES).map((it) => h("div", {}, `${it.topic}-${it.partition}: offsets ${offsets(it)}`)),
    more > 0 && h("small", {}, `And ${count(more)} more`),
  ];
}

/**
 * @param {string} title
 * @param {string} about
 * @param {Api.BadObject[]} objects
 * @param {string} [command] What lists them all.
 */
export function badObjects(title, about, objects, command) {
  /** @param {Api.BadObject} object */
  const fault = ({ damage }) => [
    badge(damage == null ? "missing" : "damaged", "danger"),
    damage != null && h("small", {}, sentence(damage)),
  ];
  return list(
    title,
    about,
    objects,
    [
      { label: "Object", kind: "wide", cell: ({ key }) => h("span", { class: "mono" }, key) },
      { label: "Fault", cell: fault },
      { label: "It held", kind: "wide", cell: heldBy },
    ],
    command,
  );
}

/** @param {Api.BackupReport} report */
export function holes({ holes }) {
  return list(
    "Holes",
    "Retention took these records from a nearly full disk before the bucket had them. No restore has them.",
    holes.toSorted((a, b) => b.time_ms - a.time_ms),
    [
      { label: "Topic", cell: ({ records }) => records.topic },
      { label: "Partition", kind: "number", cell: ({ records }) => records.partition },
      { label: "Offsets", kind: "number", cell: ({ records }) => offsets(records) },
      { label: "Lost at", cell: (hole) => timeToSecond(hole.time_ms) },
    ],
  );
}

/** @param {Api.BackupReport} report */
export function deletedTopics({ deleted_topics }) {
  /** @param {(typeof deleted_topics)[number]} topic */
  const restore = ({ name, last_point_ms }) =>
    button("Restore", () => askToRestore({ topic: name, name, lastPointMs: last_point_ms }), {
      class: "small",
      "aria-label": `Restore ${name}`,
    });
  return list("Deleted topics", "The backup has these until its retention ends.", deleted_topics, [
    { label: "Topic", cell: ({ name }) => h("span", { class: "name" }, name) },
    { label: "Last point", cell: ({ last_point_ms: ms }) => [timeToSecond(ms), h("small", {}, fromNow(ms))] },
    mayRestore() && { label: "Actions", kind: "actions", cell: restore },
  ]);
}

/** @param {Api.BackupReport} report */
export function leftOut({ left_out }) {
  const about = ["These have ", h("code", {}, "tailrace.backup.enable=false"), ", so the backup lacks their records."];
  return list("Left out", about, left_out, [{ label: "Topic", cell: topicLink }]);
}
