// Makes a view or changes its filter, with a preview of what the filter matches.

import { field, form, input, submitButton, textArea } from "../../components/controls.js";
import { ask } from "../../components/dialog.js";
import { card, padded, pageHeader } from "../../components/layout.js";
import { showResourceYaml } from "../../components/managed.js";
import { recordSearch } from "../../components/record-search.js";
import { empty } from "../../components/states.js";
import { toast } from "../../components/toast.js";
import { ApiError, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { navigate, redraw } from "../../lib/router.js";
import { debounce, latestOnly } from "../../lib/timing.js";
import { currentQuery, path, updateQuery } from "../../lib/urls.js";
import { loadTopic, topicFrame } from "./frame.js";

const PREVIEW_ROWS = 10;
const TYPING_MS = 400;

/**
 * @param {AbortSignal} signal
 * @param {string} source
 */
export async function newViewPage(signal, source) {
  await loadTopic(signal, source);
  const name = input({ required: true, maxlength: 249 });
  const editor = filterEditor(signal, source, "", true);

  async function create() {
    const view = name.value.trim();
    await send(
      "post",
      "/topics",
      {},
      { name: view, configs: { "tailrace.view.source": source, "tailrace.view.filter": editor.filter() } },
    );
    toast(`Created ${view}.`);
    await navigate(path`/topics/${view}`);
  }

  return [
    pageHeader("New view", {
      trail: [
        ["Topics", "/topics"],
        [source, path`/topics/${source}`],
      ],
      about: `A read-only topic that shows the records of ${source} that match a filter. It stores nothing.`,
    }),
    card({}, padded(form(create, [field("Name", name), editor.field], submitButton("Create view")))),
    editor.preview,
  ];
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function filterPage(signal, name) {
  const topic = await loadTopic(signal, name);
  const { source, filter, managed_by } = topic;
  if (source == null || filter == null) throw new ApiError(404, `The topic ${name} has no filter that you may see.`);
  const maySeeSource = await loadTopic(signal, source).then(
    ({ may }) => may.includes("Read"),
    () => false,
  );
  const editor = filterEditor(signal, source, filter, maySeeSource);

  function save() {
    if (managed_by) return showResourceYaml(managed_by, { view: { source, filter: editor.filter() } });
    ask({
      title: `Change the filter of ${name}?`,
      content: h(
        "p",
        {},
        "It applies from each consumer's next fetch. A group does not go back for records that it passes while they do not match.",
      ),
      verb: "Change filter",
      action: () =>
        send(
          "patch",
          "/topics/{topic}/configs",
          { topic: name },
          { configs: { "tailrace.view.filter": editor.filter() } },
        ),
      done: () => {
        toast("Changed the filter.");
        updateQuery({ filter: null });
        redraw();
      },
    });
  }

  const saveButton =
    topic.may.includes("AlterConfigs") && maySeeSource && submitButton(managed_by ? "Show the YAML" : "Save filter");
  return [topicFrame(signal, topic, "Filter"), card({}, padded(form(save, editor.field, saveButton))), editor.preview];
}

/**
 * @param {AbortSignal} signal
 * @param {string} source
 * @param {string} saved
 * @param {boolean} maySeeSource
 */
function filterEditor(signal, source, saved, maySeeSource) {
  const control = textArea(
    { rows: 3, required: true, readonly: !maySeeSource, placeholder: "headers.region = 'eu' AND value.total > 100" },
    currentQuery().filter ?? saved,
  );
  const filter = () => control.value.trim();
  const results = h("div");
  const nextSignal = latestOnly(signal);
  const preview = () =>
    fill(
      results,
      maySeeSource
        ? recordSearch(nextSignal(), { topic: source, filter: filter(), order: "newest" }, PREVIEW_ROWS)
        : card({}, empty("No preview", `It needs Read on ${source}.`)),
    );
  const onTyped = () => {
    updateQuery({ filter: filter() });
    preview();
  };
  control.addEventListener("input", debounce(onTyped, signal, TYPING_MS));
  preview();
  return {
    filter,
    field: field(
      "Filter",
      control,
      "A SQL condition on key, value, timestamp, headers.NAME and value.FIELD. Text goes in single quotes.",
    ),
    preview: [h("h2", {}, `Newest matches in ${source}`), results],
  };
}
