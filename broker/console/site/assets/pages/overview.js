// The first page: whether anything is wrong, why, and what to do.

import { chart } from "../components/chart.js";
import { linkButton } from "../components/controls.js";
import { backlogColumns, groupColumns } from "../components/group-columns.js";
import { icon } from "../components/icons.js";
import { card, figures, pageHeader } from "../components/layout.js";
import { live } from "../components/live.js";
import { recordRates } from "../components/record-rates.js";
import { remoteShare, wholeSize } from "../components/size.js";
import { empty, notice, prose } from "../components/states.js";
import { table } from "../components/table.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { byteRate, capital, count, plural, rate } from "../lib/format.js";
import { mayOnCluster, session } from "../lib/session.js";
import { path } from "../lib/urls.js";
import { brokersTable } from "./brokers.js";

const TONES = /** @type {const} */ ({ critical: "danger", warning: "warning", notice: "info" });

/** @param {AbortSignal} signal */
export function overviewPage(signal) {
  const region = live(signal, {
    load: (signal) =>
      Promise.all([get("/overview", {}, signal), mayOnCluster("Describe") ? get("/traffic", {}, signal) : null]),
    render: ([overview, traffic]) => [
      problems(overview.problems),
      totals(overview),
      overview.topics === 0 && firstSteps(),
      traffic && trafficCharts(traffic.items),
      overview.groups > 0 && furthestBehind(overview.furthest_behind),
      overview.brokers && card({ title: "Brokers" }, brokersTable(overview.brokers)),
    ],
  });
  return [pageHeader("Overview"), region.element];
}

/** @param {Api.Issue[]} issues */
function problems(issues) {
  if (issues.length) return card({ title: "Needs attention" }, h("ul", { class: "problems" }, issues.map(problem)));
  return notice(
    "good",
    h("b", {}, "Nothing is wrong"),
    mayOnCluster("Describe") ? "." : " with the topics and groups that you may see.",
  );
}

/** @param {Api.Issue} issue */
function problem({ severity, kind, title, why, remedy, more, broker, topic, group }) {
  const isNameFirst = [group, topic].some((name) => name && title.startsWith(`${name} `));
  return h(
    "li",
    { class: TONES[severity] },
    icon(TONES[severity]),
    h(
      "div",
      {},
      h("h3", {}, h("span", { class: "unseen" }, `${severity}: `), isNameFirst ? title : capital(title)),
      h("p", {}, prose(why)),
      h("p", { class: "muted" }, prose(remedy)),
      more > 0 && h("p", { class: "muted" }, `There ${more === 1 ? "is" : "are"} ${count(more)} more like this.`),
    ),
    h(
      "div",
      { class: "row" },
      group != null && linkButton("Open the group", path`/groups/${group}`, "small"),
      topic != null && linkButton("Open the topic", path`/topics/${topic}`, "small"),
      /^(backup|restore)-/.test(kind) && linkButton("See the backup", "/backup", "small"),
      broker != null && mayOnCluster("Describe") && linkButton("See the brokers", "/brokers", "small"),
    ),
  );
}

/** @param {Api.Overview} overview */
function totals({ brokers, rates, topics, partitions, groups, ...stored }) {
  return figures([
    brokers && ["Brokers live", `${brokers.filter(({ state }) => state === "live").length} of ${brokers.length}`],
    ["Topics", count(topics), plural(partitions, "partition")],
    ["Groups", count(groups)],
    ["Stored, in one replica", wholeSize(stored), remoteShare(stored)],
    brokers && ["Written", rate(rates?.written_per_second), byteRate(rates?.written_bytes_per_second)],
    brokers && ["Read", rate(rates?.read_per_second), byteRate(rates?.read_bytes_per_second)],
  ]);
}

function firstSteps() {
  if (!session.may_create_topics) return card({}, empty("No topics", "There are none that you may see."));
  return card({}, empty("No topics yet", linkButton("Create the first topic", "/new-topic", "primary")));
}

/** @param {Api.TrafficPoint[]} points */
function trafficCharts(points) {
  return h(
    "div",
    { class: "halves" },
    recordRates(points),
    card(
      { title: "Bytes a second" },
      chart({
        label: "Bytes a second",
        points,
        format: byteRate,
        isBytes: true,
        series: [
          { label: "Written", tone: "first", value: (point) => point.written_bytes_per_second },
          { label: "Read", tone: "second", value: (point) => point.read_bytes_per_second },
        ],
      }),
    ),
  );
}

/** @param {Api.GroupSummary[]} groups */
function furthestBehind(groups) {
  const columns = [
    groupColumns.name,
    groupColumns.topics,
    backlogColumns.lag,
    backlogColumns.age,
    backlogColumns.cause,
  ];
  return card(
    { title: "Furthest behind", actions: h("a", { href: "/groups?sort=age&descending=true" }, "All groups") },
    groups.length ? table("Furthest behind", groups, columns) : empty("No group is behind"),
  );
}
