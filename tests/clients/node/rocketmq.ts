// Drives RocketMQ's Node.js client. tests/tests/blackbox/clients/rocketmq/driver.rs describes the commands.
import { createInterface } from "node:readline";
import {
  type BaseClient,
  type BaseClientOptions,
  ClientException,
  ConsumeResult,
  FilterExpression,
  type MessageOptions,
  type MessageView,
  Producer,
  PushConsumer,
  type SendReceipt,
  SimpleConsumer,
} from "rocketmq-client-nodejs";
import protocol from "rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js";

type Transaction = ReturnType<Producer["beginTransaction"]>;

// The shortest that RocketMQ allows.
const LONG_POLL_MS = 5000;

const [endpoints = "", accessKey, accessSecret] = process.argv.slice(2);
const options: BaseClientOptions = { endpoints, namespace: "" };
if (accessKey !== undefined && accessSecret !== undefined) {
  options.sessionCredentials = { accessKey, accessSecret };
}
const clients: BaseClient[] = [];
const receipts = new Map<string, SendReceipt>();
const transactions = new Map<string, Transaction>();
const received = new Map<string, MessageView>();
let producer: Producer | undefined;
let consumer: SimpleConsumer | undefined;
let pushConsumer: PushConsumer | undefined;

function known<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("the command needs something that an earlier one has not made");
  return value;
}

function bodyOf(word: string): string {
  return known(word.split(",")[0]);
}

function parse(topic: string, word: string): MessageOptions {
  const properties = new Map<string, string>();
  const message: MessageOptions = { topic, body: Buffer.from(bodyOf(word)), properties };
  for (const [name = "", value = ""] of word.split(",").slice(1).map((field) => field.split("="))) {
    if (name === "tag") message.tag = value;
    else if (name === "keys") message.keys = value.split("+");
    else if (name === "group") message.messageGroup = value;
    else if (name === "due") message.deliveryTimestamp = new Date(Number(value) * 1000);
    else if (name === "pad") message.body = Buffer.from(bodyOf(word) + " ".repeat(Number(value)));
    else properties.set(name, value);
  }
  return message;
}

/** Returns the body. */
function report(event: string, attempt: number | undefined, message: MessageView): string {
  const body = message.body.toString().trimEnd();
  const fields = Object.entries({
    ...Object.fromEntries(message.properties),
    tag: message.tag,
    keys: [...message.keys].sort().join("+"),
    group: message.messageGroup,
    due: Math.floor((message.deliveryTimestamp?.getTime() ?? 0) / 1000),
    pad: message.body.length - Buffer.byteLength(body),
  });
  const given = fields.filter(([, value]) => value).map(([name, value]) => `${name}=${String(value)}`);
  console.log(`${event} ${message.messageId} ${String(attempt)} ${[body, ...given.sort()].join(",")}`);
  return body;
}

function check(message: MessageView): Promise<protocol.TransactionResolution> {
  report("checked", 0, message);
  const { COMMIT, ROLLBACK, TRANSACTION_RESOLUTION_UNSPECIFIED: UNKNOWN } = protocol.TransactionResolution;
  const answer = message.properties.get("check");
  return Promise.resolve(answer === "commit" ? COMMIT : answer === "rollback" ? ROLLBACK : UNKNOWN);
}

function consume(message: MessageView): ConsumeResult {
  report("consumed", message.deliveryAttempt, message);
  const fails = known(message.deliveryAttempt) <= Number(message.properties.get("fail") ?? 0);
  return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
}

function subscriber([consumerGroup = "", topic = "", kind, ...expression]: string[]) {
  const type = kind === "sql" ? protocol.FilterType.SQL : protocol.FilterType.TAG;
  const subscriptions = new Map([[topic, new FilterExpression(expression.join(" "), type)]]);
  return { ...options, consumerGroup, subscriptions };
}

async function start<T extends BaseClient>(client: T): Promise<T> {
  await client.startup();
  clients.push(client);
  return client;
}

async function send(topic: string, word: string, transaction?: Transaction): Promise<void> {
  const receipt = await known(producer).send(parse(topic, word), transaction);
  receipts.set(bodyOf(word), receipt);
  console.log(`sent ${receipt.messageId} 0 ${word}`);
}

async function obey([command, ...words]: string[]): Promise<unknown> {
  const [first = "", second = ""] = words;
  switch (command) {
    case "namespace":
      return (options.namespace = first);
    case "producer":
      return (producer = await start(new Producer({ ...options, topics: words, checker: { check } })));
    case "send":
    case "burst":
      return Promise.all(words.slice(1).map((word) => send(first, word)));
    case "recall":
      return known(producer).recallMessage(first, known(receipts.get(second)).recallHandle);
    case "begin":
      transactions.set(bodyOf(second), known(producer).beginTransaction());
      return send(first, second, transactions.get(bodyOf(second)));
    case "commit":
    case "rollback":
      return known(transactions.get(first))[command]();
    case "simple":
      consumer = await start(new SimpleConsumer({ ...subscriber(words), awaitDuration: LONG_POLL_MS }));
      return;
    case "receive":
      for (const message of await known(consumer).receive(Number(first), Number(second) * 1000)) {
        received.set(report("received", message.deliveryAttempt, message), message);
      }
      return;
    case "ack":
      return known(consumer).ack(known(received.get(first)));
    case "hide":
      return known(consumer).changeInvisibleDuration(known(received.get(first)), Number(second) * 1000);
    case "push":
      pushConsumer = await start(new PushConsumer({ ...subscriber(words), messageListener: { consume } }));
      return;
    case "subscribe":
      return known(pushConsumer).subscribe(first, new FilterExpression("*"));
    case "close":
      return Promise.all(clients.splice(0).map((client) => client.shutdown()));
    default:
      throw new Error(`there is no command ${String(command)}`);
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    await obey(line.split(" "));
    console.log("ok");
  } catch (error) {
    const code = error instanceof ClientException ? error.code : 0;
    console.log(`error ${String(code)} ${String(error).replaceAll("\n", " ")}`);
  }
}
// The client's timers would keep the process alive.
process.exit(0);
