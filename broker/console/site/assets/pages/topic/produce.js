// Writes one record, which may begin as a copy of another.

import {
  field,
  fields,
  form,
  numberIn,
  select,
  submitButton,
  textArea,
  wholeNumberInput,
} from "../../components/controls.js";
import { card, padded } from "../../components/layout.js";
import { pairsEditor } from "../../components/pairs.js";
import { notice } from "../../components/states.js";
import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { currentQuery, path } from "../../lib/urls.js";
import { loadTopic, topicFrame } from "./frame.js";

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export async function producePage(signal, name) {
  const query = currentQuery();
  const [topic, original] = await Promise.all([
    loadTopic(signal, name),
    query.partition && query.offset
      ? get(
          "/topics/{topic}/partitions/{partition}/records/{offset}",
          { topic: name, partition: query.partition, offset: query.offset },
          signal,
        )
      : null,
  ]);
  const key = fieldEditor("Key", original ? original.key : "", 1);
  const value = fieldEditor("Value", original ? original.value : "", 8);
  const partition = wholeNumberInput({
    max: topic.partitions - 1,
    placeholder: "By the key",
    value: original?.partition,
  });
  const [textHeaders, otherHeaders] = splitHeaders(original?.headers ?? []);
  const headers = pairsEditor("Header", { first: textHeaders });
  const outcome = h("div", { role: "status" });

  async function produce() {
    fill(outcome);
    const record = {
      // An empty box means no key, unless the original's key was the empty one.
      key: key.read() || (original?.key === "" ? key.read() : null),
      value: value.read(),
      partition: numberIn(partition),
      headers: [...headers.pairs().map(([key, value]) => ({ key, value })), ...otherHeaders],
    };
    const [written] = (await send("post", "/topics/{topic}/records", { topic: name }, { records: [record] })).items;
    if (written?.offset == null || written.partition == null || written.error)
      throw new Error(written?.error ?? "The broker did not say where it went.");
    const place = `offset ${written.offset} of partition ${written.partition}`;
    const href = path`/topics/${name}/records/${written.partition}/${written.offset}`;
    fill(outcome, notice("good", "Written to ", topic.may.includes("Read") ? h("a", { href }, place) : place, "."));
  }

  return [
    topicFrame(signal, topic, "Produce"),
    h(
      "div",
      { class: "narrow" },
      card(
        { title: "Produce a record" },
        padded(
          form(
            produce,
            [
              key.element,
              value.element,
              headers.element,
              otherHeaders.length > 0 &&
                notice("info", "The original's headers that are not one line of text are copied as they are."),
              fields(field("Partition", partition)),
              outcome,
            ],
            submitButton("Produce record"),
          ),
        ),
      ),
    ),
  ];
}

/**
 * @param {string} label
 * @param {Api.Field | null | undefined} first
 * @param {number} rows
 */
function fieldEditor(label, first, rows) {
  const text = textArea({ rows, disabled: first == null }, typeof first === "string" ? first : first?.base64);
  const untouched = text.value;
  const firstEncoding = first == null ? "null" : typeof first === "string" ? "text" : "base64";
  const encoding = select(
    [
      ["text", "Text"],
      ["base64", "Base64"],
      ["null", "Null"],
    ],
    firstEncoding,
  );
  encoding.addEventListener("change", () => (text.disabled = encoding.value === "null"));
  /** @returns {Api.Field | null} */
  function read() {
    // A text area changes line endings, so what was not edited is sent as it came.
    if (encoding.value === firstEncoding && text.value === untouched) return first ?? null;
    if (encoding.value === "null") return null;
    return encoding.value === "base64" ? { base64: text.value.replace(/\s/g, "") } : text.value;
  }
  return { element: h("div", { class: "field-editor" }, field(label, text), field(`${label} is`, encoding)), read };
}

/**
 * Those that can be edited as text, and the others.
 * @param {Api.Record["headers"]} headers
 * @returns {[[string, string][], Api.Record["headers"]]}
 */
function splitHeaders(headers) {
  /** @type {ReturnType<typeof splitHeaders>} */
  const [text, others] = [[], []];
  for (const { key, value } of headers) {
    if (key && typeof key === "string" && typeof value === "string" && !/[\r\n]/.test(key + value))
      text.push([key, value]);
    else others.push({ key, value });
  }
  return [text, others];
}
