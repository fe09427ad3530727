// Real brokers on loopback, and their HTTP API for setting a scene and checking an effect.

import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "@playwright/test";

/** Every user's. */
export const PASSWORD = "open sesame: ü7";

const LISTENERS = /** @type {const} */ (["kafka", "peer", "metrics", "http", "rocketmq"]);
/** Limits derive from it, so it must not depend on the machine. */
const MEMORY_BYTES = 2 * 1024 ** 3;
const START = { timeout: 45_000, intervals: [50] };

export class Broker {
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  #folder = mkdtempSync(join(tmpdir(), "tailrace-console-"));
  #log = "";
  /** @type {Record<string, string>} */
  #login = {};
  /** @type {string[]} */
  flags = [];

  /**
   * @param {number} id
   * @param {Record<typeof LISTENERS[number], string>} addresses
   */
  constructor(id, addresses) {
    this.id = id;
    this.addresses = addresses;
    this.url = `http://${addresses.http}`;
  }

  /** @param {number} id */
  static async plan(id) {
    const addresses = { kafka: "", peer: "", metrics: "", http: "", rocketmq: "" };
    for (const listener of LISTENERS) addresses[listener] = `127.0.0.1:${await freePort()}`;
    return new Broker(id, addresses);
  }

  /** @param {string[]} settings */
  static async alone(...settings) {
    const broker = await Broker.plan(0);
    broker.flags = settings.map((setting) => `--set=${setting}`);
    return broker.start();
  }

  static async withLogins() {
    return (await Broker.plan(0)).requireLogins();
  }

  /** @param {number} size */
  static async cluster(size) {
    const brokers = await Promise.all(Array.from({ length: size }, (_, id) => Broker.plan(id)));
    for (const broker of brokers) broker.flags = [`--peers=${brokers.map(({ addresses }) => addresses.peer)}`];
    return Promise.all(brokers.map((broker) => broker.start()));
  }

  async start() {
    const listeners = LISTENERS.map((name) => `--${name === "kafka" ? "" : `${name}-`}listen=${this.addresses[name]}`);
    const child = spawn(
      binary(),
      [
        "serve",
        `--id=${this.id}`,
        `--data-dir=${this.#folder}`,
        `--memory-bytes=${MEMORY_BYTES}`,
        ...listeners,
        ...this.flags,
      ],
      { stdio: ["ignore", "ignore", "pipe"] },
    );
    const killChild = () => child.kill("SIGKILL");
    process.once("exit", killChild);
    child.once("exit", () => process.off("exit", killChild));
    child.stderr.on("data", (text) => (this.#log = (this.#log + text).slice(-4000)));
    this.#process = child;
    const isReady = async () =>
      expect((await fetch(`http://${this.addresses.metrics}/readyz`).catch(() => null))?.ok, this.#log).toBe(true);
    await expect(isReady).toPass(START);
    return this;
  }

  /** Restarts it with logins. Its API calls are then those of the super user `admin`. */
  async requireLogins() {
    await this.kill();
    this.flags.push("--set=sasl.enabled.mechanisms=SCRAM-SHA-512", "--set=super.users=User:admin");
    await this.start();
    execFileSync(binary(), ["users", "set", "admin", "--password-file", "-", "--peer", this.addresses.peer], {
      input: PASSWORD,
    });
    this.#login = { Authorization: `Basic ${Buffer.from(`admin:${PASSWORD}`).toString("base64")}` };
    return this;
  }

  /** Waits until a backup point has every change, and returns that point's time. */
  async backedUp() {
    const isCurrent = () => expect(this.get("/backup")).resolves.toMatchObject({ state: "current", age_seconds: 0 });
    await expect(isCurrent).toPass(START);
    return /** @type {number} */ ((await this.get("/backup")).newest_point_ms);
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  /**
   * @param {string} method
   * @param {string} path Below /api/v1.
   * @param {object} [body]
   * @returns {Promise<any>}
   */
  async call(method, path, body) {
    const headers = { ...this.#login, ...(body && { "Content-Type": "application/json" }) };
    const response = await fetch(`${this.url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : undefined;
  }

  /** @param {string} path */
  get(path) {
    return this.call("GET", path);
  }

  /**
   * @param {string} name
   * @param {Omit<Api.Body<"/topics", "post">, "name">} [shape]
   */
  createTopic(name, shape) {
    return this.call("POST", "/topics", { name, partitions: 1, ...shape });
  }

  /**
   * @param {string} topic
   * @param {Api.Body<"/topics/{topic}/records", "post">["records"]} records
   */
  async produce(topic, records) {
    for (let at = 0; at < records.length; at += 1000)
      await this.call("POST", `/topics/${topic}/records`, { records: records.slice(at, at + 1000) });
  }

  /**
   * @param {string} topic
   * @returns {Promise<Api.Record[]>}
   */
  async records(topic) {
    return (await this.get(`/topics/${topic}/records?limit=1000`)).items;
  }

  /**
   * Makes a group without members, or moves one.
   * @param {string} group
   * @param {string} topic
   * @param {number} offset
   */
  commit(group, topic, offset) {
    return this.call("POST", `/groups/${encodeURIComponent(group)}/rewind`, { to: { offset }, topics: [topic] });
  }
}

function binary() {
  if (!process.env.TAILRACE) throw new Error("Set TAILRACE to the path of the tailrace binary.");
  return process.env.TAILRACE;
}

const handedOut = new Set();

/**
 * Below the ports that the kernel gives to connections, so that it is still free when a broker restarts.
 * @returns {Promise<number>}
 */
async function freePort() {
  const port = randomInt(12_000, 20_000);
  if (handedOut.has(port)) return freePort();
  handedOut.add(port);
  const server = createServer().listen(port, "127.0.0.1");
  const isFree = await once(server, "listening").then(
    () => true,
    () => false,
  );
  await new Promise((resolve) => server.close(resolve));
  return isFree ? port : freePort();
}
