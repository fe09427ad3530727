// Makes docs/console.png: the overview of three brokers, once they have a few minutes of history to chart.

import { fileURLToPath } from "node:url";
import { chromium, expect } from "@playwright/test";
import { Broker } from "../support/broker.js";
import { launchOptions, overrideSite, usable } from "../support/browser.js";
import { openShop } from "./shop.js";

const CHART_POINTS = 24;

const brokers = await Broker.cluster(3);
const [first] = /** @type {[Broker]} */ (brokers);
try {
  const closeShop = await openShop(first);
  await expect
    .poll(async () => (await first.get("/traffic")).items.length, { timeout: 600_000 })
    .toBeGreaterThanOrEqual(CHART_POINTS);
  const browser = await chromium.launch(launchOptions);
  const context = await browser.newContext({ viewport: { width: 1360, height: 900 } });
  await overrideSite(context, first.url);
  const page = await context.newPage();
  await page.goto(first.url);
  await usable(page);
  await page.setViewportSize({ width: 1360, height: await page.evaluate(() => document.body.scrollHeight) });
  await page.screenshot({ path: fileURLToPath(new URL("../../../docs/console.png", import.meta.url)) });
  await browser.close();
  await closeShop();
} finally {
  await Promise.all(brokers.map((broker) => broker.remove()));
}
