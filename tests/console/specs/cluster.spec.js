import { Broker } from "../support/broker.js";
import { overrideSite } from "../support/browser.js";
import { button, column, confirm, expect, field, figure, link, rows, test } from "../support/fixtures.js";

test("a new cluster's pages say that they are empty, and a wrong address says so", async ({ page, own, visit }) => {
  const broker = await own(Broker.alone("log.retention.hours=72"));
  await visit(broker, "/");
  await expect(figure(page, "Brokers live")).toHaveText("1 of 1");
  await expect(link(page, "Create the first topic")).toBeVisible();
  for (const name of ["Topics", "Groups", "Queues", "Timers"]) {
    await link(page, name).click();
    await expect(page.getByText(`No ${name.toLowerCase()}`, { exact: true })).toBeVisible();
    await expect(page).toHaveTitle(`${name} · Tailrace`);
  }
  await link(page, "Access").click();
  await expect(page.getByText("This cluster has no logins")).toBeVisible();
  await expect(button(page, "New user")).toBeHidden();
  for (const name of ["ACLs", "Quotas"]) {
    await link(page, name).click();
    await expect(page.locator(".state-title")).toHaveText(new RegExp(`^No ${name}$`, "i"));
  }
  await link(page, "Brokers").click();
  await expect(column(page, "Brokers", "Disk")).toContainText(["free of"]);
  await link(page, "Broker 0").click();
  await field(page, "Find a config").fill("log.retention.hours");
  await expect(rows(page, "Configs")).toHaveText([/72.*startup/]);
  for (const path of ["/nowhere", "/topics/absent", "/groups/absent"]) {
    await visit(broker, path);
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("Not found");
  }
});

test("through a broker's death the overview says what is wrong, and a tail misses nothing", async ({
  page,
  context,
  own,
  visit,
}) => {
  test.slow();
  const [first, , victim] = /** @type {[Broker, Broker, Broker]} */ (await own(Broker.cluster(3)));
  await first.createTopic("spread", { partitions: 3, replicas: 2 });
  await visit(first, "/topics/spread/partitions");
  await button(page, "Change replicas").click();
  await field(page, "Replicas of each partition").fill("3");
  await confirm(page, "Change replicas");
  await expect(column(page, "Partitions", "Replicas")).toHaveText(Array(3).fill(/^\d{3}$/));
  await expect(column(page, "Partitions", "Leader").filter({ hasText: "Broker 2" })).toHaveCount(1);

  /** @param {string} key */
  const writeToAll = async (key) => {
    for (const partition of [0, 1, 2]) await first.produce("spread", [{ key, value: "", partition }]);
  };
  const keys = page.locator(".record .key");
  await visit(first, "/topics/spread/records?follow=true");
  await writeToAll("before");
  await expect(keys).toHaveCount(3);
  const overview = await context.newPage();
  await overrideSite(context, first.url);
  await overview.goto(first.url);
  await expect(figure(overview, "Brokers live")).toHaveText("3 of 3");

  await victim.kill();
  await expect(overview.getByRole("region", { name: "Needs attention" })).toContainText(/Broker 2/);
  await expect(figure(overview, "Brokers live")).toHaveText("2 of 3");
  await writeToAll("after");
  await expect(keys).toHaveText([...Array(3).fill("after"), ...Array(3).fill("before")]);
  await visit(first, "/topics/spread/partitions");
  await expect(column(page, "Partitions", "Replicas")).toHaveText(Array(3).fill(/2 out of sync/));

  await victim.start();
  await expect(figure(overview, "Brokers live")).toHaveText("3 of 3");
  await expect(column(page, "Partitions", "Replicas")).toHaveText(Array(3).fill(/^\d{3}$/));
});

test("a search names the partition that it cannot reach, and finishes when that is back", async ({
  page,
  own,
  visit,
}) => {
  const [first, , victim] = /** @type {[Broker, Broker, Broker]} */ (await own(Broker.cluster(3)));
  await first.createTopic("single", { partitions: 3, replicas: 1 });
  await first.produce(
    "single",
    [0, 1, 2].map((partition) => ({ key: "needle", value: "", partition })),
  );
  await victim.kill();
  await visit(first, "/topics/single/records?key=needle");
  await expect(page.getByText(/Still to be searched: partition \d/)).toBeVisible();
  await expect(page.locator(".record")).toHaveCount(2);
  await expect(page.locator(".search-status")).not.toContainText("all");
  await victim.start();
  await expect(page.locator(".search-status")).toContainText("Found 3. Searched all 3 records");
});

test("when its own broker is away, a page keeps its data, says so, and recovers", async ({ page, own, visit }) => {
  const broker = await own(Broker.alone());
  await broker.createTopic("kept");
  await visit(broker, "/topics");
  await broker.kill();
  await expect(page.getByText(/This is as of .* The broker does not answer/)).toBeVisible();
  await link(page, "kept").click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("No answer");
  await broker.start();
  await button(page, "Try again").click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("kept");
});

test("a slow answer shows that the page is loading, and does not replace a later page", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("slow");
  await visit(broker, "/topics?search=slow");
  await page.route("**/api/v1/topics/slow", () => {});
  await link(page, "slow").click();
  await expect(page.getByText("Loading…")).toBeVisible();
  const abandoned = page.waitForEvent("requestfailed");
  await link(page, "Timers").click();
  await abandoned;
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Timers");
});
