// The Chromium that the tests and the tools drive.

import { existsSync } from "node:fs";
import { join } from "node:path";

export const launchOptions = { executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" };

/**
 * With CONSOLE_SITE, the site comes from that folder instead of the binary, under the broker's own policy.
 * @param {import("@playwright/test").BrowserContext} context
 * @param {string} url A broker's.
 */
export async function overrideSite(context, url) {
  const site = process.env.CONSOLE_SITE;
  if (!site) return;
  const headers = { "content-security-policy": (await fetch(url)).headers.get("content-security-policy") ?? "" };
  await context.route(
    ({ origin, pathname }) => origin === new URL(url).origin && !pathname.startsWith("/api/"),
    (route) => {
      const { pathname } = new URL(route.request().url());
      const path = join(site, pathname.startsWith("/assets/") ? pathname : "index.html");
      return route.fulfill(existsSync(path) ? { path, headers } : { status: 404 });
    },
  );
}

/**
 * Waits until the page has its heading and all its data.
 * @param {import("@playwright/test").Page} page
 */
export async function usable(page) {
  await page.waitForFunction(() => document.querySelector("h1") && !document.querySelector("[aria-busy]"));
}
