// A topic's configs.

import { configsTable } from "../../components/configs.js";
import { get, send } from "../../lib/api.js";
import { loadTopic, topicFrame } from "./frame.js";

/**
 * The configs that a Topic resource has fields of their own for.
 * @type {Record<string, (value: string) => object>}
 */
const FIELDS = {
  "tailrace.view.source": (source) => ({ view: { source } }),
  "tailrace.view.filter": (filter) => ({ view: { filter } }),
  "tailrace.schedule.target": (target) => ({ schedule: { target } }),
  "tailrace.schedule.delay.ms": (ms) => ({ schedule: { delay: `${ms}ms` } }),
  "tailrace.backpressure.group": (group) => ({ backpressure: { group } }),
  "tailrace.backpressure.max.age.ms": (ms) => ({ backpressure: { maxAge: `${ms}ms` } }),
  "tailrace.backpressure.min.bytes.per.second": (rate) => ({ backpressure: { minBytesPerSecond: rate } }),
};

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function topicConfigsPage(signal, name) {
  const [topic, configs] = await Promise.all([
    loadTopic(signal, name),
    get("/topics/{topic}/configs", { topic: name }, signal),
  ]);
  return [
    topicFrame(signal, topic, "Configs"),
    configsTable(
      signal,
      configs.items,
      topic.may.includes("AlterConfigs") && {
        source: "topic",
        save: (config, value) =>
          send("patch", "/topics/{topic}/configs", { topic: name }, { configs: { [config]: value } }),
        owner: topic.managed_by,
        spec: (config, value) => FIELDS[config]?.(value) ?? { config: { [config]: value } },
      },
    ),
  ];
}
