// Has the brokers read the whole backup, a step at a time, and shows what they find.

import { button } from "../../components/controls.js";
import { card, padded } from "../../components/layout.js";
import { errorNotice, notice } from "../../components/states.js";
import { send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { bytes, plural } from "../../lib/format.js";
import { latestOnly } from "../../lib/timing.js";
import { badObjects } from "./lists.js";

const ABOUT =
  "It reads every object that a restore could need, which the store may charge for. Leaving the page stops it.";

/** @param {AbortSignal} pageSignal */
export function verification(pageSignal) {
  const nextSignal = latestOnly(pageSignal);
  const status = h("div", { role: "status" });
  const progress = h("progress", { "aria-label": "Share verified", hidden: true });
  const problem = h("div");
  const findings = h("div");
  const control = button("Verify", () => (isRunning ? stop() : run()));
  let isRunning = false;
  let tally = newTally();

  const checked = () => `${plural(tally.objects, "object")} (${bytes(tally.bytes)})`;

  /** @param {boolean} runs */
  function setRunning(runs) {
    isRunning = runs;
    progress.hidden = !runs;
    control.textContent = runs ? "Stop" : tally.cursor ? "Go on" : "Verify";
  }

  function stop() {
    nextSignal();
    setRunning(false);
    fill(status, `Stopped after ${checked()}. The rest is not verified.`);
  }

  async function run() {
    const signal = nextSignal();
    if (!tally.cursor) {
      tally = newTally();
      progress.removeAttribute("value");
      fill(findings);
    }
    setRunning(true);
    fill(problem);
    fill(status, "Verifying…");
    try {
      do {
        const step = await send("post", "/backup/verify", { cursor: tally.cursor });
        if (signal.aborted) return;
        add(step);
      } while (tally.cursor);
    } catch (error) {
      if (signal.aborted) return;
      stop();
      return void fill(problem, errorNotice(error));
    }
    setRunning(false);
    const verdict = tally.bad.size ? `Found ${plural(tally.bad.size, "bad object")}.` : "All are sound.";
    fill(status, notice(tally.bad.size ? "danger" : "good", `Checked ${checked()}. ${verdict}`));
  }

  /** @param {Api.Answer<"/backup/verify", "post">} step */
  function add(step) {
    tally.objects += step.objects;
    tally.bytes += step.bytes;
    tally.cursor = step.next ?? undefined;
    for (const object of step.bad_objects) if (!tally.bad.has(object.key)) tally.bad.set(object.key, object);
    progress.value = step.progress;
    fill(status, `Verifying: ${Math.floor(step.progress * 100)}% of the points, and ${checked()} so far…`);
    const about = "The brokers upload again what their disks still have, for the points from now on.";
    if (step.bad_objects.length > 0)
      fill(findings, badObjects("Found by verifying", about, [...tally.bad.values()], "tailrace backup verify"));
  }

  return [
    card(
      { title: "Verification", actions: [progress, control] },
      padded(h("p", { class: "muted" }, ABOUT), status, problem),
    ),
    findings,
  ];
}

/** @returns {{objects: number, bytes: number, bad: Map<string, Api.BadObject>, cursor?: string}} */
function newTally() {
  return { objects: 0, bytes: 0, bad: new Map() };
}
