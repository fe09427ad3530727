// Creates a topic.

import {
  field,
  fields,
  form,
  input,
  linkButton,
  numberIn,
  submitButton,
  wholeNumberInput,
} from "../components/controls.js";
import { card, padded, pageHeader } from "../components/layout.js";
import { pairsEditor } from "../components/pairs.js";
import { toast } from "../components/toast.js";
import { get, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { navigate } from "../lib/router.js";
import { path } from "../lib/urls.js";

/** @param {AbortSignal} signal */
export async function newTopicPage(signal) {
  const defaults = await get("/topic-defaults", {}, signal);
  const name = input({ required: true, maxlength: 249 });
  const partitions = wholeNumberInput({ min: 1, placeholder: "The cluster's default" });
  const replicas = wholeNumberInput({ min: 1, placeholder: "The cluster's default" });
  const configs = pairsEditor("Config", {
    suggestions: new Map(defaults.items.map((config) => [config.name, config.value ?? ""])),
  });

  async function create() {
    const topic = {
      name: name.value.trim(),
      partitions: numberIn(partitions),
      replicas: numberIn(replicas),
      configs: Object.fromEntries(configs.pairs()),
    };
    await send("post", "/topics", {}, topic);
    toast(`Created ${topic.name}.`);
    await navigate(path`/topics/${topic.name}`);
  }

  return [
    pageHeader("New topic", {
      trail: [["Topics", "/topics"]],
      about: "To make a view, open its source topic and choose New view.",
    }),
    h(
      "div",
      { class: "narrow" },
      card(
        {},
        padded(
          form(
            create,
            [
              field("Name", name, "Letters, digits, dots, hyphens and underscores."),
              fields(
                field("Partitions", partitions, "The most consumers that a group can use. It can only grow."),
                field("Replicas", replicas, "The brokers that hold a copy of each partition."),
              ),
              configs.element,
            ],
            [linkButton("Cancel", "/topics"), submitButton("Create topic")],
          ),
        ),
      ),
    ),
  ];
}
