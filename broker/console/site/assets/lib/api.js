// Calls the broker's HTTP API. Routes, parameters and answers are typed from its OpenAPI document.

import { quoteDecodedValues } from "./json.js";

const TOKEN = "tailrace.token";

/** Tells of a 401 with the event `unauthorized`. */
export const apiEvents = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get isPassing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/**
 * @template {Api.Route<"get">} R
 * @param {R} route
 * @param {Api.Parameters<R, "get">} parameters Those that the route does not name go in the query.
 * @param {AbortSignal} [signal]
 * @returns {Promise<Api.Answer<R, "get">>}
 */
export async function get(route, parameters, signal) {
  return read(await request(url(route, parameters), { signal }));
}

/**
 * A change. It takes no signal, since leaving a page does not undo it.
 * @template {"post" | "put" | "patch" | "delete"} M
 * @template {Api.Route<M>} R
 * @param {M} method
 * @param {R} route
 * @param {Api.Parameters<R, M>} parameters
 * @param {Api.Body<R, M>} [body]
 * @returns {Promise<Api.Answer<R, M>>}
 */
export async function send(method, route, parameters, body) {
  const content = body ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : {};
  return read(await request(url(route, parameters), { method: method.toUpperCase(), ...content }));
}

/**
 * For an answer that is not JSON.
 * @template {Api.Route<"get">} R
 * @param {R} route
 * @param {Api.Parameters<R, "get">} parameters
 * @param {AbortSignal} signal
 */
export function download(route, parameters, signal) {
  return request(url(route, parameters), { signal });
}

/**
 * @param {string} user
 * @param {string} password
 */
export async function logIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  const headers = { Authorization: `Basic ${btoa(String.fromCharCode(...bytes))}` };
  /** @type {Api.Answer<"/session", "post">} */
  const { token } = await read(await exchange(url("/session", {}), { method: "POST", headers }));
  localStorage.setItem(TOKEN, token);
}

export function forgetToken() {
  localStorage.removeItem(TOKEN);
}

export function hasToken() {
  return localStorage.getItem(TOKEN) !== null;
}

/**
 * @param {string} route
 * @param {object} parameters
 */
function url(route, parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (route.includes(`{${name}}`)) route = route.replace(`{${name}}`, encodeURIComponent(value));
    else if (value != null && value !== "") query.set(name, String(value));
  }
  return `/api/v1${route}${query.size ? `?${query}` : ""}`;
}

/**
 * @param {string} address
 * @param {RequestInit} options
 */
async function request(address, options) {
  const headers = new Headers(options.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${localStorage.getItem(TOKEN)}`);
  try {
    return await exchange(address, { ...options, headers });
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) apiEvents.dispatchEvent(new Event("unauthorized"));
    throw error;
  }
}

/**
 * @param {string} address
 * @param {RequestInit} options
 */
async function exchange(address, options) {
  // Without credentials the browser does not answer a 401 with a login box of its own.
  const response = await fetch(address, { ...options, credentials: "omit" }).catch(unreachable);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  throw new ApiError(response.status, problem?.detail ?? `The broker answered with status ${response.status}.`);
}

/** @returns {never} */
function unreachable() {
  throw new ApiError(0, "The broker does not answer. Check that it runs, and any port-forward to it.");
}

/** @param {Response} response */
async function read(response) {
  const text = quoteDecodedValues(await response.text().catch(unreachable));
  if (!text) return undefined;
  return /\d{16}/.test(text) ? JSON.parse(text, keepLongIntegers) : JSON.parse(text);
}

/**
 * A double would round a 64-bit integer, such as a timestamp that a producer made up. `format.js` shows BigInts too.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepLongIntegers(_key, value, context) {
  const source = context?.source ?? "";
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
}
