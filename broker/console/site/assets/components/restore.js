// Restores a topic from the backup: asks for a name and a time, shows the dry run, and asks again.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, time } from "../lib/format.js";
import { parsePosition } from "../lib/position.js";
import { navigate } from "../lib/router.js";
import { mayOnCluster, session } from "../lib/session.js";
import { path } from "../lib/urls.js";
import { field, input } from "./controls.js";
import { ask } from "./dialog.js";
import { figures } from "./layout.js";
import { toast } from "./toast.js";

export function mayRestore() {
  return session.has_backup && session.may_create_topics && mayOnCluster("Alter");
}

/**
 * @param {object} [known]
 * @param {string} [known.topic] Without one, it asks for that too.
 * @param {string} [known.name] What it proposes for the new topic.
 * @param {number} [known.lastPointMs] Tells a deleted topic from a later one with its name.
 */
export function askToRestore({ topic, name, lastPointMs } = {}) {
  const source = input({ required: true, maxlength: 249, value: topic });
  const newName = input({ required: true, maxlength: 249, value: name });
  const asOf = input({ placeholder: "Its last backup point" });
  ask({
    title: `Restore ${topic ?? "a topic"}`,
    content: [
      h("p", {}, "This creates a topic from the backup, and changes no other. You see a preview first."),
      !topic && field("Topic", source, "Its name in the backup. It may have been deleted."),
      field("New name", newName, "No topic may have it now."),
      field("As of", asOf, "A time such as 2027-01-31 09:30, or an age such as 15m."),
    ],
    verb: "Preview",
    action: () =>
      send(
        "post",
        "/topics/{topic}/restore",
        { topic: source.value.trim() },
        { name: newName.value.trim(), time: timeIn(asOf.value) ?? lastPointMs, dry_run: true },
      ),
    done: (preview) => confirm(source.value.trim(), preview),
  });
}

/** @param {string} typed */
function timeIn(typed) {
  try {
    const { offset, time } = parsePosition(typed);
    if (offset === undefined) return time;
  } catch {
    // Its message offers an offset, which a restore does not take.
  }
  throw new Error(`"${typed.trim()}" is not a time such as 2027-01-31 09:30, or an age such as 15m.`);
}

/**
 * @param {string} topic
 * @param {Api.RestoredTopic} preview
 */
function confirm(topic, { name, point_ms, partitions, records, bytes: size }) {
  ask({
    title: name === topic ? `Restore ${topic}?` : `Restore ${topic} as ${name}?`,
    content: [
      h(
        "p",
        {},
        `It comes back as it was at ${time(point_ms)}, with the same offsets. Groups' commits are not restored.`,
      ),
      figures([
        ["Partitions", count(partitions)],
        ["Records", count(records)],
        ["Size", bytes(size)],
      ]),
    ],
    verb: "Restore topic",
    // With the time it is the point that was shown, though a later one may have been made since.
    action: () => send("post", "/topics/{topic}/restore", { topic }, { name, time: point_ms }),
    done: ({ is_serving }) => {
      toast(is_serving ? `Restored ${name}.` : `Created ${name}. It does not serve yet.`);
      navigate(is_serving ? path`/topics/${name}` : "/backup");
    },
  });
}
