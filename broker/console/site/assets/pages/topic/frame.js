// What all of a topic's pages share: its heading, its figures, its tabs and its deletion.

import { button, linkButton } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { icon } from "../../components/icons.js";
import { badge, commaSeparated, figures, pageHeader, tabs, topicLink } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { managedBadge, showResourceDeletion } from "../../components/managed.js";
import { askToRestore, mayRestore } from "../../components/restore.js";
import { remoteShare, wholeSize } from "../../components/size.js";
import { notice, prose } from "../../components/states.js";
import { toast } from "../../components/toast.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, plural, rate } from "../../lib/format.js";
import { navigate } from "../../lib/router.js";
import { session } from "../../lib/session.js";
import { path } from "../../lib/urls.js";

const SHOWN_RELATIVES = 5;

/**
 * @param {AbortSignal} signal
 * @param {string} topic
 */
export function loadTopic(signal, topic) {
  return get("/topics/{topic}", { topic }, signal);
}

/**
 * @param {AbortSignal} signal
 * @param {Api.TopicDetail} topic
 * @param {string} tab
 */
export function topicFrame(signal, topic, tab) {
  const { name, kind, may } = topic;
  const base = path`/topics/${name}`;
  const mayRead = may.includes("Read");
  const actions = [
    kind !== "internal" &&
      may.includes("Delete") &&
      button("Delete", () => askToDelete(topic), { class: "quiet danger" }),
    (kind === "plain" || kind === "schedule") &&
      mayRestore() &&
      button("Restore", () => askToRestore({ topic: name, name: `${name}-restored` })),
    kind === "plain" && mayRead && session.may_create_topics && linkButton("New view", `${base}/new-view`),
    mayProduce(topic) && linkButton([icon("plus"), "Produce"], `${base}/produce`, "primary"),
  ];
  return [
    pageHeader(name, { trail: [["Topics", "/topics"]], badges: topicBadges(topic), about: relatives(topic), actions }),
    live(signal, { first: topic, load: (signal) => loadTopic(signal, name), render: totals }).element,
    tabs(tab, [
      mayRead && ["Records", `${base}/records`],
      topic.filter != null && ["Filter", `${base}/filter`],
      mayRead && (kind === "plain" || kind === "schedule") && ["Timers", `${base}/timers`],
      ["Partitions", `${base}/partitions`],
      ["Groups", `${base}/groups`],
      may.includes("DescribeConfigs") && ["Configs", `${base}/configs`],
    ]),
  ];
}

/** @param {Api.TopicDetail} topic */
export function mayProduce({ kind, may }) {
  return (kind === "plain" || kind === "schedule") && may.includes("Write");
}

/** @param {Api.TopicSummary} topic */
export function topicBadges({ kind, offline_partitions, under_replicated_partitions, managed_by }) {
  return [
    kind !== "plain" && badge(kind, kind === "internal" ? "plain" : "info"),
    managedBadge(managed_by),
    offline_partitions > 0 && badge(`${count(offline_partitions)} offline`, "danger"),
    under_replicated_partitions > 0 && badge(`${count(under_replicated_partitions)} under-replicated`, "warning"),
  ];
}

/** @param {Api.TopicDetail} topic */
function totals(topic) {
  const stores = topic.kind !== "view";
  return figures([
    stores && ["Records", count(topic.records)],
    stores && ["Size", wholeSize(topic), remoteShare(topic)],
    stores && ["Written", rate(topic.written_per_second)],
    ["Partitions", count(topic.partitions), plural(topic.replicas, "replica")],
    ["Largest lag", count(topic.lag), plural(topic.readers, "group")],
  ]);
}

/** @param {Api.TopicDetail} topic */
function relatives({ source, target, filter, views, schedules }) {
  /** @param {string[]} names */
  const some = (names) => [
    ...commaSeparated(names.slice(0, SHOWN_RELATIVES).map(topicLink)),
    names.length > SHOWN_RELATIVES ? " and more. " : ". ",
  ];
  const parts = [
    source != null && [
      "The records of ",
      topicLink(source),
      ...(filter ? [" where ", h("code", {}, filter)] : [" that match a filter."]),
    ],
    target != null && ["Its records go to ", topicLink(target), " when they are due. "],
    views.length > 0 && ["Views: ", ...some(views)],
    schedules.length > 0 && ["Gets the timers of ", ...some(schedules)],
  ];
  return parts.some(Boolean) ? parts : undefined;
}

/** @param {Api.TopicDetail} topic */
function askToDelete({ name, id, kind, records, readers, deletion_warning, managed_by, ...stored }) {
  if (managed_by) return showResourceDeletion(managed_by, { deletionPolicy: "Delete" });
  const loss =
    kind === "view"
      ? "This deletes the view. Its source keeps all its records."
      : `This deletes the topic and its ${records == null ? "records" : `${plural(records, "record")} (${wholeSize(stored)})`}.`;
  ask({
    title: `Delete ${name}?`,
    content: [
      h("p", {}, loss, readers > 0 && ` The offsets of ${plural(readers, "group")} in it go too.`),
      kind !== "view" &&
        session.has_backup &&
        h("p", {}, "What the backup has of it stays there, and can be restored, until the backup's retention ends."),
      deletion_warning && notice("warning", prose(deletion_warning)),
    ],
    nameToType: name,
    verb: "Delete topic",
    isDestructive: true,
    // With the id, a topic that has since been created anew under this name is safe.
    action: () => send("delete", "/topics/{topic}", { topic: name, id }),
    done: () => {
      toast(`Deleted ${name}.`);
      navigate("/topics");
    },
  });
}
