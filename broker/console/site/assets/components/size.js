// The size of a topic or a partition, whose older records only the bucket may have.

import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";

/** @typedef {{bytes?: number | null, remote_bytes?: number | null}} Stored */

/** @param {Stored} stored */
export function wholeSize({ bytes: local, remote_bytes: remote }) {
  return bytes(local == null ? null : local + (remote ?? 0));
}

/**
 * Nothing if the disks have it all.
 * @param {Stored} stored
 */
export function remoteShare({ remote_bytes: remote }) {
  return remote ? `${bytes(remote)} only in the bucket` : null;
}

/** @param {Stored} stored */
export function sizeCell(stored) {
  const share = remoteShare(stored);
  return [wholeSize(stored), share && h("small", {}, share)];
}
