// A topic's pending timers and undecided half messages.

import { button, searchBox } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { badge, card, muted } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { fieldPreview } from "../../components/record.js";
import { empty, notice, prose } from "../../components/states.js";
import { table } from "../../components/table.js";
import { toast } from "../../components/toast.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE, bytes, count, fromNow, plural, timeToSecond } from "../../lib/format.js";
import { currentQuery, path, updateQuery } from "../../lib/urls.js";
import { loadTopic, topicFrame } from "./frame.js";

const SHOWN_TIMERS = 100;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function topicTimersPage(signal, name) {
  const topic = await loadTopic(signal, name);

  /** @param {Api.PendingTimer} timer */
  const actions = (timer) =>
    isHalf(timer) ? decisions(name, timer, region.reload) : cancelButton(topic, timer, region.reload);

  /** @type {ReturnType<typeof live>} */
  const region = live(signal, {
    load: (signal) =>
      get("/topics/{topic}/timers", { topic: name, key: currentQuery().key, limit: SHOWN_TIMERS }, signal),
    render: ({ counts, obstacle, items }) => [
      obstacle && notice("warning", prose(obstacle)),
      card(
        {},
        counts && h("div", { class: "search-status" }, tally(counts)),
        items.length === 0
          ? none(topic)
          : table("Timers", items, [
              { label: "Key", cell: (timer) => h("span", { class: "mono" }, fieldPreview(timer.key)) },
              { label: "State", cell: state },
              {
                label: "Message id",
                cell: ({ message_id }) => h("span", { class: "mono" }, message_id ? fieldPreview(message_id) : NONE),
              },
              { label: "Arrived", cell: ({ arrived_ms }) => (arrived_ms == null ? NONE : fromNow(arrived_ms)) },
              { label: "Size", kind: "number", cell: (timer) => bytes(timer.bytes) },
              topic.may.includes("Write") && { label: "Actions", kind: "actions", cell: actions },
            ]),
        items.length >= SHOWN_TIMERS &&
          h("footer", {}, muted(`These are the next ${SHOWN_TIMERS}. Find any other by its key.`)),
      ),
    ],
  });
  /** @param {Record<string, string>} changes */
  const narrow = (changes) => {
    updateQuery(changes);
    region.reload();
  };
  return [
    topicFrame(signal, topic, "Timers"),
    h("div", { class: "toolbar" }, searchBox(signal, "Find by the whole key", "key", narrow)),
    region.element,
  ];
}

/** @param {Api.TimerCounts} counts */
function tally({ pending, overdue, undecided, parked, delivered, cancelled }) {
  return Object.entries({ pending, overdue, undecided, parked, delivered, cancelled }).map(([label, figure]) =>
    h("span", {}, h("b", {}, count(figure)), ` ${label}`),
  );
}

/** @param {Api.TopicDetail} topic */
function none({ schedules }) {
  if (currentQuery().key) return empty("No timer has this key");
  const [schedule] = schedules;
  return empty(
    "No pending timers",
    schedule && [
      "Timers for this topic also wait in ",
      h("a", { href: path`/topics/${schedule}/timers` }, schedule),
      ".",
    ],
  );
}

/** @param {Api.PendingTimer} timer */
function isHalf({ state }) {
  return state === "undecided" || state === "parked";
}

/** @param {Api.PendingTimer} timer */
function state({ state, due_ms, checks }) {
  if (state === "undecided")
    return [badge("Undecided", "info"), h("small", {}, `A half message, after ${plural(checks ?? 0, "check")}`)];
  if (state === "parked")
    return [badge("Parked", "warning"), h("small", {}, "A half message whose producer is no longer asked")];
  if (due_ms == null) return badge("Unreadable time", "danger");
  return [`Due ${fromNow(due_ms)}`, h("small", {}, timeToSecond(due_ms))];
}

/**
 * @param {Api.TopicDetail} topic
 * @param {Api.PendingTimer} timer
 * @param {() => unknown} reload
 */
function cancelButton({ name, kind }, { key, message_id }, reload) {
  const byId = typeof message_id === "string" && kind !== "schedule";
  if (!byId && key == null) return muted("Has no key to cancel by");
  const cancel = () =>
    ask({
      title: byId ? "Cancel this timer?" : "Cancel this key's timers?",
      content: h(
        "p",
        {},
        byId ? "The message " : "Every pending record with the key ",
        h("code", {}, fieldPreview(byId ? message_id : key)),
        " is dropped, and never delivered.",
      ),
      verb: "Drop for good",
      isDestructive: true,
      action: () => send("post", "/topics/{topic}/timers/cancel", { topic: name }, byId ? { message_id } : { key }),
      done: () => {
        toast("Cancelled.");
        reload();
      },
    });
  return button("Cancel timer", cancel, { class: "small" });
}

/**
 * @param {string} topic
 * @param {Api.PendingTimer} timer
 * @param {() => unknown} reload
 */
function decisions(topic, { message_id }, reload) {
  if (typeof message_id !== "string") return null;
  /** @param {boolean} commits */
  const decide = (commits) =>
    ask({
      title: `${commits ? "Commit" : "Roll back"} this half message?`,
      content: [
        h(
          "p",
          {},
          "The message ",
          h("code", {}, message_id),
          commits ? ` is delivered to the consumers of ${topic}.` : " is dropped, and never delivered.",
        ),
        notice("warning", "This cannot be undone. Check first what became of the producer's own transaction."),
      ],
      verb: commits ? "Commit" : "Roll back",
      isDestructive: !commits,
      action: () =>
        send(
          "post",
          `/topics/{topic}/half-messages/${commits ? "commit" : "rollback"}`,
          { topic },
          { message_ids: [message_id] },
        ),
      done: () => {
        toast(commits ? "Committed." : "Rolled back.");
        reload();
      },
    });
  return [
    button("Roll back", () => decide(false), { class: "small" }),
    button("Commit", () => decide(true), { class: "small" }),
  ];
}
