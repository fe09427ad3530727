import { defineConfig } from "@playwright/test";
import { launchOptions } from "./support/browser.js";

export default defineConfig({
  testDir: "specs",
  forbidOnly: true,
  workers: 1,
  timeout: 90_000,
  expect: { timeout: 20_000 },
  reporter: "list",
  use: { launchOptions, actionTimeout: 20_000, timezoneId: "Europe/Berlin", screenshot: "only-on-failure" },
});
