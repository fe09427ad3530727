// A Kafka consumer, for a group with a live member.

import { Kafka, logLevel } from "kafkajs";

/**
 * Joins a group and reads from the start. It stays until `leave`.
 * @param {import("./broker.js").Broker} broker
 * @param {{group: string, topic: string, clientId: string, onRecord?: () => Promise<unknown>}} options
 */
export async function joinGroup(broker, { group, topic, clientId, onRecord }) {
  const kafka = new Kafka({ clientId, brokers: [broker.addresses.kafka], logLevel: logLevel.NOTHING });
  const consumer = kafka.consumer({ groupId: group, heartbeatInterval: 200, maxWaitTimeInMs: 100 });
  /** @type {string[]} */
  const values = [];
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    autoCommitInterval: 200,
    partitionsConsumedConcurrently: 6,
    eachMessage: async ({ message }) => {
      values.push(String(message.value));
      await onRecord?.();
    },
  });
  return { values, leave: () => consumer.disconnect() };
}
