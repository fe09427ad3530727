// One record, and what each group has done with it.

import { linkButton } from "../../components/controls.js";
import { badge, card, groupLink, muted, padded, pageHeader } from "../../components/layout.js";
import { recordContent } from "../../components/record.js";
import { empty } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { fromNow, plural, sentence, time } from "../../lib/format.js";
import { path, withQuery } from "../../lib/urls.js";
import { loadTopic, mayProduce } from "./frame.js";

/** @type {Record<Api.GroupFate["fate"], Parameters<typeof badge>>} */
const FATES = {
  unread: ["Not read yet", "plain"],
  read: ["Read", "good"],
  "in-flight": ["Being worked on", "info"],
  retrying: ["Retrying", "warning"],
  "given-up": ["Given up", "danger"],
  discarded: ["Discarded", "plain"],
  "filtered-out": ["Filtered out", "plain"],
};

/**
 * @param {AbortSignal} signal
 * @param {string} name
 * @param {string} partition
 * @param {string} offset
 */
export async function recordPage(signal, name, partition, offset) {
  const place = { topic: name, partition, offset };
  const [topic, record] = await Promise.all([
    loadTopic(signal, name),
    get("/topics/{topic}/partitions/{partition}/records/{offset}", place, signal),
  ]);
  const base = path`/topics/${name}`;
  const fates = pagedTable(signal, {
    label: "Groups",
    load: (page, signal) =>
      get("/topics/{topic}/partitions/{partition}/records/{offset}/groups", { ...place, ...page }, signal),
    columns: [
      {
        label: "Group",
        cell: ({ group, topic }) => [
          h("span", { class: "name" }, groupLink(group)),
          topic !== name && muted(` through ${topic}`),
        ],
      },
      { label: "State", cell: ({ fate }) => badge(...FATES[fate]) },
      { label: "Details", cell: (fate) => details(fate, place) },
    ],
    empty: () => empty("No group reads this topic"),
  });
  return [
    pageHeader(`Offset ${offset} of partition ${partition}`, {
      trail: [
        ["Topics", "/topics"],
        [name, base],
      ],
      about: `Its timestamp is ${time(record.timestamp)}.`,
      actions: [
        linkButton("Browse from here", withQuery(`${base}/records`, { partition, from_offset: offset })),
        mayProduce(topic) && linkButton("Produce a copy", withQuery(`${base}/produce`, { partition, offset })),
      ],
    }),
    card({}, padded(recordContent(record))),
    h("h2", {}, "Who has read it"),
    fates.element,
  ];
}

/**
 * @param {Api.GroupFate} fate
 * @param {{partition: string, offset: string}} place
 */
function details({ group, topic, fate, deliveries, retry_at_ms, doubt }, { partition, offset }) {
  return [
    deliveries ? `After ${plural(deliveries, "delivery", "deliveries")}. ` : null,
    retry_at_ms != null && `The next is due ${fromNow(retry_at_ms)}. `,
    doubt && sentence(doubt),
    fate === "given-up" &&
      h(
        "a",
        { href: withQuery(path`/groups/${group}/dead-letters`, { topic, partition, offset }) },
        "Open its dead letter",
      ),
  ];
}
