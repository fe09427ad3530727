// The backup: how far back and how recent it is, what holds it up, and how a restore is getting on.

import { button, copyButton } from "../../components/controls.js";
import { card, figures, padded, pageHeader } from "../../components/layout.js";
import { live } from "../../components/live.js";
import { askToRestore, mayRestore } from "../../components/restore.js";
import { notice, prose } from "../../components/states.js";
import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE, bytes, capital, count, duration, fromNow, plural, timeToSecond } from "../../lib/format.js";
import { mayOnCluster, session } from "../../lib/session.js";
import { badObjects, deletedTopics, holes, leftOut } from "./lists.js";
import { verification } from "./verify.js";

const SHOWN_CAUSES = 10;

/** @type {Record<Api.BackupReport["state"], ["good" | "info" | "warning" | "danger", string]>} */
const STATES = {
  off: ["info", "The backup is off."],
  restoring: ["info", "The cluster is being restored."],
  starting: ["info", "The first backup point is on its way."],
  current: ["good", "The backup is current."],
  behind: ["warning", "The backup is behind."],
  refused: ["danger", "The cluster has no backup."],
};

/** @param {AbortSignal} signal */
export async function backupPage(signal) {
  /** @param {AbortSignal} signal */
  const load = (signal) => get("/backup", {}, signal);
  const first = await load(signal);
  const isOwn = first.url != null && first.state !== "refused";
  const region = live(signal, {
    first,
    load,
    render: (report) => [
      state(report),
      report.url == null ? howToTurnOn() : report.state !== "refused" && totals(report),
      restoring(report),
      badObjects(
        "Bad objects",
        "A broker needs these, and readers get an error where only they had the records. Put them back from the store's versions.",
        report.bad_objects,
      ),
      holes(report),
      deletedTopics(report),
      leftOut(report),
    ],
  });
  return [
    pageHeader("Backup", {
      about: first.url != null && ["In ", h("code", {}, first.url)],
      actions: isOwn && mayRestore() && button("Restore a topic", () => askToRestore()),
    }),
    region.element,
    isOwn && mayOnCluster("Alter") && verification(signal),
  ];
}

/** @param {Api.BackupReport} report */
function state({ state, problems, bad_objects }) {
  const [tone, words] = STATES[state];
  const isTroubled = problems.length > 0 || bad_objects.length > 0;
  const causes = state === "behind" && problems.length === 0 ? ["the uploads have not kept up"] : problems;
  return notice(
    isTroubled && tone !== "danger" ? "warning" : tone,
    h("b", {}, isTroubled && state === "current" ? "The backup is current, but something is wrong." : words),
    causes.slice(0, SHOWN_CAUSES).map((why) => h("p", {}, prose(why))),
    causes.length > SHOWN_CAUSES && h("p", {}, `And ${plural(causes.length - SHOWN_CAUSES, "more problem")}.`),
  );
}

/** @param {Api.BackupReport} report */
function totals({ state, age_seconds, pending_records, oldest_point_ms, newest_point_ms, ...report }) {
  /** @param {number | null | undefined} ms */
  const ago = (ms) => (ms == null ? NONE : fromNow(Math.min(ms, Date.now())));
  const waiting = pending_records > 0 ? `${plural(pending_records, "record")} waiting` : "changes are waiting";
  return figures([
    ["State", capital(state), `a point every ${duration(report.interval_ms / 1000)}`],
    ["Age", duration(age_seconds), age_seconds > 0 ? waiting : "every change is backed up"],
    ["Newest point", ago(newest_point_ms), newest_point_ms != null && timeToSecond(newest_point_ms)],
    ["Oldest point", ago(oldest_point_ms), oldest_point_ms != null && timeToSecond(oldest_point_ms)],
    ["Size", bytes(report.bytes), `points are kept for ${duration(report.retention_ms / 1000)}`],
  ]);
}

/** @param {Api.BackupReport} report */
function restoring({ restore, waiting_partitions: waiting, bytes_to_copy: left }) {
  const isUnderWay = waiting > 0 || left > 0;
  if (!restore && !isUnderWay) return null;
  const origin =
    restore &&
    h(
      "p",
      {},
      restore.takes_over ? "This cluster has taken over " : "This cluster is a copy of ",
      h("code", {}, restore.url),
      restore.point_ms == null ? "." : `, as of ${timeToSecond(restore.point_ms)}.`,
    );
  const progress = isUnderWay
    ? figures([
        ["Partitions not serving yet", count(waiting)],
        ["Left to copy to the disks", bytes(left), "served from the bucket meanwhile"],
      ])
    : h("p", { class: "muted" }, "Every partition serves, and nothing is left to copy.");
  return card({ title: "Restore" }, padded(origin, progress));
}

function howToTurnOn() {
  const [step, text] = session.is_managed
    ? [
        "Put this in the Cluster, with the keys in that Secret:",
        "spec:\n  objectStorage:\n    url: s3://BUCKET/PREFIX\n    secretName: s3-keys",
      ]
    : [
        "Start every broker with this flag, and with the store's keys in its environment:",
        "--set tailrace.remote.url=s3://BUCKET/PREFIX",
      ];
  return card(
    { title: "Turn it on" },
    padded(
      h("p", {}, "With a bucket, the brokers back up all records, offsets, configs and users every few seconds."),
      h("p", {}, step),
      h(
        "div",
        { class: "code" },
        h("pre", { tabindex: 0, role: "group", "aria-label": "Setting" }, text),
        copyButton("the setting", text),
      ),
      h("p", { class: "muted" }, prose("Google's buckets begin with `gs://`, and Azure's with `az://`")),
    ),
  );
}
