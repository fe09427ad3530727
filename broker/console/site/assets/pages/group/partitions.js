// Where a group stands in each partition.

import { isQueue } from "../../components/group-columns.js";
import { topicLink } from "../../components/layout.js";
import { empty } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE, count, duration, rate } from "../../lib/format.js";
import { currentQuery, path, withQuery } from "../../lib/urls.js";
import { groupFrame, loadGroup, topicChooser } from "./frame.js";

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function positionsPage(signal, name) {
  const group = await loadGroup(signal, name);
  const list = pagedTable(signal, {
    label: "Partitions",
    load: (page, signal) =>
      get("/groups/{group}/partitions", { group: name, topic: currentQuery().topic, ...page }, signal),
    columns: [
      { label: "Topic", cell: ({ topic }) => topicLink(topic) },
      { label: "Partition", kind: "number", cell: ({ partition }) => partition },
      { label: "Next offset", kind: "number", cell: nextOffset },
      { label: "End", kind: "number", cell: (position) => count(position.high_watermark) },
      { label: "Lag", kind: "number", cell: (position) => count(position.lag) },
      { label: "Oldest unread", kind: "number", cell: ({ lag, lag_seconds }) => (lag ? duration(lag_seconds) : NONE) },
      { label: "Read", kind: "number", cell: (position) => rate(position.read_per_second) },
      isQueue(group) && { label: "In flight", kind: "number", cell: ({ queue }) => count(queue?.in_flight) },
      isQueue(group) && { label: "To retry", kind: "number", cell: ({ queue }) => count(queue?.waiting) },
      !isQueue(group) && {
        label: "Consumer",
        cell: ({ member }) => (member ? [member.client_id, h("small", {}, member.host)] : NONE),
      },
    ],
    empty: () => empty("No partitions", "The group has neither offsets nor members in a topic that you may see."),
  });
  return [groupFrame(signal, group, "Partitions").element, topicChooser(group, list.narrow), list.element];
}

/** @param {Api.PositionReport} position */
function nextOffset({ topic, partition, committed, lag, open_transaction }) {
  const unread = withQuery(path`/topics/${topic}/records`, { partition, from_offset: committed });
  return [
    lag && committed != null
      ? h("a", { href: unread, title: "Show the unread records" }, count(committed))
      : count(committed),
    open_transaction != null && h("small", {}, "waits for a transaction"),
  ];
}
