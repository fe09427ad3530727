// Resends or discards dead letters, once the user has seen how many.

import { button } from "../../components/controls.js";
import { ask, inform, openDialog } from "../../components/dialog.js";
import { errorNotice, notice } from "../../components/states.js";
import { toast } from "../../components/toast.js";
import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { count, plural, sentence } from "../../lib/format.js";

/** @typedef {"resend" | "discard"} Action */
/** @typedef {Pick<Api.Letter, "id" | "status">} Chosen */

/** The most that the API takes in one request. */
const BATCH = 1000;
/** Bounds the ids that the browser holds. */
const MAX_AT_ONCE = 100_000;

/**
 * @param {string} group
 * @param {Action} action
 * @param {Chosen[]} letters
 * @param {() => unknown} reload
 * @param {string} [remark]
 */
export function askToSettle(group, action, letters, reload, remark) {
  const [verb, goal] = action === "resend" ? ["Resend", "resent"] : ["Discard", "discarded"];
  const settledBefore =
    action === "resend" ? letters.filter(({ status }) => status === "resent" || status === "discarded") : [];
  const waiting =
    action === "resend" ? letters.filter(({ status }) => status === "waiting" || status === "gone") : letters;
  // Only letters that were seen to be settled are sent again, so that one which somebody has just resent is not doubled.
  const batches = [...batchesOf(waiting, false), ...batchesOf(settledBefore, true)];
  const progress = h("p", { class: "muted", role: "status" });
  let done = 0;

  async function settle() {
    for (let batch; (batch = batches[0]) && progress.isConnected; batches.shift()) {
      const { items, why_not } = await send("post", `/groups/{group}/dead-letters/${action}`, { group }, batch);
      if (why_not) throw new Error(`Some letters are untouched. ${sentence(why_not)}`);
      done += items.filter(({ status }) => status === goal).length;
      progress.textContent = `${count(done)} of ${count(letters.length)} ${goal}…`;
    }
  }

  ask({
    title: `${verb} ${plural(letters.length, "dead letter")}?`,
    content: [
      h(
        "p",
        {},
        action === "resend"
          ? `The consumers of ${group} get each record again. No other group does.`
          : `The consumers of ${group} never get these records.`,
      ),
      settledBefore.length > 0 &&
        notice(
          "warning",
          `This includes ${plural(settledBefore.length, "letter")} that had been resent or discarded before.`,
        ),
      remark && notice("info", remark),
      progress,
    ],
    verb,
    isDestructive: action === "discard",
    action: settle,
    done: () => {
      if (done === letters.length) toast(`${plural(done, "letter")} ${goal}.`);
      else
        inform(
          `${count(done)} of ${count(letters.length)} ${goal}`,
          h(
            "p",
            {},
            batches.length
              ? "You stopped the rest."
              : "The others had been settled already, or their records are gone.",
          ),
        );
      reload();
    },
  });
}

/**
 * @param {Chosen[]} letters
 * @param {boolean} again
 */
function batchesOf(letters, again) {
  return Array.from({ length: Math.ceil(letters.length / BATCH) }, (_, i) => ({
    ids: letters.slice(i * BATCH, (i + 1) * BATCH).map(({ id }) => id),
    ...(again && { again }),
  }));
}

/**
 * Lists the waiting letters first, so that the question has a number, and letters that come later are left alone.
 * @param {Api.Parameters<"/groups/{group}/dead-letters", "get">} choice
 * @param {Action} action
 * @param {() => unknown} reload
 */
export async function askToSettleAll(choice, action, reload) {
  const stop = new AbortController();
  const progress = h("div", { role: "status" }, "None so far.");
  const dialog = openDialog("Counting the letters", (close) =>
    h("div", { class: "stack" }, progress, h("div", { class: "row buttons" }, button("Cancel", close))),
  );
  dialog.addEventListener("close", () => stop.abort());
  /** @type {Chosen[]} */
  const letters = [];
  /** @type {string | undefined} */
  let cursor;
  try {
    do {
      /** @type {Api.Answer<"/groups/{group}/dead-letters", "get">} */
      const page = await get(
        "/groups/{group}/dead-letters",
        { ...choice, all: false, cursor, limit: BATCH },
        stop.signal,
      );
      letters.push(...page.items.map(({ id, status }) => ({ id, status })));
      fill(progress, `${count(letters.length)} so far.`);
      cursor = page.next ?? undefined;
    } while (cursor && letters.length < MAX_AT_ONCE);
  } catch (error) {
    return void fill(progress, errorNotice(error));
  }
  dialog.close();
  if (letters.length === 0)
    return inform("No dead letters wait", h("p", {}, "Select those that you want to resend again."));
  const remark = cursor
    ? "There are more. Do this again for the rest."
    : "These are all that wait and match the search, on every page.";
  askToSettle(choice.group, action, letters, reload, remark);
}
