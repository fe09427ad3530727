// Saves the records of a search as a file.

import {
  button,
  field,
  fields,
  form,
  numberIn,
  select,
  submitButton,
  wholeNumberInput,
} from "../../components/controls.js";
import { openDialog } from "../../components/dialog.js";
import { toast } from "../../components/toast.js";
import { download } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";

/** The browser holds the whole file before it saves it. */
const MAX_BYTES = 1024 ** 3;
const SAVE_MS = 60_000;

/** @param {Api.Parameters<"/topics/{topic}/export", "get">} criteria */
export function openExport(criteria) {
  const stop = new AbortController();
  const format = select([
    ["jsonl", "JSON lines"],
    ["csv", "CSV, for a spreadsheet"],
  ]);
  const limit = wholeNumberInput({ min: 1, placeholder: "All" });
  const progress = h("p", { class: "muted", role: "status" });

  const dialog = openDialog("Export records", (close) => {
    async function submit() {
      const extension = format.value === "csv" ? "csv" : "jsonl";
      progress.textContent = "Searching…";
      try {
        const response = await download(
          "/topics/{topic}/export",
          { ...criteria, format: extension, limit: numberIn(limit) },
          stop.signal,
        );
        const file = await gather(response, (size) => (progress.textContent = `${bytes(size)} so far…`));
        save(file, `${criteria.topic}.${extension}`);
        toast(`Exported ${bytes(file.size)}.`);
        close();
      } finally {
        progress.textContent = "";
      }
    }
    return form(
      submit,
      [
        h(
          "p",
          {},
          "The file gets all that the last search matches, oldest first, and not only the records that are shown.",
        ),
        fields(field("Format", format), field("Most records", limit)),
        progress,
      ],
      [button("Cancel", close), submitButton("Export")],
    );
  });
  dialog.addEventListener("close", () => stop.abort());
}

/**
 * @param {Response} response
 * @param {(size: number) => unknown} onProgress
 */
async function gather(response, onProgress) {
  const reader = response.body?.getReader();
  const chunks = [];
  let size = 0;
  while (reader) {
    const { value } = await reader.read().catch(() => {
      throw new Error("The export broke off, so nothing was saved. Try again.");
    });
    if (!value) break;
    chunks.push(value);
    size += value.length;
    onProgress(size);
    if (size > MAX_BYTES) {
      await reader.cancel();
      throw new Error(`This is more than ${bytes(MAX_BYTES)}. Narrow the search, or use \`tailrace consume\`.`);
    }
  }
  return new Blob(chunks, { type: "application/octet-stream" });
}

/**
 * @param {Blob} file
 * @param {string} name
 */
function save(file, name) {
  const href = URL.createObjectURL(file);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVE_MS);
}
