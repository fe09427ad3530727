// Kafka clients, for what the HTTP API cannot do: a live member, a transaction and a very large record.

import kafkajs from "kafkajs";

/**
 * @param {import("./broker.js").Broker} broker
 * @param {string} [clientId]
 */
function client(broker, clientId) {
  return new kafkajs.Kafka({ clientId, brokers: [broker.addresses.kafka], logLevel: kafkajs.logLevel.NOTHING });
}

/**
 * Writes one record in a transaction, and returns the function that commits it.
 * @param {import("./broker.js").Broker} broker
 * @param {string} topic
 */
export async function beginTransaction(broker, topic) {
  const producer = client(broker).producer({ transactionalId: topic, idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  const transaction = await producer.transaction();
  await transaction.send({ topic, messages: [{ value: "in a transaction" }] });
  return () => transaction.commit().then(() => producer.disconnect());
}

/**
 * @param {import("./broker.js").Broker} broker
 * @param {string} topic
 * @param {Buffer} value
 */
export async function produceCompressed(broker, topic, value) {
  const producer = client(broker).producer();
  await producer.connect();
  await producer.send({ topic, compression: kafkajs.CompressionTypes.GZIP, messages: [{ value }] });
  await producer.disconnect();
}

/**
 * @param {import("./broker.js").Broker} broker
 * @param {string} topic
 * @param {string} value
 */
export async function produceIdempotently(broker, topic, value) {
  const producer = client(broker).producer({ idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  await producer.send({ topic, messages: [{ value }] });
  await producer.disconnect();
}

/**
 * Joins a group and reads from the start. It stays until `leave`.
 * @param {import("./broker.js").Broker} broker
 * @param {{group: string, topic: string, clientId: string, onRecord?: () => Promise<unknown>}} options
 */
export async function joinGroup(broker, { group, topic, clientId, onRecord }) {
  const consumer = client(broker, clientId).consumer({ groupId: group, heartbeatInterval: 200, maxWaitTimeInMs: 100 });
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
