// What each test gets: brokers, and a page on which any script error or policy violation fails the test.

import { test as base, expect } from "@playwright/test";
import { Broker, PASSWORD } from "./broker.js";
import { Bucket } from "./bucket.js";
import { overrideSite, usable } from "./browser.js";

/** @typedef {import("@playwright/test").Page} Page */
/** @typedef {(broker: Broker, path: string, user?: string) => Promise<void>} Visit */
/** @typedef {{visit: Visit, own: <T extends Broker | Broker[]>(starting: Promise<T>) => Promise<T>, bucket: Bucket, faults: void}} EachTest */
/** @typedef {{broker: Broker, secured: Broker}} Shared */

/** Chromium logs each refused or failed request, which tests cause on purpose. */
const FAILED_REQUEST = /^Failed to load resource: .*(status of (40[0-49]|422|503)|net::ERR_)/;

export { expect };

/** @type {import("@playwright/test").Fixtures<EachTest, Shared, import("@playwright/test").PlaywrightTestArgs>} */
const fixtures = {
  // Tests share these two, and so use names of their own.
  broker: [({}, use) => lend(Broker.alone(), use), { scope: "worker" }],
  secured: [({}, use) => lend(Broker.withLogins(), use), { scope: "worker" }],

  bucket: async ({}, use) => {
    const bucket = new Bucket();
    await use(bucket);
    bucket.remove();
  },

  own: async ({}, use) => {
    /** @type {Broker[]} */
    const started = [];
    await use(async (starting) => {
      started.push(...[await starting].flat());
      return starting;
    });
    await Promise.all(started.map((broker) => broker.remove()));
  },

  visit: async ({ page, context }, use) => {
    const known = new Set();
    await use(async (broker, path, user) => {
      if (!known.has(broker)) await overrideSite(context, broker.url);
      known.add(broker);
      await page.goto(broker.url + path);
      if (user) await logIn(page, user);
      await usable(page);
    });
  },

  faults: [
    async ({ page }, use) => {
      /** @type {string[]} */
      const faults = [];
      page.on("pageerror", (error) => faults.push(String(error.stack)));
      page.on("console", (message) => {
        const [text, url] = [message.text(), message.location().url];
        // Chromium asks for the tab's icon again at each new address, also of a broker that a test has killed.
        const isIcon = text.includes("ERR_CONNECTION_REFUSED") && url.endsWith("/assets/icon.svg");
        const isExpected = isIcon || (FAILED_REQUEST.test(text) && url.includes("/api/"));
        if (message.type() === "error" && !isExpected) faults.push(`${text} ${url}`);
      });
      await use();
      expect(faults).toEqual([]);
    },
    { auto: true },
  ],
};

export const test = base.extend(fixtures);

/**
 * @param {Promise<Broker>} starting
 * @param {(broker: Broker) => Promise<void>} use
 */
async function lend(starting, use) {
  const broker = await starting;
  await use(broker);
  await broker.remove();
}

/**
 * @param {Page} page
 * @param {string} user
 */
export async function logIn(page, user, password = PASSWORD) {
  await page.getByLabel("User", { exact: true }).fill(user);
  await page.getByLabel("Password").fill(password);
  await button(page, "Log in").click();
  await expect(page.getByRole("navigation", { name: "Main" })).toBeVisible();
}

/**
 * @param {Page | import("@playwright/test").Locator} scope
 * @param {string} name
 */
export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

/**
 * @param {Page | import("@playwright/test").Locator} scope
 * @param {string} name
 */
export function link(scope, name) {
  return scope.getByRole("link", { name, exact: true });
}

/**
 * @param {Page | import("@playwright/test").Locator} scope
 * @param {string} label
 */
export function field(scope, label) {
  return scope.getByLabel(label, { exact: true }).and(scope.locator("input, select, textarea"));
}

/**
 * @param {Page} page
 * @param {string} name
 */
export function tab(page, name) {
  return link(page.getByRole("navigation", { name: "Sections" }), name);
}

/**
 * @param {Page} page
 * @param {string} table
 */
export function rows(page, table) {
  return page.getByRole("table", { name: table, exact: true }).locator("tbody tr");
}

/**
 * @param {Page} page
 * @param {string} table
 * @param {string} label
 */
export function column(page, table, label) {
  return rows(page, table).locator(`td[data-label="${label}"]`);
}

/**
 * One of the large numbers at the top of a page.
 * @param {Page} page
 * @param {string} label
 */
export function figure(page, label) {
  return page.locator(`dt:text-is("${label}") + dd`);
}

/**
 * Presses a button of the open dialog, and waits for that dialog to close.
 * @param {Page} page
 * @param {string} verb
 */
export async function confirm(page, verb) {
  const pressed = button(page.getByRole("dialog"), verb);
  await pressed.click();
  await expect(pressed).toBeHidden();
}

/**
 * Records with the keys `order-0`, `order-1` and so on.
 * @param {number} count
 */
export function orders(count) {
  return Array.from({ length: count }, (_, i) => ({
    key: `order-${i}`,
    value: JSON.stringify({ total: i }),
    headers: [{ key: "region", value: i % 2 ? "eu" : "us" }],
  }));
}
