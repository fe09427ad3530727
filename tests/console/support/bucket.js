// A folder that brokers back up to, and that a test can harm.

import { mkdtempSync, readFileSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export class Bucket {
  #folder = mkdtempSync(join(tmpdir(), "tailrace-bucket-"));
  url = `file://${this.#folder}`;
  settings = [
    `tailrace.remote.url=${this.url}`,
    "tailrace.backup.interval.ms=100",
    "log.retention.check.interval.ms=100",
  ];

  /** @param {string} key */
  path(key) {
    return join(this.#folder, key);
  }

  /**
   * The keys of the objects that hold these words.
   * @param {string} words
   */
  holding(words) {
    return readdirSync(this.#folder, { recursive: true, encoding: "utf8" }).filter(
      (key) =>
        statSync(this.path(key), { throwIfNoEntry: false })?.isFile() && readFileSync(this.path(key)).includes(words),
    );
  }

  remove() {
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
