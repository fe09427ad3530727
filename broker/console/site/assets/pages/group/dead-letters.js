// Reads a queue's dead letters, and chooses some to resend or discard.

import { button, checkbox, field, form, input, linkButton, submitButton } from "../../components/controls.js";
import { badge, card, muted } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { expandable, fieldPreview, recordContent, recordHeadings } from "../../components/record.js";
import { empty, notice, prose } from "../../components/states.js";
import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, plural, timeToSecond } from "../../lib/format.js";
import { navigate } from "../../lib/router.js";
import { currentQuery, isOn, path, withQuery } from "../../lib/urls.js";
import { groupFrame, loadGroup } from "./frame.js";
import { askToSettle, askToSettleAll } from "./settle.js";

/** @typedef {Api.Parameters<"/groups/{group}/dead-letters", "get">} Choice */

/** @typedef {(action: "resend" | "discard", letters: Api.Letter[] | "all") => unknown} Settle */

const PAGE_LETTERS = 50;
/** @type {Record<string, string>} */
const CAUSES = {
  rejected: "A consumer rejected it.",
  exhausted: "Its deliveries were used up.",
  expired: "Retention deleted it before it was finished.",
};

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function deadLettersPage(signal, name) {
  const group = await loadGroup(signal, name);
  const frame = groupFrame(signal, group, "Dead letters");
  const { topic, partition, offset, key, filter, cursor } = currentQuery();
  const choice = { group: name, all: isOn("all"), topic, partition, offset, key, filter };
  const reload = () => Promise.all([region.reload(), frame.reload()]);
  /** @type {Settle} */
  const settle = (action, letters) =>
    letters === "all" ? askToSettleAll(choice, action, reload) : askToSettle(name, action, letters, reload);

  /** @type {ReturnType<typeof live>} */
  const region = live(signal, {
    refreshes: false,
    load: async (signal) => {
      const page = await loadPage({ ...choice, cursor }, signal);
      return { ...page, maySettle: await maySettle(group, page.items, signal) };
    },
    render: (page) => [
      page.fault && notice("danger", "Dead letters cannot be written. ", prose(page.fault)),
      page.unreadable > 0 &&
        notice("warning", `The search could not read ${plural(page.unreadable, "letter")}, and left that out.`),
      card(
        {},
        page.items.length ? letterList(page.items, page.maySettle && settle) : none(choice),
        pager(cursor, page.next),
      ),
    ],
  });
  const narrowed =
    topic &&
    notice(
      "info",
      `Only letters of ${topic}`,
      offset && ` at offset ${offset}`,
      ". ",
      h("a", { href: location.pathname }, "Show all"),
    );
  return [frame.element, searchForm(), narrowed, region.element];
}

/**
 * The broker's pages may be short or empty although there is more, so this reads on until it has one to show.
 * @param {Choice} choice
 * @param {AbortSignal} signal
 */
async function loadPage(choice, signal) {
  let page = await get("/groups/{group}/dead-letters", { ...choice, limit: PAGE_LETTERS }, signal);
  while (page.next && page.items.length < PAGE_LETTERS) {
    const more = await get(
      "/groups/{group}/dead-letters",
      { ...choice, cursor: page.next, limit: PAGE_LETTERS - page.items.length },
      signal,
    );
    page = { ...more, items: [...page.items, ...more.items], unreadable: page.unreadable + more.unreadable };
  }
  return page;
}

/**
 * It takes Read on the group, on its dead-letter topic, and on a letter's own topic.
 * @param {Api.GroupDetail} group
 * @param {Api.Letter[]} letters
 * @param {AbortSignal} signal
 */
async function maySettle({ may, dead_letter_topic }, letters, signal) {
  if (!may.includes("Read")) return false;
  /** @param {string} name */
  const mayRead = async (name) => (await get("/access", { operation: "Read", kind: "Topic", name }, signal)).allowed;
  if (dead_letter_topic && !(await mayRead(dead_letter_topic))) return false;
  for (const topic of new Set(letters.map((letter) => letter.topic))) if (await mayRead(topic)) return true;
  return false;
}

