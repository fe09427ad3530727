// The topics that hold timers or half messages.

import { badge, pageHeader, topicLink } from "../components/layout.js";
import { empty } from "../components/states.js";
import { pagedTable } from "../components/table.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { path } from "../lib/urls.js";

/** @param {AbortSignal} signal */
export function timersPage(signal) {
  const list = pagedTable(signal, {
    label: "Topics with timers",
    load: (page, signal) => get("/timers", page, signal),
    columns: [
      {
        label: "Topic",
        cell: ({ topic, obstacle }) => [
          h("a", { class: "name", href: path`/topics/${topic}/timers` }, topic),
          obstacle && h("small", {}, sentence(obstacle)),
        ],
      },
      { label: "Target", cell: ({ target }) => topicLink(target) },
      { label: "Pending", kind: "number", cell: ({ counts }) => count(counts?.pending) },
      { label: "Overdue", kind: "number", cell: ({ counts }) => alarming(counts?.overdue) },
      { label: "Undecided", kind: "number", cell: ({ counts }) => count(counts?.undecided) },
      { label: "Parked", kind: "number", cell: ({ counts }) => alarming(counts?.parked) },
      { label: "Delivered", kind: "number", cell: ({ counts }) => count(counts?.delivered) },
      { label: "Cancelled", kind: "number", cell: ({ counts }) => count(counts?.cancelled) },
    ],
    empty: () =>
      empty("No timers", "Schedule topics appear here, and topics that get RocketMQ's delayed or half messages."),
  });
  return [
    pageHeader("Timers", { about: "Records that wait for their time, and half messages that wait for a decision." }),
    list.element,
  ];
}

/** @param {number | undefined} figure */
function alarming(figure) {
  return figure ? badge(count(figure), "warning") : count(figure);
}
