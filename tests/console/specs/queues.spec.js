import { button, column, confirm, expect, field, figure, link, orders, rows, test } from "../support/fixtures.js";
import { Consumer, sendMessage } from "../support/rocketmq.js";

test("dead letters are read, and resent or discarded singly, by selection and all at once @core", async ({
  page,
  broker,
  visit,
}) => {
  const keys = page.locator(".record .key");
  await broker.createTopic("emails");
  await broker.produce("emails", orders(60));
  const consumer = new Consumer(broker, "mailers", "emails");
  await consumer.reject(60);
  await visit(broker, "/queues?search=mailers");
  await link(page, "60 waiting").click();
  await expect(keys).toHaveCount(50);

  await keys.first().click();
  await expect(page.getByRole("group", { name: "Value", exact: true })).toContainText('"total": 0');
  await button(page, "Resend").click();
  await confirm(page, "Resend");
  expect(await consumer.receiveBodies(1)).toEqual(['{"total":0}']);
  await expect(keys.first()).toHaveText("order-1");

  for (const offset of [1, 2]) await field(page, `Select offset ${offset} of emails, partition 0`).check();
  await button(page, "Discard selected").click();
  await expect(page.getByRole("dialog")).toContainText("Discard 2 dead letters?");
  await confirm(page, "Discard");
  await expect(keys.first()).toHaveText("order-3");

  await field(page, "SQL filter").fill("value.total < 58");
  await button(page, "Search").click();
  await expect(page).toHaveURL(/filter=/);
  await expect(page.locator("[aria-busy]")).toHaveCount(0);
  await button(page, "Resend all").click();
  await expect(page.getByRole("heading", { name: "Resend 55 dead letters?" })).toBeVisible();
  await confirm(page, "Resend");
  await expect(page.getByText("No dead letter matches")).toBeVisible();
  expect(await consumer.receiveBodies(55)).toEqual(
    orders(58)
      .slice(3)
      .map(({ value }) => value)
      .sort(),
  );
  await expect(figure(page, "Dead letters")).toHaveText(/^2\D/);

  await field(page, "SQL filter").fill("value.total = 1");
  await field(page, "Also resent and discarded").check();
  await expect(page.locator(".record .value")).toHaveText([/discarded/]);
  await keys.click();
  await button(page, "Resend again").click();
  await confirm(page, "Resend");
  expect(await consumer.receiveBodies(1)).toEqual(['{"total":1}']);
});

test("a schedule topic's timers are listed, found and cancelled", async ({ page, broker, visit }) => {
  await broker.createTopic("expired");
  await broker.createTopic("timeouts", {
    configs: { "tailrace.schedule.target": "expired", "tailrace.schedule.delay.ms": 1_800_000 },
  });
  await broker.produce("timeouts", orders(3));
  await visit(broker, "/timers");
  await link(page, "timeouts").click();
  await expect(column(page, "Timers", "State")).toHaveText(Array(3).fill(/Due in (29|30)m/));
  await field(page, "Find by the whole key").fill("order-1");
  await expect(column(page, "Timers", "Key")).toHaveText(["order-1"]);
  await button(page, "Cancel timer").click();
  await expect(page.getByRole("dialog")).toContainText("never delivered");
  await confirm(page, "Drop for good");
  await expect(page.getByText("No timer has this key")).toBeVisible();
  await expect(page.getByText(/2 pending.*1 cancelled/)).toBeVisible();
});

test("half messages are committed and rolled back, and a delayed one is cancelled", async ({ page, broker, visit }) => {
  await broker.createTopic("halves");
  for (const id of ["KEPT", "DROPPED"]) await sendMessage(broker, "halves", id, { message_type: "TRANSACTION" });
  await sendMessage(broker, "halves", "LATER", {
    message_type: "DELAY",
    delivery_timestamp: { seconds: Math.round(Date.now() / 1000) + 3600 },
  });
  await visit(broker, "/topics/halves/timers");
  /** @param {string} id */
  const row = (id) => rows(page, "Timers").filter({ hasText: id });
  await expect(row("KEPT")).toContainText("Undecided");
  await button(row("DROPPED"), "Roll back").click();
  await confirm(page, "Roll back");
  await expect(row("DROPPED")).toBeHidden();
  await button(row("LATER"), "Cancel timer").click();
  await confirm(page, "Drop for good");
  await expect(row("LATER")).toBeHidden();
  await button(row("KEPT"), "Commit").click();
  await confirm(page, "Commit");
  await expect(page.getByText("No pending timers")).toBeVisible();
  await expect.poll(() => broker.records("halves")).toMatchObject([{ value: "KEPT" }]);
});
