// Reads a place in a log as people type it: an offset, a time, or an age.

/** @type {Record<string, number>} */
const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export const POSITION_EXAMPLES = "Offset, time, 15m";

/**
 * A time without a zone is the browser's. Offsets stay text, since they may not fit a double.
 * @param {string} typed
 * @returns {{offset?: string, time?: number}}
 */
export function parsePosition(typed) {
  const text = typed.trim();
  if (!text) return {};
  if (/^\d+$/.test(text)) return { offset: text };
  if (/^(\d+[smhd] ?)+(ago)?$/.test(text)) {
    const age = [...text.matchAll(/(\d+)([smhd])/g)].reduce(
      (sum, [, amount, unit = ""]) => sum + Number(amount) * (UNIT_MS[unit] ?? 0),
      0,
    );
    return { time: Math.max(0, Date.now() - age) };
  }
  const [, day, clock = "00:00"] = text.match(/^(\d{4}-\d\d-\d\d)(?:[T ](.+))?$/) ?? [];
  const time = Date.parse(`${day}T${clock}`);
  if (!day || Number.isNaN(time))
    throw new Error(`"${text}" is not an offset, a time such as 2027-01-31 09:30, or an age such as 15m.`);
  return { time };
}
