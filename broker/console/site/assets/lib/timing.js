// Waits that end with the page that began them.

/**
 * Resolves after `ms`, or at once when the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal.addEventListener("abort", end);
  });
}

/**
 * Runs `action` once typing has paused.
 * @param {() => unknown} action
 * @param {AbortSignal} signal
 */
export function debounce(action, signal, ms = 200) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => signal.aborted || action(), ms);
  };
}

/**
 * Returns a source of signals, each of which aborts the one before.
 * @param {AbortSignal} parent
 */
export function latestOnly(parent) {
  let current = new AbortController();
  parent.addEventListener("abort", () => current.abort());
  return () => {
    current.abort();
    if (!parent.aborted) current = new AbortController();
    return current.signal;
  };
}
