// What all of a group's pages share: its heading, its figures, its tabs and its deletion.

import { button, select } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { isQueue } from "../../components/group-columns.js";
import { badge, figures, pageHeader, tabs } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { managedBadge, showResourceDeletion } from "../../components/managed.js";
import { notice } from "../../components/states.js";
import { toast } from "../../components/toast.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE, count, duration, plural, rate } from "../../lib/format.js";
import { navigate } from "../../lib/router.js";
import { currentQuery, path } from "../../lib/urls.js";

/**
 * @param {AbortSignal} signal
 * @param {string} group
 */
export function loadGroup(signal, group) {
  return get("/groups/{group}", { group }, signal);
}

/**
 * @param {AbortSignal} signal
 * @param {Api.GroupDetail} first
 * @param {string} tab
 */
export function groupFrame(signal, first, tab) {
  const { name, may } = first;
  const base = path`/groups/${name}`;
  let latest = first;
  const totals = live(signal, {
    first,
    load: async (signal) => (latest = await loadGroup(signal, name)),
    render: groupFigures,
  });
  const element = [
    pageHeader(name, {
      trail: [["Groups", "/groups"]],
      badges: [
        isQueue(first) ? badge("queue", "info") : badge(`${first.protocol} protocol`),
        managedBadge(first.managed_by),
      ],
      actions: may.includes("Delete") && button("Delete", () => askToDelete(latest), { class: "quiet danger" }),
    }),
    totals.element,
    tabs(tab, [
      ["Backlog", base],
      ["Members", `${base}/members`],
      ["Partitions", `${base}/partitions`],
      isQueue(first) && ["Dead letters", `${base}/dead-letters`],
      may.includes("Read") && ["Rewind", `${base}/rewind`],
      may.includes("DescribeConfigs") && ["Configs", `${base}/configs`],
    ]),
  ];
  return { element, reload: totals.reload };
}

/**
 * Narrows a page to one of the group's topics, if it reads several.
 * @param {Api.GroupDetail} group
 * @param {(changes: {topic: string}) => unknown} narrow
 */
export function topicChooser({ by_topic }, narrow) {
  if (by_topic.length < 2) return null;
  const chooser = select([["", "All topics"], ...by_topic.map(({ topic }) => topic)], currentQuery().topic, {
    "aria-label": "Topic",
  });
  chooser.addEventListener("change", () => narrow({ topic: chooser.value }));
  return h("div", { class: "toolbar" }, chooser);
}

/** @param {Api.GroupDetail} group */
function groupFigures(group) {
  const { lag, catch_up_seconds } = group;
  const catchUp = catch_up_seconds == null ? "not catching up" : `caught up in ${duration(catch_up_seconds)}`;
  return figures([
    ["Lag", count(lag), lag ? catchUp : null],
    ["Oldest unread", lag ? duration(group.lag_seconds) : NONE],
    ["Written", rate(group.written_per_second)],
    ["Read", rate(group.read_per_second)],
    ["Members", count(group.members), group.state],
    isQueue(group) && ["Dead letters", count(group.dead_letters), "waiting"],
  ]);
}

/** @param {Api.GroupDetail} group */
function askToDelete({ name, topic_count, members, dead_letters, managed_by }) {
  if (managed_by) return showResourceDeletion(managed_by);
  ask({
    title: `Delete ${name}?`,
    content: [
      h(
        "p",
        {},
        `The group forgets its place in ${plural(topic_count, "topic")}. Consumers that use its name again start as new ones do. No record is deleted.`,
      ),
      dead_letters > 0 && notice("warning", `It has ${plural(dead_letters, "dead letter")} waiting.`),
      members > 0 && notice("warning", `It has ${plural(members, "member")}. Stop its consumers first.`),
    ],
    nameToType: name,
    verb: "Delete group",
    isDestructive: true,
    action: () => send("delete", "/groups/{group}", { group: name }),
    done: () => {
      toast(`Deleted ${name}.`);
      navigate("/groups");
    },
  });
}
