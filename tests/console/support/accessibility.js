// What every page must pass.

import AxeBuilder from "@axe-core/playwright";
import { expect } from "@playwright/test";

export const LOOKS = /** @type {const} */ ({
  "in light, on a desktop": { colorScheme: "light", viewport: { width: 1280, height: 800 } },
  "in dark, at a phone's width": { colorScheme: "dark", viewport: { width: 360, height: 740 } },
});

/**
 * Checks the page as it is: that axe finds nothing, and that nothing scrolls sideways.
 * @param {import("@playwright/test").Page} page
 */
export async function inspect(page) {
  for (const summary of await page.locator(".record summary").all()) await summary.click();
  const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
  expect
    .soft(
      violations.map(({ id, nodes }) => `${id}: ${nodes.map(({ html }) => html)}`),
      page.url(),
    )
    .toEqual([]);
  const overflowing = await page.evaluate(() =>
    [...document.querySelectorAll("html, .table, .card, dialog")]
      .filter((it) => it.scrollWidth > it.clientWidth)
      .map((it) => it.className || it.tagName),
  );
  expect.soft(overflowing, page.url()).toEqual([]);
}