function searchForm() {
  const query = currentQuery();
  const key = input({ type: "search", class: "mono", value: query.key });
  const filter = input({ class: "mono", value: query.filter, placeholder: "value.customer = 'acme'" });
  /** @param {import("../../lib/urls.js").QueryValues} changes */
  const search = (changes) =>
    navigate(
      withQuery(location.pathname, { ...query, cursor: null, key: key.value, filter: filter.value.trim(), ...changes }),
    );
  return form(
    () => search({}),
    h(
      "div",
      { class: "fields letters" },
      field("Key", key),
      field("SQL filter", filter),
      h(
        "div",
        { class: "row" },
        submitButton("Search", ""),
        checkbox("Also resent and discarded", isOn("all"), (all) => search({ all })),
      ),
    ),
    null,
  );
}

/** @param {Choice} choice */
function none({ key, filter, topic }) {
  return key || filter || topic
    ? empty("No dead letter matches")
    : empty("No dead letters wait", "A record comes here when its consumers reject it, or fail at it too often.");
}

/**
 * @param {string | undefined} cursor
 * @param {string | null | undefined} next
 */
function pager(cursor, next) {
  /** @param {string | null} cursor */
  const address = (cursor) => withQuery(location.pathname, { ...currentQuery(), cursor });
  return (
    (cursor || next) &&
    h(
      "footer",
      {},
      h(
        "div",
        { class: "row" },
        cursor && linkButton("First", address(null)),
        next && linkButton("Next", address(next)),
      ),
    )
  );
}

/**
 * @param {Api.Letter[]} letters
 * @param {Settle | false} settle
 */
function letterList(letters, settle) {
  const rows = letters.map((letter) => ({
    letter,
    box: h("input", {
      type: "checkbox",
      "aria-label": `Select offset ${letter.offset} of ${letter.topic}, partition ${letter.partition}`,
      onchange: update,
    }),
  }));
  const chosen = () => rows.filter(({ box }) => box.checked).map(({ letter }) => letter);
  const allBox = h("input", { type: "checkbox", onchange: chooseAll });
  const tally = muted();
  const resend = button("", () => settle && settle("resend", chosen().length ? chosen() : "all"), { class: "small" });
  const discard = button("", () => settle && settle("discard", chosen().length ? chosen() : "all"), { class: "small" });

  function chooseAll() {
    for (const { box } of rows) box.checked = allBox.checked;
    update();
  }

  function update() {
    const { length } = chosen();
    allBox.checked = length === rows.length;
    allBox.indeterminate = length > 0 && length < rows.length;
    tally.textContent = length ? `${count(length)} of ${count(rows.length)} selected` : `${count(rows.length)} shown`;
    resend.textContent = length ? "Resend selected" : "Resend all";
    discard.textContent = length ? "Discard selected" : "Discard all";
  }

  update();
  return [
    settle &&
      h(
        "div",
        { class: "search-status" },
        h("label", { class: "check" }, allBox, "Select these"),
        tally,
        h("div", { class: "row" }, discard, resend),
      ),
    h("div", { class: settle && "after-boxes" }, recordHeadings("Given up")),
    h(
      "div",
      { class: "records" },
      rows.map(({ letter, box }) => h("div", { class: "letter" }, settle && box, letterRow(letter, settle))),
    ),
  ];
}

/**
 * @param {Api.Letter} letter
 * @param {Settle | false} settle
 */
function letterRow(letter, settle) {
  const { topic, partition, offset, status, has_content, deliveries } = letter;
  const isWaiting = status === "waiting";
  return expandable(
    [
      h("span", { class: "when" }, timeToSecond(letter.given_up_ms)),
      h("span", { class: "place" }, `${partition} @ ${offset}`),
      h("span", { class: "key" }, has_content && fieldPreview(letter.key, letter.decoded_key)),
      h(
        "span",
        { class: "value" },
        !isWaiting && [badge(status), " "],
        has_content ? fieldPreview(letter.value, letter.decoded_value) : muted("The record cannot be read"),
      ),
    ],
    () => [
      h(
        "p",
        {},
        `From ${topic}`,
        deliveries ? `, after ${plural(deliveries, "delivery", "deliveries")}` : null,
        ". ",
        CAUSES[letter.cause] ?? prose(letter.cause),
      ),
      has_content && recordContent(letter),
      h(
        "div",
        { class: "row" },
        settle &&
          !letter.is_orphan &&
          status !== "gone" &&
          button(isWaiting ? "Resend" : "Resend again", () => settle("resend", [letter])),
        settle && !letter.is_orphan && isWaiting && button("Discard", () => settle("discard", [letter])),
        has_content &&
          !letter.is_orphan &&
          linkButton("Open the record", path`/topics/${topic}/records/${partition}/${offset}`, "quiet"),
      ),
    ],
  );
}
