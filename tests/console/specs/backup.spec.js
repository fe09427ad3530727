import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { LOOKS, inspect } from "../support/accessibility.js";
import { Broker, PASSWORD } from "../support/broker.js";
import { button, column, confirm, expect, field, figure, link, orders, rows, tab, test } from "../support/fixtures.js";
import { produceIdempotently } from "../support/kafka.js";

/** @typedef {import("@playwright/test").Page} Page */

const LONG_NAME = `com.example.${"very_long_name_".repeat(6)}v1`;

/**
 * @param {Page} page
 * @param {string} name
 */
function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/**
 * Leaves a deleted topic in the backup, with an object for each record.
 * @param {Broker} broker
 * @param {string} topic
 * @param {string[]} values
 */
async function deleted(broker, topic, ...values) {
  await broker.createTopic(topic);
  for (const value of values) {
    await produceIdempotently(broker, topic, value);
    await broker.backedUp();
  }
  await broker.call("DELETE", `/topics/${topic}`);
  await broker.backedUp();
}

test("with the backup off, its page says how to turn it on, and nothing offers a restore", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("unsaved");
  await visit(broker, "/topics/unsaved");
  await expect(button(page, "Delete")).toBeVisible();
  await expect(button(page, "Restore")).toBeHidden();
  await link(page, "Backup").click();
  await expect(page.getByText("The backup is off.")).toBeVisible();
  await expect(page.getByRole("group", { name: "Setting" })).toContainText("--set tailrace.remote.url=");
  await expect(page.getByRole("button", { name: /Verify|Restore/ })).toHaveCount(0);

  await page.route("**/api/v1/session", async (route) =>
    route.fulfill({ json: { ...(await broker.get("/session")), is_managed: true } }),
  );
  await page.reload();
  await expect(page.getByRole("group", { name: "Setting" })).toContainText("objectStorage:");
});

test("a deleted topic comes back under its name, after a preview that creates nothing", async ({
  page,
  bucket,
  own,
  visit,
}) => {
  const broker = await own(Broker.alone(...bucket.settings));
  await broker.createTopic("scratch", { configs: { "tailrace.backup.enable": "false" } });
  await broker.createTopic("orders", { partitions: 2 });
  await broker.produce("orders", orders(5));
  await broker.backedUp();
  await visit(broker, "/topics/orders");
  await button(page, "Delete").click();
  await expect(page.getByRole("dialog")).toContainText("can be restored");
  await field(page, "Type its name to confirm").fill("orders");
  await confirm(page, "Delete topic");
  await broker.backedUp();

  await link(page, "Backup").click();
  await expect(figure(page, "State")).toContainText("Current");
  await expect(figure(page, "Age")).toHaveText(/^0s/);
  for (const label of ["Newest point", "Oldest point"]) await expect(figure(page, label)).toHaveText(/ago\d{4}-/);
  await expect(rows(page, "Left out")).toHaveText(["scratch"]);
  await button(page, "Restore orders").click();
  await confirm(page, "Preview");
  await expect(page.getByRole("dialog")).toContainText(/Restore orders\?.*Partitions2Records5/);
  await confirm(page, "Cancel");
  await expect(broker.get("/topics/orders")).rejects.toThrow("404");

  await button(page, "Restore orders").click();
  await confirm(page, "Preview");
  await confirm(page, "Restore topic");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("orders");
  await expect(page.locator(".record")).toHaveCount(5);

  // The name is in use again, and the row still means the deleted one.
  await broker.produce("orders", orders(2));
  await broker.backedUp();
  await link(page, "Backup").click();
  await button(page, "Restore orders").click();
  await button(page, "Preview").click();
  await expect(page.getByRole("alert")).toContainText("already exists");
  await field(page, "New name").fill("former");
  await confirm(page, "Preview");
  await expect(page.getByRole("dialog")).toContainText("Records5");
});

test("a topic is restored as of a time, and as the preview showed it", async ({ page, bucket, own, visit }) => {
  const broker = await own(Broker.alone(...bucket.settings));
  await broker.createTopic("orders");
  await broker.produce("orders", orders(2));
  const early = await broker.backedUp();
  await broker.produce("orders", orders(1));
  await broker.backedUp();

  await visit(broker, "/topics/orders");
  await button(page, "Restore").click();
  await confirm(page, "Preview");
  await expect(page.getByRole("dialog")).toContainText("Records3");
  await broker.produce("orders", orders(4));
  await broker.backedUp();
  await confirm(page, "Restore topic");
  await expect(page).toHaveURL(/\/topics\/orders-restored$/);
  expect(await broker.records("orders-restored")).toHaveLength(3);

  await link(page, "Backup").click();
  await button(page, "Restore a topic").click();
  await field(page, "Topic").fill("<i>x</i>");
  await field(page, "New name").fill("early");
  for (const [asOf, why] of Object.entries({
    "": "<i>x</i>",
    42: "not a time",
    soon: "not a time",
    "3d": "reaches back",
  })) {
    await field(page, "As of").fill(asOf);
    await button(page, "Preview").click();
    await expect(page.getByRole("alert")).toContainText(why);
  }
  await field(page, "Topic").fill("orders");
  await field(page, "As of").fill(new Date(early).toISOString());
  await confirm(page, "Preview");
  await confirm(page, "Restore topic");
  await expect(page.locator(".record")).toHaveCount(2);
});

