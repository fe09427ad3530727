// Who is logged in, and what they may do with the cluster.

import { get } from "./api.js";

/** @type {Api.Session} */
export let session;

export async function loadSession() {
  session = await get("/session", {});
}

/** @param {Api.Operation} operation */
export function mayOnCluster(operation) {
  return session.may.includes(operation);
}
