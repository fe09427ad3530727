// The lists of groups and of queues.

import { searchBox } from "../components/controls.js";
import { GROUP_ORDERS, backlogColumns, groupColumns, usualGroupColumns } from "../components/group-columns.js";
import { groupLink, pageHeader } from "../components/layout.js";
import { managedBadge } from "../components/managed.js";
import { empty } from "../components/states.js";
import { pagedTable } from "../components/table.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { currentQuery, isOn, oneOf, path } from "../lib/urls.js";

/** @param {AbortSignal} signal */
export function groupsPage(signal) {
  const none = () => empty("No groups", "A group appears when its first consumer joins or commits.");
  return [pageHeader("Groups"), groupList(signal, { noun: "group", columns: usualGroupColumns, none })];
}

/** @param {AbortSignal} signal */
export function queuesPage(signal) {
  return [
    pageHeader("Queues", { about: "Groups whose consumers finish records one by one, with retries and dead letters." }),
    groupList(signal, {
      noun: "queue",
      only: { protocol: "share" },
      none: () => empty("No queues", "A queue appears when a Kafka share consumer or a RocketMQ consumer first reads."),
      columns: [
        {
          label: "Queue",
          sort: "name",
          cell: (queue) => h("div", { class: "row name" }, groupLink(queue.name), managedBadge(queue.managed_by)),
        },
        groupColumns.topics,
        groupColumns.members,
        backlogColumns.lag,
        backlogColumns.age,
        { label: "Dead letters", kind: "number", sort: "dead_letters", cell: deadLetters },
        backlogColumns.cause,
      ],
    }),
  ];
}

/** @param {Api.GroupSummary} queue */
function deadLetters({ name, dead_letters }) {
  if (!dead_letters) return "0";
  return h("a", { class: "badge danger", href: path`/groups/${name}/dead-letters` }, `${count(dead_letters)} waiting`);
}

/**
 * @param {AbortSignal} signal
 * @param {object} options
 * @param {string} options.noun
 * @param {{protocol?: "share", topic?: string}} [options.only]
 * @param {import("../components/table.js").Column<Api.GroupSummary>[]} options.columns
 * @param {() => Node} options.none
 */
export function groupList(signal, { noun, only, columns, none }) {
  const list = pagedTable(signal, {
    label: "Groups",
    load: (page, signal) => {
      const { search, sort } = currentQuery();
      return get(
        "/groups",
        { ...page, ...only, search, sort: oneOf(sort, GROUP_ORDERS), descending: isOn("descending") },
        signal,
      );
    },
    columns,
    empty: () => (currentQuery().search ? empty(`No ${noun} matches`, "Try a shorter part of its name.") : none()),
  });
  return [h("div", { class: "toolbar" }, searchBox(signal, `Find a ${noun}`, "search", list.narrow)), list.element];
}
