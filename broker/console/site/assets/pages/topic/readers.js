// The groups that read a topic.

import { usualGroupColumns } from "../../components/group-columns.js";
import { empty } from "../../components/states.js";
import { groupList } from "../groups.js";
import { loadTopic, topicFrame } from "./frame.js";

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function readersPage(signal, name) {
  const list = groupList(signal, {
    noun: "group",
    only: { topic: name },
    columns: usualGroupColumns,
    none: () => empty("No group reads this topic"),
  });
  return [topicFrame(signal, await loadTopic(signal, name), "Groups"), list];
}
