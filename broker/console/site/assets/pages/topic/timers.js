// A topic's pending timers and undecided half messages.

import { button, searchBox } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { badge, muted } from "../../components/layout.js";
import { bytesOf, fieldPreview } from "../../components/record.js";
import { empty, notice, prose } from "../../components/states.js";
import { pagedTable } from "../../components/table.js";
import { toast } from "../../components/toast.js";
import { get, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE, bytes, count, fromNow, plural, timeToSecond } from "../../lib/format.js";
import { currentQuery, path } from "../../lib/urls.js";
import { loadTopic, topicFrame } from "./frame.js";

/** The API lists only so much of a key, which is then no use for cancelling. */
const LISTED_KEY_BYTES = 1024;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function topicTimersPage(signal, name) {
  const topic = await loadTopic(signal, name);

  /**
   * @param {Api.PendingTimer} timer
   * @returns {import("../../lib/dom.js").Child}
   */
  function actions(timer) {
    // What the user may do with a schedule topic is known only on that topic's page.
    if (timer.topic !== name) return h("a", { href: path`/topics/${timer.topic}/timers` }, `In ${timer.topic}`);
    if (!topic.may.includes("Write")) return null;
    return isHalf(timer) ? decisions(name, timer, list.reload) : cancelButton(topic, timer, list.reload);
  }

  const list = pagedTable(signal, {
    label: "Timers",
    load: (page, signal) => get("/topics/{topic}/timers", { topic: name, key: currentQuery().key, ...page }, signal),
    above: ({ schedules }) => schedules.map((schedule) => tally(schedule, name)),
    columns: [
      { label: "Key", cell: (timer) => h("span", { class: "mono" }, fieldPreview(timer.key)) },
      { label: "State", cell: state },
      {
        label: "Message id",
        cell: ({ message_id }) => (message_id ? h("span", { class: "mono" }, fieldPreview(message_id)) : NONE),
      },
      { label: "Written", cell: ({ written_ms }) => (written_ms == null ? NONE : fromNow(written_ms)) },
      { label: "Size", kind: "number", cell: (timer) => bytes(timer.bytes) },
      { label: "Actions", kind: "actions", cell: actions },
    ],
    empty: () => empty(currentQuery().key ? "No timer has this key" : "No pending timers"),
  });
  return [
    topicFrame(signal, topic, "Timers"),
    h("div", { class: "toolbar" }, searchBox(signal, "Find by the whole key", "key", list.narrow)),
    list.element,
  ];
}

/**
 * @param {Api.Schedule} schedule
 * @param {string} shownTopic
 */
function tally({ topic, counts, obstacle }, shownTopic) {
  const names = /** @type {const} */ (["pending", "overdue", "undecided", "parked", "delivered", "cancelled"]);
  return h(
    "div",
    { class: "stack" },
    obstacle && notice("warning", prose(obstacle)),
    counts &&
      h(
        "p",
        { class: "muted" },
        topic !== shownTopic && `In ${topic}: `,
        names.map((name) => `${count(counts[name])} ${name}`).join(" · "),
      ),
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
  if (!byId && key && bytesOf(key).length >= LISTED_KEY_BYTES) return muted("Its key is too long to cancel here");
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
      dismissal: "Keep",
      isDestructive: true,
      action: () =>
        send("post", "/topics/{topic}/timers/cancel", { topic: name }, byId ? { message_id } : { key: key ?? "" }),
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
      action: async () => {
        const { items } = await send(
          "post",
          `/topics/{topic}/half-messages/${commits ? "commit" : "rollback"}`,
          { topic },
          { message_ids: [message_id] },
        );
        if (items[0]?.error) throw new Error(items[0].error);
      },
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
