// A group's consumers, and the partitions that each has.

import { muted, topicLink } from "../../components/layout.js";
import { empty } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE } from "../../lib/format.js";
import { groupFrame, loadGroup } from "./frame.js";

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function membersPage(signal, name) {
  const list = pagedTable(signal, {
    label: "Members",
    load: (page, signal) => get("/groups/{group}/members", { group: name, ...page }, signal),
    columns: [
      {
        label: "Client",
        cell: (member) => [
          h("span", { class: "name" }, member.client_id || NONE),
          h("small", { class: "mono" }, member.member_id),
        ],
      },
      { label: "Host", cell: (member) => member.host },
      { label: "Static id", cell: (member) => member.instance_id ?? NONE },
      { label: "Partitions", cell: assignment },
    ],
    empty: () =>
      empty("No members", "No consumer has joined. Those that assign themselves partitions are not members."),
  });
  return [groupFrame(signal, await loadGroup(signal, name), "Members").element, list.element];
}

/** @param {Api.Member} member */
function assignment(member) {
  const topics = Object.entries(member.assignment);
  return topics.length
    ? topics.map(([topic, partitions]) => h("div", {}, topicLink(topic), ` ${partitions.join(", ")}`))
    : muted("None: it is idle");
}
