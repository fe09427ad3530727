// Marks things as a Kubernetes resource's, with the command by which the operator does.

import { expect } from "@playwright/test";
import { grpcCaller } from "./grpc.js";

/** What comes before the JSON of a message between peers. */
const FORMAT = Buffer.from([0, 1]);
const callPeer = grpcCaller("broker/rpc/proto/peer.proto", "tailrace.peer.v1");

/**
 * @param {import("./broker.js").Broker} broker
 * @param {"Topic" | "Group" | "User"} kind
 * @param {string} name
 * @param {{namespace: string, name: string, acls?: boolean, quotas?: string[]}} owner
 */
export async function setOwner(broker, kind, name, owner) {
  const headers = { "tailrace-version": "1", "tailrace-cluster": (await broker.get("/session")).cluster_id };
  const commands = Buffer.concat([FORMAT, Buffer.from(JSON.stringify([{ SetOwner: [kind, name, owner] }]))]);
  const [{ results }] = await callPeer(broker.addresses.peer, "Submit", { commands }, headers);
  expect(JSON.parse(results.subarray(FORMAT.length).toString())).toEqual([{ Ok: expect.anything() }]);
}
