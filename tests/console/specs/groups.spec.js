import { button, column, confirm, expect, field, figure, link, orders, rows, tab, test } from "../support/fixtures.js";
import { joinGroup } from "../support/kafka.js";

test("a group shows its lag, the cause and a chart of its history", async ({ page, broker, visit }) => {
  await broker.createTopic("invoices");
  await broker.produce("invoices", orders(40));
  await broker.commit("billing", "invoices", 10);
  await visit(broker, "/groups?search=billing");
  await expect(column(page, "Groups", "Lag")).toHaveText(["30"]);
  await link(page, "billing").click();
  await expect(figure(page, "Lag")).toContainText("30");
  await expect(page.locator(".notice")).toContainText(/no (members|consumer)/i);

  const chart = page.getByRole("slider", { name: "Lag" });
  await expect(chart).toHaveAttribute("aria-valuetext", "now: Unread 30", { timeout: 45_000 });
  await chart.press("Home");
  await expect(chart).toHaveAttribute("aria-valuetext", /^\d\d:\d\d:\d\d: Unread/);

  await tab(page, "Partitions").click();
  await link(page, "10").click();
  await expect(page.locator(".record .key").first()).toHaveText("order-10");
  await tab(page, "Groups").click();
  await expect(column(page, "Groups", "Group")).toHaveText(["billing"]);
});

test("a running group is rewound after a preview, and deleted only once it is empty @core", async ({
  page,
  broker,
  visit,
}) => {
  const dialog = page.getByRole("dialog");
  await broker.createTopic("replayed");
  await broker.produce("replayed", orders(10));
  const member = await joinGroup(broker, { group: "replayer", topic: "replayed", clientId: "replayer-1" });
  await expect.poll(async () => (await broker.get("/groups/replayer")).lag).toBe(0);
  await visit(broker, "/groups/replayer/members");
  await expect(rows(page, "Members")).toHaveText([/replayer-1.*127\.0\.0\.1.*replayed 0/]);

  await tab(page, "Rewind").click();
  await field(page, "Time or offset").fill("2");
  await button(page, "Preview").click();
  await expect(column(page, "Moves", "Effect")).toHaveText(["reads 8 again"]);
  await field(page, "Time or offset").fill("7");
  await expect(button(page, "Rewind…")).toBeHidden();
  await button(page, "Preview").click();
  await button(page, "Rewind…").click();
  await expect(dialog).toContainText("3 records again");
  expect(member.values).toHaveLength(10);
  await confirm(page, "Rewind");
  await expect
    .poll(() => member.values.slice(10), { timeout: 20_000 })
    .toEqual(
      orders(10)
        .slice(7)
        .map(({ value }) => value),
    );

  await button(page, "Delete").click();
  await field(dialog, "Type its name to confirm").fill("replayer");
  await button(dialog, "Delete group").click();
  await expect(dialog.getByRole("alert")).toContainText(/member/);
  await member.leave();
  await confirm(page, "Delete group");
  await expect(broker.get("/groups/replayer")).rejects.toThrow("404");
});

test("skipping ahead says what the group will never get", async ({ page, broker, visit }) => {
  await broker.createTopic("skipped");
  await broker.produce("skipped", orders(12));
  await broker.commit("skipper", "skipped", 0);
  await visit(broker, "/groups/skipper/rewind");
  await field(page, "Move to").selectOption("latest");
  await button(page, "Preview").click();
  await button(page, "Rewind…").click();
  await expect(page.getByRole("dialog")).toContainText("It skips 12 records");
  await confirm(page, "Cancel");
  expect(await broker.get("/groups/skipper")).toMatchObject({ lag: 12 });
  await button(page, "Rewind…").click();
  await confirm(page, "Rewind");
  await expect(figure(page, "Lag")).toHaveText("0");
  await tab(page, "Backlog").click();
  await expect(column(page, "Missed records", "Skipped")).toHaveText(["12"]);

  await tab(page, "Configs").click();
  await button(page, "Change share.delivery.count.limit").click();
  await field(page, "Value").fill("9");
  await confirm(page, "Save");
  expect((await broker.get("/groups/skipper/configs")).items).toContainEqual(
    expect.objectContaining({ name: "share.delivery.count.limit", value: "9" }),
  );
});