test("while the bucket is down, the overview and the page say why the backup is behind", async ({
  page,
  bucket,
  own,
  visit,
}) => {
  const broker = await own(Broker.alone(...bucket.settings));
  await broker.createTopic("orders");
  await broker.backedUp();
  // Nothing can be written below a file.
  const [folder, aside] = [bucket.path("."), `${bucket.path(".")}-aside`];
  renameSync(folder, aside);
  try {
    writeFileSync(folder, "");
    await broker.produce("orders", orders(3));
    await visit(broker, "/");
    await expect(region(page, "Needs attention")).toContainText(/The backup is \d+s behind.*Cannot .*lacks 3 records/);
    await link(page, "See the backup").click();
    await expect(page.locator(".notice")).toContainText(/The backup is behind\.Cannot /);
    await expect(figure(page, "Age")).toContainText("3 records waiting");
    await button(page, "Verify").click();
    await expect(region(page, "Verification").getByRole("alert")).toContainText("Not a directory");
  } finally {
    rmSync(folder);
    renameSync(aside, folder);
  }
  await expect(page.getByText("The backup is current.")).toBeVisible();
  await link(page, "Overview").click();
  await expect(page.getByText("Nothing is wrong")).toBeVisible();
});

test("a cluster at another's bucket says so, and a copy says where it came from", async ({
  page,
  bucket,
  own,
  visit,
}) => {
  await (await own(Broker.alone(...bucket.settings))).backedUp();
  await visit(await own(Broker.alone(...bucket.settings)), "/");
  await expect(region(page, "Needs attention")).toContainText(
    /critical: The cluster has no backup.*belongs to cluster/,
  );
  await link(page, "See the backup").click();
  await expect(page.locator(".notice.danger")).toContainText("belongs to cluster");
  await expect(page.getByRole("button", { name: /Verify|Restore/ })).toHaveCount(0);

  const copy = await Broker.plan(0);
  copy.flags = [`--restore-from=${bucket.url}`];
  await visit(await own(copy.start()), "/backup");
  await expect(region(page, "Restore")).toContainText(`This cluster is a copy of ${bucket.url}, as of`);
  await expect(region(page, "Restore")).toContainText("nothing is left to copy");
  await expect(region(page, "Turn it on")).toBeVisible();
});

test("verifying shows its progress, can stop and go on, and names each bad object once", async ({
  page,
  bucket,
  own,
  visit,
}) => {
  test.slow();
  const broker = await own(Broker.alone(...bucket.settings));
  await broker.createTopic("orders");
  // A step ends after 100 findings, and each point has an object of its own.
  for (let point = 0; point < 105; point++) {
    await broker.produce("orders", [{ value: "needle" }]);
    await broker.backedUp();
  }
  await broker.call("DELETE", "/topics/orders");
  await broker.backedUp();
  await visit(broker, "/backup");
  const status = region(page, "Verification").getByRole("status");
  await button(page, "Verify").click();
  await expect(status).toHaveText(/Checked \d{3} objects .* All are sound/);

  const lost = bucket.holding("needle");
  for (const key of lost) writeFileSync(bucket.path(key), "overwritten");
  await page.route("**/backup/verify?cursor=*", () => {}, { times: 1 });
  await button(page, "Verify").click();
  await expect(status).toHaveText(/Verifying: [1-9]\d% of the points/);
  await expect(page.getByRole("progressbar", { name: "Share verified" })).toHaveAttribute("value", /^0\.\d/);
  await button(page, "Stop").click();
  await expect(status).toContainText("The rest is not verified");
  await button(page, "Go on").click();
  await expect(status).toContainText(`Found ${lost.length} bad objects`);
  await expect(rows(page, "Found by verifying").first()).toContainText(/damaged.*orders-0: offsets 0 to 0/);
  await expect(region(page, "Found by verifying")).toContainText(`And ${lost.length - 100} more`);
});

test("a restored topic that cannot serve leads to the page that says why", async ({ page, bucket, own, visit }) => {
  const broker = await own(Broker.alone(...bucket.settings));
  await deleted(broker, "orders", "needle");
  // A partition's last object also has its producers, without which it cannot begin.
  for (const key of bucket.holding("needle")) rmSync(bucket.path(key));
  await visit(broker, "/backup");
  await button(page, "Restore orders").click();
  await confirm(page, "Preview");
  await button(page, "Restore topic").click();
  await expect(page.getByText("Created orders. It does not serve yet.")).toBeVisible({ timeout: 40_000 });
  await expect(figure(page, "Partitions not serving yet")).toHaveText("1");
  await expect(page.locator(".notice.warning")).toContainText(/Cannot restore a partition: orders-0.* is missing/);
  await link(page, "Overview").click();
  await expect(region(page, "Needs attention")).toContainText("critical: A restore is stuck");
});

