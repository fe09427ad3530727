// A group's configs.

import { configsTable } from "../../components/configs.js";
import { get, send } from "../../lib/api.js";
import { capital } from "../../lib/format.js";
import { groupFrame, loadGroup } from "./frame.js";

/**
 * The configs that a ConsumerGroup resource can set, and its field for each.
 * @type {Record<string, (value: string) => object>}
 */
const FIELDS = {
  "share.auto.offset.reset": (value) => ({ queue: { startFrom: capital(value) } }),
  "share.delivery.count.limit": (value) => ({ queue: { maxDeliveries: Number(value) } }),
  "share.record.lock.duration.ms": (ms) => ({ queue: { lockDuration: `${ms}ms` } }),
  "share.isolation.level": (value) => ({ queue: { readCommitted: value === "read_committed" } }),
  "errors.deadletterqueue.topic.name": (deadLetterTopic) => ({ queue: { deadLetterTopic } }),
  "tailrace.share.backoff.ms": (list) => ({
    queue: {
      backoff: list
        .split(",")
        .filter(Boolean)
        .map((ms) => `${ms.trim()}ms`),
    },
  }),
  "tailrace.share.ordering": (value) => ({ queue: { ordering: capital(value) } }),
  "tailrace.backlog.max.age.ms": (ms) => ({ backlog: { maxAge: `${ms}ms` } }),
};

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function groupConfigsPage(signal, name) {
  const [group, configs] = await Promise.all([
    loadGroup(signal, name),
    get("/groups/{group}/configs", { group: name }, signal),
  ]);
  return [
    groupFrame(signal, group, "Configs").element,
    configsTable(
      signal,
      configs.items,
      group.may.includes("AlterConfigs") && {
        source: "group",
        save: (config, value) =>
          send("patch", "/groups/{group}/configs", { group: name }, { configs: { [config]: value } }),
        owner: group.managed_by,
        spec: (config, value) => FIELDS[config]?.(value),
      },
    ),
  ];
}
