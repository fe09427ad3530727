// How groups and their backlogs appear in tables.

import { h } from "../lib/dom.js";
import { NONE, capital, count, duration, rate } from "../lib/format.js";
import { badge, commaSeparated, groupLink, muted, topicLink } from "./layout.js";
import { managedBadge } from "./managed.js";

/** @template Row @typedef {import("./table.js").Column<Row>} Column */

const SHOWN_TOPICS = 2;

/** @param {Api.GroupSummary} group */
export function isQueue(group) {
  return group.protocol === "share";
}

/** @satisfies {Record<string, Column<Api.GroupSummary>>} */
export const groupColumns = {
  name: {
    label: "Group",
    sort: "name",
    cell: (group) =>
      h(
        "div",
        { class: "row name" },
        groupLink(group.name),
        isQueue(group) && badge("queue", "info"),
        managedBadge(group.managed_by),
      ),
  },
  topics: {
    label: "Topics",
    cell: ({ topics, topic_count }) => [
      topic_count ? commaSeparated(topics.slice(0, SHOWN_TOPICS).map(topicLink)) : NONE,
      topic_count > SHOWN_TOPICS && muted(` and ${count(topic_count - SHOWN_TOPICS)} more`),
    ],
  },
  members: { label: "Members", kind: "number", sort: "members", cell: (group) => count(group.members) },
};

/** @satisfies {Record<string, Column<Omit<Api.TopicBacklog, "topic">>>} */
export const backlogColumns = {
  lag: { label: "Lag", kind: "number", sort: "lag", cell: ({ lag }) => count(lag) },
  age: {
    label: "Oldest unread",
    kind: "number",
    sort: "age",
    cell: ({ lag, lag_seconds }) => (lag ? duration(lag_seconds) : NONE),
  },
  read: { label: "Read", kind: "number", cell: (backlog) => rate(backlog.read_per_second) },
  cause: {
    label: "Cause",
    cell: ({ cause, lag }) => {
      if (cause) return h("span", { title: cause.text }, badge(capital(cause.kind.replaceAll("-", " ")), "warning"));
      return lag === 0 ? badge("Caught up", "good") : NONE;
    },
  },
};

export const GROUP_ORDERS = /** @type {const} */ (["name", "members", "lag", "age", "dead_letters"]);

export const usualGroupColumns = [
  groupColumns.name,
  groupColumns.topics,
  groupColumns.members,
  backlogColumns.lag,
  backlogColumns.age,
  backlogColumns.read,
  backlogColumns.cause,
];
