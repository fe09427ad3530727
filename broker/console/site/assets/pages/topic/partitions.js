// A topic's partitions and replicas, and changes to their numbers.

import { button, field, wholeNumberInput } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { badge } from "../../components/layout.js";
import { showResourceYaml } from "../../components/managed.js";
import { sizeCell } from "../../components/size.js";
import { empty, notice } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { toast } from "../../components/toast.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { bytes, count } from "../../lib/format.js";
import { redraw } from "../../lib/router.js";
import { mayOnCluster } from "../../lib/session.js";
import { path, withQuery } from "../../lib/urls.js";
import { loadTopic, topicFrame } from "./frame.js";

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function partitionsPage(signal, name) {
  return partitionsTab(signal, await loadTopic(signal, name));
}

/**
 * @param {AbortSignal} signal
 * @param {Api.TopicDetail} topic
 */
export function partitionsTab(signal, topic) {
  /** @param {Api.PartitionReport} report */
  const number = ({ partition, slowed }) => [
    topic.may.includes("Read")
      ? h("a", { href: withQuery(path`/topics/${topic.name}/records`, { partition }) }, `Partition ${partition}`)
      : `Partition ${partition}`,
    slowed && [" ", badge("slowed by backpressure", "warning")],
  ];
  const list = pagedTable(signal, {
    label: "Partitions",
    load: (page, signal) => get("/topics/{topic}/partitions", { topic: topic.name, ...page }, signal),
    columns: [
      { label: "Partition", cell: number },
      { label: "Leader", cell: ({ leader }) => (leader == null ? badge("offline", "danger") : `Broker ${leader}`) },
      { label: "Replicas", cell: replicas },
      { label: "First offset", kind: "number", cell: (report) => count(report.log_start) },
      { label: "High watermark", kind: "number", cell: (report) => count(report.high_watermark) },
      { label: "Size", kind: "number", cell: sizeCell },
    ],
    empty: () => empty("No partitions here"),
  });
  const isOwn = topic.kind === "plain" || topic.kind === "schedule";
  return [
    topicFrame(signal, topic, "Partitions"),
    h(
      "div",
      { class: "toolbar" },
      isOwn && topic.may.includes("Alter") && button("Add partitions", () => addPartitions(topic)),
      isOwn && mayOnCluster("Alter") && button("Change replicas", () => changeReplicas(topic)),
    ),
    list.element,
  ];
}

/** @param {Api.PartitionReport} report */
function replicas({ replicas, in_sync, log_ends, high_watermark }) {
  /** @param {number} broker */
  const outOfSync = (broker) => {
    const behind = (high_watermark ?? 0) - (log_ends[broker] ?? Infinity);
    return badge(`${broker} out of sync${behind > 0 ? `, ${count(behind)} behind` : ""}`, "warning");
  };
  return h(
    "div",
    { class: "row" },
    replicas.map((broker) => (in_sync.includes(broker) ? badge(String(broker), "good") : outOfSync(broker))),
  );
}

/** @param {Api.TopicDetail} topic */
function addPartitions(topic) {
  const control = wholeNumberInput({ min: topic.partitions + 1, value: topic.partitions + 1, required: true });
  askToChange(topic, "Add partitions", () => ({ partitions: control.valueAsNumber }), [
    field("Partitions in all", control, `It has ${count(topic.partitions)} now.`),
    notice(
      "warning",
      "Partitions cannot be removed again. Most keys go to another partition from now on, so a key's new records may be read before its old ones.",
    ),
  ]);
}

/** @param {Api.TopicDetail} topic */
function changeReplicas(topic) {
  const control = wholeNumberInput({ min: 1, value: topic.replicas, required: true });
  askToChange(topic, "Change replicas", () => ({ replicas: control.valueAsNumber }), [
    field("Replicas of each partition", control, `It has ${count(topic.replicas)} now.`),
    h(
      "p",
      {},
      `Each new replica copies ${bytes(topic.bytes)} while the topic stays in use.`,
      Boolean(topic.remote_bytes) &&
        ` Another ${bytes(topic.remote_bytes)} are only in the bucket, where a tiered topic leaves them.`,
      " Replicas that are no longer needed are deleted.",
    ),
  ]);
}

/**
 * @param {Api.TopicDetail} topic
 * @param {string} title
 * @param {() => {partitions?: number, replicas?: number}} change
 * @param {import("../../lib/dom.js").Child} content
 */
function askToChange({ name, managed_by }, title, change, content) {
  if (managed_by)
    return ask({
      title,
      content,
      verb: "Show the YAML",
      action: async () => change(),
      done: (spec) => showResourceYaml(managed_by, spec),
    });
  ask({
    title,
    content,
    verb: title,
    action: () => send("patch", "/topics/{topic}", { topic: name }, change()),
    done: () => {
      toast(`Changed ${name}.`);
      redraw();
    },
  });
}
