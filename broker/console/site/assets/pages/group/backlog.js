// A group's backlog: its cause, its last hour, and its share in each topic.

import { chart } from "../../components/chart.js";
import { backlogColumns } from "../../components/group-columns.js";
import { card, topicLink } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { recordRates } from "../../components/record-rates.js";
import { empty, notice, prose } from "../../components/states.js";
import { table } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, rate, short } from "../../lib/format.js";
import { currentQuery, updateQuery } from "../../lib/urls.js";
import { groupFrame, loadGroup, topicChooser } from "./frame.js";

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function backlogPage(signal, name) {
  /** @param {AbortSignal} signal */
  const load = (signal) =>
    Promise.all([
      loadGroup(signal, name),
      get("/groups/{group}/history", { group: name, topic: currentQuery().topic }, signal),
    ]);
  const first = await load(signal);
  const region = live(signal, {
    first,
    load,
    render: ([group, history]) => [cause(group), charts(history.items), byTopic(group), missed(group)],
  });
  const chooser = topicChooser(first[0], (changes) => {
    updateQuery(changes);
    region.reload();
  });
  return [groupFrame(signal, first[0], "Backlog").element, chooser, region.element];
}

/** @param {Api.GroupDetail} group */
function cause({ cause }) {
  return cause && notice("warning", h("p", {}, h("b", {}, prose(cause.text))), h("p", {}, prose(cause.remedy)));
}

/** @param {Api.LagPoint[]} points */
function charts(points) {
  return h(
    "div",
    { class: "halves" },
    card(
      { title: "Lag" },
      chart({
        label: "Lag",
        points,
        format: short,
        series: [{ label: "Unread", tone: "third", value: (point) => point.lag }],
      }),
    ),
    recordRates(points),
  );
}

/** @param {Api.GroupDetail} group */
function byTopic({ by_topic }) {
  return card(
    { title: "By topic" },
    by_topic.length === 0
      ? empty("It reads no topic that you may see")
      : table("By topic", by_topic, [
          { label: "Topic", cell: ({ topic }) => topicLink(topic) },
          backlogColumns.lag,
          backlogColumns.age,
          { label: "Written", kind: "number", cell: (backlog) => rate(backlog.written_per_second) },
          backlogColumns.read,
          backlogColumns.cause,
        ]),
  );
}

/** @param {Api.GroupDetail} group */
function missed({ missed_by_topic }) {
  return (
    missed_by_topic.length > 0 &&
    card(
      { title: "Records that it will never get" },
      table("Missed records", missed_by_topic, [
        { label: "Topic", cell: ({ topic }) => topicLink(topic) },
        { label: "Expired", kind: "number", cell: (report) => count(report.expired) },
        { label: "Skipped", kind: "number", cell: (report) => count(report.skipped) },
        { label: "Given up", kind: "number", cell: (report) => count(report.given_up) },
        { label: "Unreadable", kind: "number", cell: (report) => count(report.unreadable) },
      ]),
    )
  );
}
