// The list of topics.

import { checkbox, linkButton, searchBox } from "../components/controls.js";
import { icon } from "../components/icons.js";
import { pageHeader, topicLink } from "../components/layout.js";
import { sizeCell } from "../components/size.js";
import { empty } from "../components/states.js";
import { pagedTable } from "../components/table.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, rate } from "../lib/format.js";
import { session } from "../lib/session.js";
import { currentQuery, isOn, oneOf } from "../lib/urls.js";
import { topicBadges } from "./topic/frame.js";

const ORDERS = /** @type {const} */ (["name", "partitions", "bytes", "records", "written", "lag"]);

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const list = pagedTable(signal, {
    label: "Topics",
    load: (page, signal) => {
      const { search, sort } = currentQuery();
      return get(
        "/topics",
        { ...page, search, internal: isOn("internal"), sort: oneOf(sort, ORDERS), descending: isOn("descending") },
        signal,
      );
    },
    columns: [
      {
        label: "Topic",
        sort: "name",
        cell: (topic) => h("div", { class: "row name" }, topicLink(topic.name), topicBadges(topic)),
      },
      { label: "Partitions", kind: "number", sort: "partitions", cell: (topic) => count(topic.partitions) },
      { label: "Replicas", kind: "number", cell: (topic) => count(topic.replicas) },
      { label: "Records", kind: "number", sort: "records", cell: (topic) => count(topic.records) },
      { label: "Size", kind: "number", sort: "bytes", cell: sizeCell },
      { label: "Written", kind: "number", sort: "written", cell: (topic) => rate(topic.written_per_second) },
      { label: "Groups", kind: "number", cell: (topic) => count(topic.readers) },
      { label: "Lag", kind: "number", sort: "lag", cell: (topic) => count(topic.lag) },
    ],
    empty: () =>
      currentQuery().search
        ? empty("No topic matches", "Try a shorter part of its name.")
        : empty("No topics", "Those that you may see are listed here."),
  });
  return [
    pageHeader("Topics", {
      actions: session.may_create_topics && linkButton([icon("plus"), "New topic"], "/new-topic", "primary"),
    }),
    h(
      "div",
      { class: "toolbar" },
      searchBox(signal, "Find a topic", "search", list.narrow),
      checkbox("Show internal topics", isOn("internal"), (internal) => list.narrow({ internal })),
    ),
    list.element,
  ];
}
