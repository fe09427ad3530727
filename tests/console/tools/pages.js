// Times each page of a running broker's console, from the navigation until it shows its data. Nothing is cached.
// Usage: npm run pages -- URL TOPIC GROUP

import { chromium } from "@playwright/test";
import { launchOptions, overrideSite } from "../support/browser.js";

const RUNS = 5;

const [url, topic, group] = process.argv.slice(2);
if (!url || !topic || !group) {
  console.error("usage: npm run pages -- URL TOPIC GROUP");
  process.exit(2);
}
const [ofTopic, ofGroup] = [`/topics/${encodeURIComponent(topic)}`, `/groups/${encodeURIComponent(group)}`];
const PAGES = {
  overview: "/",
  topics: "/topics",
  "topics by lag": "/topics?sort=lag&descending=true",
  records: `${ofTopic}/records`,
  "topic partitions": `${ofTopic}/partitions`,
  "topic groups": `${ofTopic}/groups`,
  "topic configs": `${ofTopic}/configs`,
  groups: "/groups",
  "groups by lag": "/groups?sort=lag&descending=true",
  group: ofGroup,
  "group partitions": `${ofGroup}/partitions`,
  queues: "/queues",
  timers: "/timers",
  brokers: "/brokers",
  backup: "/backup",
  users: "/access/users",
};

const browser = await chromium.launch(launchOptions);
try {
  for (const [page, path] of Object.entries(PAGES)) {
    const times = [];
    for (let run = 0; run < RUNS; run++) times.push(await timeToUsable(new URL(path, url).href));
    times.sort((a, b) => a - b);
    console.log(JSON.stringify({ page, median_ms: times[RUNS >> 1], max_ms: times.at(-1) }));
  }
} finally {
  await browser.close();
}

/** @param {string} address */
async function timeToUsable(address) {
  const context = await browser.newContext();
  await overrideSite(context, address);
  const page = await context.newPage();
  await page.goto(address, { waitUntil: "commit" });
  const ms = await page.waitForFunction(
    () => document.querySelector("h1") && !document.querySelector("[aria-busy]") && performance.now(),
  );
  const [failure] = await page.locator("[role=alert], .login").allInnerTexts();
  if (failure) throw new Error(`${address} shows no data: ${failure}`);
  const result = Math.round(Number(await ms.jsonValue()));
  await context.close();
  return result;
}
