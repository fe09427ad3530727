// Gives a cluster the topics, groups and traffic of a small shop.

import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { joinGroup } from "../support/kafka.js";
import { setOwner } from "../support/operator.js";
import { Consumer } from "../support/rocketmq.js";

const PARTITIONS = { orders: 6, payments: 3, "page-views": 6, emails: 1, "expired-orders": 1 };
const CUSTOMERS = ["acme", "globex", "initech", "hooli", "umbrella"];
const TICK_MS = 250;

let lastOrder = 48_200;

/** @param {number} count */
function orders(count) {
  return Array.from({ length: Math.round(count) }, () => ({
    key: `order-${++lastOrder}`,
    value: JSON.stringify({
      customer: CUSTOMERS[randomInt(CUSTOMERS.length)],
      total: randomInt(500, 40_000) / 100,
      items: [{ sku: `SKU-${randomInt(1000, 9999)}`, count: randomInt(1, 4) }],
      gift: false,
    }),
    headers: [{ key: "region", value: randomInt(2) ? "eu" : "us" }],
  }));
}

/**
 * Returns the function that closes it.
 * @param {import("../support/broker.js").Broker} broker
 */
export async function openShop(broker) {
  for (const [name, partitions] of Object.entries(PARTITIONS)) await broker.createTopic(name, { partitions });
  await broker.createTopic("orders-eu", {
    configs: { "tailrace.view.source": "orders", "tailrace.view.filter": "headers.region = 'eu'" },
  });
  await broker.createTopic("order-timeouts", {
    configs: { "tailrace.schedule.target": "expired-orders", "tailrace.schedule.delay.ms": 1_800_000 },
  });
  await setOwner(broker, "Topic", "payments", { namespace: "shop", name: "payments" });
  await broker.produce("order-timeouts", orders(12));
  await broker.produce("emails", orders(4));
  await new Consumer(broker, "mailers", "emails").reject(4);
  await broker.commit("warehouse-export", "orders-eu", 0);
  const members = await Promise.all([
    joinGroup(broker, { group: "billing", topic: "orders", clientId: "billing-0" }),
    joinGroup(broker, { group: "search-index", topic: "page-views", clientId: "indexer-0" }),
    joinGroup(broker, { group: "analytics", topic: "page-views", clientId: "analytics-0" }),
    joinGroup(broker, { group: "fraud-check", topic: "payments", clientId: "fraud-0", onRecord: () => sleep(45) }),
  ]);

  let isOpen = true;
  const traffic = (async () => {
    for (let tick = 0; isOpen; tick++) {
      const wave = 1 + 0.3 * Math.sin(tick / 70) + 0.15 * Math.sin(tick / 23);
      const rates = { orders: 40, payments: 22, "page-views": 150 };
      await Promise.all([
        sleep(TICK_MS),
        ...Object.entries(rates).map(([topic, rate]) => broker.produce(topic, orders(rate * wave))),
      ]);
    }
  })();
  return async () => {
    isOpen = false;
    await Promise.all([traffic, ...members.map((member) => member.leave())]);
  };
}