test("a tiered topic is shown with all its size", async ({ page, bucket, own, visit }) => {
  const broker = await own(Broker.alone(...bucket.settings));
  await broker.createTopic("cold", {
    configs: { "remote.storage.enable": "true", "local.retention.ms": "1", "segment.ms": "1" },
  });
  await broker.createTopic("warm");
  await broker.produce("cold", [{ value: "x".repeat(204_800) }]);
  await broker.produce("warm", [{ value: "x".repeat(102_400) }]);
  await broker.backedUp();
  await broker.produce("cold", [{ value: "small" }]);
  await expect.poll(async () => (await broker.get("/topics/cold")).remote_bytes).toBeGreaterThan(0);

  const size = "200 KiB200 KiB only in the bucket";
  await visit(broker, "/");
  await expect(figure(page, "Stored, in one replica")).toHaveText("300 KiB200 KiB only in the bucket");
  await visit(broker, "/topics?sort=bytes&descending=true");
  await expect(column(page, "Topics", "Size")).toHaveText([size, "100 KiB"]);
  await link(page, "cold").click();
  await expect(figure(page, "Size")).toHaveText(size);
  await tab(page, "Partitions").click();
  await expect(column(page, "Partitions", "Size")).toHaveText([size]);
  await button(page, "Delete").click();
  await expect(page.getByRole("dialog")).toContainText("2 records (200 KiB)");
});

test("one who may only look sees the backup, and is offered neither a restore nor verifying", async ({
  page,
  bucket,
  own,
  visit,
}) => {
  const broker = await own(Broker.alone(...bucket.settings));
  for (const topic of ["shop.orders", "payroll"]) await deleted(broker, topic, "x");
  await broker.requireLogins();
  await broker.backedUp();
  await broker.call("PUT", "/users/viewer/password", { password: PASSWORD });
  const rule = { principal: "User:viewer", host: "*", permission: "Allow", pattern: "Literal", operation: "Describe" };
  await broker.call("POST", "/acls", {
    acls: [
      { ...rule, kind: "Cluster", name: "kafka-cluster" },
      { ...rule, kind: "Topic", name: "shop.orders" },
    ],
  });
  await visit(broker, "/backup", "viewer");
  await expect(column(page, "Deleted topics", "Topic")).toHaveText(["shop.orders"]);
  await expect(page.getByRole("button", { name: /Verify|Restore/ })).toHaveCount(0);
});

for (const [look, options] of Object.entries(LOOKS)) {
  test.describe(() => {
    test.use(options);
    test(`a restore that lacks an object is stuck until that is back, and all of it passes axe and fits, ${look}`, async ({
      page,
      bucket,
      own,
      visit,
    }) => {
      const broker = await own(Broker.alone(...bucket.settings));
      await broker.createTopic("scratch", { configs: { "tailrace.backup.enable": "false" } });
      await deleted(broker, LONG_NAME, "needle", "more");
      const [key = ""] = bucket.holding("needle");
      const content = readFileSync(bucket.path(key));
      rmSync(bucket.path(key));
      // A real hole needs a full disk.
      const records = { topic: LONG_NAME, partition: 3, first_offset: 1000, last_offset: 2999 };
      await page.route("**/api/v1/backup", async (route) =>
        route.fulfill({ json: { ...(await broker.get("/backup")), holes: [{ records, time_ms: Date.now() }] } }),
      );

      await visit(broker, "/backup");
      await expect(column(page, "Holes", "Offsets")).toHaveText(["1,000 to 2,999"]);
      await button(page, `Restore ${LONG_NAME}`).click();
      await inspect(page);
      await page.keyboard.press("Enter");
      await expect(button(page, "Restore topic")).toBeVisible();
      await inspect(page);
      await confirm(page, "Restore topic");

      await visit(broker, "/");
      await expect(region(page, "Needs attention")).toContainText(/A restore is stuck.*is missing/);
      await expect(region(page, "Needs attention")).toContainText(`offsets 0 to 0 of ${LONG_NAME}-0`);
      await inspect(page);
      await link(page, "See the backup").first().click();
      await expect(rows(page, "Bad objects")).toHaveText([`${key}missing${LONG_NAME}-0: offsets 0 to 0`]);
      await expect(figure(page, "Left to copy to the disks")).toContainText(/^[1-9]\d* B/);
      await button(page, "Verify").click();
      await expect(region(page, "Verification")).toContainText("Found 1 bad object.");
      await inspect(page);

      writeFileSync(bucket.path(key), content);
      await expect(region(page, "Restore")).toBeHidden();
      expect(await broker.records(LONG_NAME)).toHaveLength(2);
      await expect(region(page, "Bad objects")).toBeHidden();
      await page.unrouteAll({ behavior: "wait" });
    });
  });
}
