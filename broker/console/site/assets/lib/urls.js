// The console's own addresses.

/**
 * A template tag that encodes each value as one segment of a path.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** @typedef {Record<string, string | number | boolean | null | undefined>} QueryValues */

/**
 * @param {string} address
 * @param {QueryValues} values Empty and false ones are left out.
 */
export function withQuery(address, values) {
  const set = Object.entries(values).filter(([, value]) => value != null && value !== "" && value !== false);
  const query = new URLSearchParams(set.map(([name, value]) => [name, String(value)]));
  return query.size ? `${address}?${query}` : address;
}

/** @returns {Record<string, string | undefined>} */
export function currentQuery() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

/** @param {string} name A parameter of the address that is true or false. */
export function isOn(name) {
  return currentQuery()[name] === "true";
}

/**
 * Notes the state of a page in its address, without drawing the page again.
 * @param {QueryValues} changes
 */
export function updateQuery(changes) {
  history.replaceState(null, "", withQuery(location.pathname, { ...currentQuery(), ...changes }));
}

/**
 * A value from an address or a form, if it is one of those allowed.
 * @template {string} T
 * @param {string | undefined} value
 * @param {readonly T[]} allowed
 */
export function oneOf(value, allowed) {
  return allowed.find((it) => it === value);
}
