// Moves a group to another place in its topics, after a preview of the move.

import {
  button,
  field,
  fields,
  form,
  input,
  numberIn,
  select,
  submitButton,
  wholeNumberInput,
} from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { badge, card, muted, padded } from "../../components/layout.js";
import { showResourceYaml } from "../../components/managed.js";
import { empty, notice } from "../../components/states.js";
import { table } from "../../components/table.js";
import { send } from "../../lib/api.js";
import { fill, h, refill } from "../../lib/dom.js";
import { capital, count, plural } from "../../lib/format.js";
import { POSITION_EXAMPLES, parsePosition } from "../../lib/position.js";
import { groupFrame, loadGroup } from "./frame.js";

/** @typedef {Api.Body<"/groups/{group}/rewind", "post">} Rewind */

const SHOWN_MOVES = 200;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function rewindPage(signal, name) {
  const group = await loadGroup(signal, name);
  const frame = groupFrame(signal, group, "Rewind");
  const kind = select([
    ["position", "A time or an offset"],
    ["earliest", "The oldest record"],
    ["latest", "The end, skipping all"],
  ]);
  const position = input({ placeholder: POSITION_EXAMPLES, required: true });
  const topic = select([["", "All that it reads"], ...group.by_topic.map((it) => it.topic)]);
  const partition = wholeNumberInput({ placeholder: "All" });
  const outcome = h("div", { class: "stack" });
  kind.addEventListener("change", () => (position.disabled = kind.value !== "position"));
  let edits = 0;

  async function preview() {
    fill(outcome);
    const editsBefore = edits;
    const rewind = {
      to: target(kind.value, position.value),
      topics: topic.value ? [topic.value] : [],
      partition: numberIn(partition),
    };
    const { items } = await send("post", "/groups/{group}/rewind", { group: name }, { ...rewind, dry_run: true });
    if (edits !== editsBefore) return;
    const owner = group.managed_by;
    const apply = owner
      ? button(
          "Show the YAML",
          () => showResourceYaml(owner, { rewind: { id: newId(), ...rewindSpec(rewind, items) } }),
          { class: "primary" },
        )
      : button("Rewind…", () => confirm(rewind, items), { class: "primary" });
    fill(outcome, card({ title: "Preview", actions: items.length > 0 && apply }, moves(items)));
  }

  /**
   * @param {Rewind} rewind
   * @param {Api.OffsetReset[]} planned
   */
  function confirm(rewind, planned) {
    // A group takes each id once, so asking again after a lost answer does not move it twice.
    const id = newId();
    ask({
      title: `Rewind ${name}?`,
      content: consequences(planned),
      verb: "Rewind",
      isDestructive: planned.some((move) => move.skipped),
      action: () => send("post", "/groups/{group}/rewind", { group: name }, { ...rewind, id }),
      done: ({ items }) => {
        refill(outcome, [
          h("div", { role: "status" }, notice("good", "The group has moved.")),
          items.length > 0 && card({ title: "Done" }, moves(items)),
        ]);
        frame.reload();
      },
    });
  }

  const element = form(
    preview,
    [
      h(
        "p",
        { class: "muted" },
        "Its consumers can keep running. Nothing moves until you have seen the preview and confirmed it.",
      ),
      fields(
        field("Move to", kind),
        field("Time or offset", position),
        field("Topic", topic),
        field("Partition", partition),
      ),
    ],
    submitButton("Preview", ""),
  );
  element.addEventListener("input", () => {
    edits++;
    fill(outcome);
  });
  return [frame.element, card({}, padded(element)), outcome];
}

/**
 * @param {string} kind
 * @param {string} position
 * @returns {Rewind["to"]}
 */
function target(kind, position) {
  if (kind === "earliest" || kind === "latest") return kind;
  const { offset, time } = parsePosition(position);
  if (time !== undefined) return { time };
  if (!Number.isSafeInteger(Number(offset))) throw new Error("No partition has such an offset.");
  return { offset: Number(offset) };
}

/**
 * The same move as a ConsumerGroup's `spec.rewind`, which has no field for one offset in all partitions.
 * @param {Rewind} rewind
 * @param {Api.OffsetReset[]} planned
 */
function rewindSpec({ to, topics, partition }, planned) {
  const scope = { topics: topics?.length ? topics : undefined, partition };
  if (typeof to === "string") return { position: capital(to), ...scope };
  if ("time" in to) return { time: new Date(to.time).toISOString(), ...scope };
  return { offsets: planned.map(({ topic, partition, to }) => ({ topic, partition, offset: to })) };
}

function newId() {
  return `console-${Date.now().toString(36)}-${crypto.getRandomValues(new Uint32Array(1))[0]?.toString(36)}`;
}

/** @param {Api.OffsetReset} move */
function repeated({ from, to }) {
  return Math.max(0, (from ?? to) - to);
}

/** @param {Api.OffsetReset[]} planned */
function consequences(planned) {
  const again = planned.reduce((sum, move) => sum + repeated(move), 0);
  const skipped = planned.reduce((sum, move) => sum + (move.skipped ?? 0), 0);
  return [
    h(
      "p",
      {},
      `The group moves in ${plural(planned.length, "partition")}.`,
      again > 0 && ` It gets up to ${plural(again, "record")} again.`,
    ),
    skipped > 0 && notice("warning", `It skips ${plural(skipped, "record")}, and never gets those.`),
    planned.some((move) => move.needs_restart) &&
      notice("info", "Its consumers assign themselves partitions, so they move only when they restart."),
  ];
}

/** @param {Api.OffsetReset[]} all */
function moves(all) {
  if (all.length === 0) return empty("Nothing to move");
  return [
    table("Moves", all.slice(0, SHOWN_MOVES), [
      { label: "Topic", cell: (move) => move.topic },
      { label: "Partition", kind: "number", cell: (move) => move.partition },
      { label: "From", kind: "number", cell: (move) => count(move.from) },
      { label: "To", kind: "number", cell: (move) => count(move.to) },
      { label: "Effect", cell: effect },
    ]),
    all.length > SHOWN_MOVES && h("footer", {}, muted(`And ${plural(all.length - SHOWN_MOVES, "more partition")}.`)),
  ];
}

/** @param {Api.OffsetReset} move */
function effect(move) {
  return h(
    "div",
    { class: "row" },
    repeated(move) > 0 && badge(`reads ${count(repeated(move))} again`, "info"),
    Boolean(move.skipped) && badge(`skips ${count(move.skipped)}`, "warning"),
    Boolean(move.kept) && badge(`still gets ${count(move.kept)} unfinished`),
    move.from === move.to && muted("Stays"),
  );
}
