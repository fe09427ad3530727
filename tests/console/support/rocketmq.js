// As much of a RocketMQ client as it takes to make half messages, retries and dead letters.

import { expect } from "@playwright/test";
import { grpcCaller } from "./grpc.js";

const callService = grpcCaller("broker/rocketmq/proto/messaging.proto", "apache.rocketmq.v2");

/** @typedef {import("./broker.js").Broker} Broker */
/** @typedef {{body: Buffer, system_properties: {message_id: string, receipt_handle: string}}} Message */

/**
 * @param {Broker} broker
 * @param {string} method
 * @param {object} request
 */
async function call(broker, method, request) {
  const answers = await callService(broker.addresses.rocketmq, method, request, { "x-mq-client-id": "worker-1" });
  for (const { status } of answers) if (status) expect(status.code, status.message).toMatch(/^(OK|MESSAGE_NOT_FOUND)$/);
  return answers;
}

/**
 * @param {Broker} broker
 * @param {string} topic
 * @param {string} id Also its body.
 * @param {object} [properties]
 */
export function sendMessage(broker, topic, id, properties) {
  const system_properties = { message_id: id, message_type: "NORMAL", body_encoding: "IDENTITY", ...properties };
  return call(broker, "SendMessage", {
    messages: [{ topic: { name: topic }, system_properties, body: Buffer.from(id) }],
  });
}

/** A queue's consumer. The queue begins with its topic's first record. */
export class Consumer {
  /**
   * @param {Broker} broker
   * @param {string} group
   * @param {string} topic
   */
  constructor(broker, group, topic) {
    this.broker = broker;
    this.group = { name: group };
    this.topic = { name: topic };
  }

  /** @param {number} count */
  async receive(count) {
    await this.broker.call("PATCH", `/groups/${encodeURIComponent(this.group.name)}/configs`, {
      configs: { "share.auto.offset.reset": "earliest" },
    });
    /** @type {Message[]} */
    const messages = [];
    await expect(async () => {
      const answers = await call(this.broker, "ReceiveMessage", {
        group: this.group,
        message_queue: { topic: this.topic },
        filter_expression: { type: "TAG", expression: "*" },
        batch_size: Math.min(32, count - messages.length),
        invisible_duration: { seconds: 600 },
        long_polling_timeout: { seconds: 5 },
      });
      messages.push(...answers.flatMap(({ message }) => message ?? []));
      expect(messages).toHaveLength(count);
    }).toPass({ timeout: 30_000, intervals: [10] });
    return messages;
  }

  /** @param {number} count */
  async receiveBodies(count) {
    return (await this.receive(count)).map(({ body }) => body.toString()).sort();
  }

  /** Lets the delivery of the next record run out, so that it waits for a retry. */
  async postpone() {
    const { group, topic, broker } = this;
    await broker.call("PATCH", `/groups/${group.name}/configs`, { configs: { "tailrace.share.backoff.ms": 600_000 } });
    const receipt_handle = (await this.receive(1))[0]?.system_properties.receipt_handle;
    await call(broker, "ChangeInvisibleDuration", { group, topic, receipt_handle, invisible_duration: { seconds: 1 } });
  }

  /**
   * Makes dead letters of the next records.
   * @param {number} count
   */
  async reject(count) {
    const { group, topic, broker } = this;
    for (const { system_properties } of await this.receive(count)) {
      await call(broker, "ForwardMessageToDeadLetterQueue", {
        group,
        topic,
        receipt_handle: system_properties.receipt_handle,
      });
    }
    const waiting = async () => (await broker.get(`/groups/${encodeURIComponent(group.name)}`)).dead_letters;
    await expect.poll(waiting, { timeout: 20_000 }).toBeGreaterThanOrEqual(count);
  }
}
