// Browses, searches and follows a topic's records. The address holds the search, under the API's names.

import { button, field, form, input, select, submitButton } from "../../components/controls.js";
import { icon } from "../../components/icons.js";
import { recordSearch } from "../../components/record-search.js";
import { notice } from "../../components/states.js";
import { h } from "../../lib/dom.js";
import { time } from "../../lib/format.js";
import { POSITION_EXAMPLES, parsePosition } from "../../lib/position.js";
import { navigate } from "../../lib/router.js";
import { currentQuery, isOn, path, withQuery } from "../../lib/urls.js";
import { openExport } from "./export.js";
import { loadTopic, topicFrame } from "./frame.js";
import { partitionsTab } from "./partitions.js";

/**
 * A topic's own address shows its records, or its partitions to a user who may not read.
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function topicPage(signal, name) {
  const topic = await loadTopic(signal, name);
  return topic.may.includes("Read") ? recordsTab(signal, topic) : partitionsTab(signal, topic);
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function recordsPage(signal, name) {
  return recordsTab(signal, await loadTopic(signal, name));
}

/**
 * @param {AbortSignal} signal
 * @param {Api.TopicDetail} topic
 */
function recordsTab(signal, topic) {
  const { key, key_base64, message_id, filter, partition, from_offset, from_time, before_offset, before_time, order } =
    currentQuery();
  const follow = isOn("follow");
  const criteria = {
    topic: topic.name,
    key,
    key_base64,
    message_id,
    filter,
    partition,
    from_offset,
    from_time,
    before_offset,
    before_time,
  };
  const hasStart = Boolean(from_offset ?? from_time);
  const isOldestFirst = follow || (order ? order === "oldest" : hasStart);
  return [
    topicFrame(signal, topic, "Records"),
    searchForm(topic.name, () => openExport(criteria)),
    key_base64 &&
      notice(
        "info",
        "Only records with the binary key ",
        h("code", {}, key_base64),
        " (base64). A new search drops this.",
      ),
    recordSearch(signal, { ...criteria, follow, order: isOldestFirst ? "oldest" : "newest" }),
  ];
}

/**
 * @param {string} topic
 * @param {() => void} onExport
 */
function searchForm(topic, onExport) {
  const query = currentQuery();
  const key = input({ type: "search", class: "mono", value: query.key });
  const filter = input({
    class: "mono",
    value: query.filter,
    placeholder: "value.total > 100 AND headers.region = 'eu'",
  });
  const messageId = input({ class: "mono", value: query.message_id });
  const partition = input({
    value: query.partition,
    placeholder: "All",
    pattern: "\\d+(-\\d+)?",
    title: "A number, or a range such as 0-9",
  });
  const from = positionInput(query.from_offset, query.from_time);
  const before = positionInput(query.before_offset, query.before_time);
  const order = select(
    [
      ["", "Automatic"],
      ["newest", "Newest first"],
      ["oldest", "Oldest first"],
    ],
    query.order,
  );
  let wantsFollow = false;

  function search() {
    const follow = wantsFollow;
    wantsFollow = false;
    const [start, end] = [parsePosition(from.value), follow ? {} : parsePosition(before.value)];
    return navigate(
      withQuery(path`/topics/${topic}/records`, {
        key: key.value,
        filter: filter.value.trim(),
        message_id: messageId.value.trim(),
        partition: partition.value,
        from_offset: start.offset,
        from_time: start.time,
        before_offset: end.offset,
        before_time: end.time,
        order: !follow && order.value,
        follow,
      }),
    );
  }

  function startFollowing() {
    wantsFollow = element.checkValidity();
    element.requestSubmit();
  }

  const element = form(
    search,
    h(
      "div",
      { class: "record-form" },
      h(
        "div",
        { class: "fields what" },
        field("Key", key),
        field("SQL filter", filter),
        field("Message id", messageId),
      ),
      h(
        "div",
        { class: "fields where" },
        field("From", from),
        field("Before", before),
        field("Partition", partition),
        field("Order", order),
        h(
          "div",
          { class: "row" },
          submitButton([icon("search"), "Search"]),
          button([icon("follow"), "Follow"], startFollowing),
          button([icon("download"), "Export"], onExport),
        ),
      ),
    ),
    null,
  );
  return element;
}

/**
 * @param {string | undefined} offset
 * @param {string | undefined} ms
 */
function positionInput(offset, ms) {
  return input({ placeholder: POSITION_EXAMPLES, value: offset ?? (ms && /^\d+$/.test(ms) ? time(Number(ms)) : ms) });
}
