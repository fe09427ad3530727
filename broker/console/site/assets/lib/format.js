// Numbers, sizes and times as people read them.

/** Stands for a figure that is not known, or does not apply. */
export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @typedef {number | bigint | null | undefined} Figure */

/** @param {Figure} value */
export function count(value) {
  return value == null ? NONE : WHOLE.format(value);
}

/**
 * Such as 12.3K.
 * @param {Figure} value
 */
export function short(value) {
  return value == null ? NONE : SHORT.format(value < 10 ? Math.round(Number(value) * 100) / 100 : value);
}

/** @param {Figure} value */
export function rate(value) {
  return value == null ? NONE : `${short(value)}/s`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun, many = `${noun}s`) {
  return `${count(value)} ${value === 1 ? noun : many}`;
}

/** @param {Figure} value */
export function bytes(value) {
  if (value == null) return NONE;
  let size = Number(value);
  let unit = 0;
  for (; size >= 1024 && unit < BYTE_UNITS.length - 1; unit++) size /= 1024;
  return `${Number(size.toFixed(unit && size < 100 ? 1 : 0))} ${BYTE_UNITS[unit]}`;
}

/** @param {Figure} value */
export function byteRate(value) {
  return value == null ? NONE : `${bytes(value)}/s`;
}

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/**
 * The two largest units, such as 3h 20m.
 * @param {number | null | undefined} seconds
 */
export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  let rest = Math.round(seconds);
  const parts = TIME_UNITS.filter(([, size]) => size <= rest)
    .slice(0, 2)
    .map(([unit, size]) => {
      const whole = Math.floor(rest / size);
      rest %= size;
      return whole ? `${whole}${unit}` : "";
    });
  return parts.join(" ").trim() || "0s";
}

/**
 * In the browser's zone, to the millisecond. What no calendar holds is shown as the number that it is.
 * @param {Figure} ms
 */
export function time(ms) {
  if (ms == null) return NONE;
  const date = new Date(Number(ms));
  if (ms < 0 || !(date.getFullYear() <= 9999)) return String(ms);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -1).replace("T", " ");
}

/** @param {Figure} ms */
export function timeToSecond(ms) {
  return time(ms).replace(/\.\d+$/, "");
}

/** @param {number} ms */
export function fromNow(ms) {
  const seconds = Math.round((Number(ms) - Date.now()) / 1000);
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

/**
 * The API's messages are written to follow a colon.
 * @param {string} text
 */
export function sentence(text) {
  return capital(/[.!?]$/.test(text) ? text : `${text}.`);
}

/** @param {string} text */
export function capital(text) {
  return text.replace(/^[a-z]+(?=[ ,:]|$)/, (word) => word.charAt(0).toUpperCase() + word.slice(1));
}
