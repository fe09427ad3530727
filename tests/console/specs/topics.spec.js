import { Broker } from "../support/broker.js";
import { button, column, confirm, expect, field, figure, link, orders, rows, tab, test } from "../support/fixtures.js";

test("a topic is created, changed and deleted @core", async ({ page, broker, visit }) => {
  const dialog = page.getByRole("dialog");
  await visit(broker, "/topics");
  await link(page, "New topic").click();
  await field(page, "Name").fill("no spaces");
  await button(page, "Create topic").click();
  await expect(page.getByRole("alert")).toContainText(/name/i);

  await field(page, "Name").fill("life");
  await field(page, "Partitions").fill("2");
  await button(page, "Add a config").click();
  await field(page, "Config name").fill("retention.ms");
  await field(page, "Config value").fill("3600000");
  await button(page, "Create topic").click();
  await expect(page).toHaveURL(/\/topics\/life$/);
  await expect(page.getByText("No records", { exact: true })).toBeVisible();

  await tab(page, "Partitions").click();
  await button(page, "Add partitions").click();
  await expect(dialog).toContainText("cannot be removed");
  await field(dialog, "Partitions in all").fill("3");
  await confirm(page, "Add partitions");
  await expect(column(page, "Partitions", "Leader")).toHaveText(Array(3).fill("Broker 0"));

  await tab(page, "Configs").click();
  await field(page, "Only those that are set").check();
  await expect(column(page, "Configs", "Value")).toHaveText([/3600000.*1h/]);
  await expect(column(page, "Configs", "Default")).toHaveText([/604800000.*7d/]);
  await button(page, "Change retention.ms").click();
  await field(dialog, "Value").fill("soon");
  await button(dialog, "Save").click();
  await expect(dialog.getByRole("alert")).toContainText("retention.ms");
  await field(dialog, "Value").fill("9223372036854775807");
  await confirm(page, "Save");
  await expect(column(page, "Configs", "Value")).toHaveText(["9223372036854775807"]);
  await button(page, "Reset retention.ms").click();
  await confirm(page, "Reset");
  await expect(page.getByText("No config matches")).toBeVisible();

  await broker.produce("life", orders(7));
  await visit(broker, "/topics/life");
  await button(page, "Delete").click();
  await expect(dialog).toContainText("7 records");
  await field(dialog, "Type its name to confirm").fill("lift");
  await button(dialog, "Delete topic").click();
  await expect(dialog.getByRole("alert")).toHaveText("That is not its name.");
  await field(dialog, "Type its name to confirm").fill("life");
  await confirm(page, "Delete topic");
  await expect(page).toHaveURL(/\/topics$/);
  await expect(broker.get("/topics/life")).rejects.toThrow("404");
});

test("a topic that was created anew under the same name is not deleted", async ({ page, broker, visit }) => {
  await broker.createTopic("reborn");
  await visit(broker, "/topics/reborn");
  await button(page, "Delete").click();
  await broker.call("DELETE", "/topics/reborn");
  await broker.createTopic("reborn", { partitions: 2 });
  await field(page, "Type its name to confirm").fill("reborn");
  await button(page, "Delete topic").click();
  await expect(page.getByRole("dialog").getByRole("alert")).toContainText("another id");
  expect(await broker.get("/topics/reborn")).toMatchObject({ partitions: 2 });
});

test("the list is searched, sorted and paged, and its address keeps all three", async ({ page, own, visit }) => {
  const broker = await own(Broker.alone());
  const names = Array.from({ length: 60 }, (_, i) => `t${String(i).padStart(2, "0")}`);
  for (const name of names) await broker.createTopic(name);
  await broker.produce("t41", orders(30));
  await broker.produce("t42", orders(20));
  await broker.commit("reader", "t42", 5);
  const shown = column(page, "Topics", "Topic");

  await visit(broker, "/topics");
  await expect(shown).toHaveText(names.slice(0, 50));
  await button(page, "Next").click();
  await expect(shown).toHaveText(names.slice(50));
  await page.reload();
  await expect(shown).toHaveText(names.slice(50));
  await field(page, "Find a topic").fill("t4");
  await expect(shown).toHaveText(names.slice(40, 50));
  await button(page, "Size").click();
  await expect(shown.first()).toHaveText("t41");
  await button(page, "Lag").click();
  await expect(shown.first()).toHaveText("t42");
  await expect(column(page, "Topics", "Lag").first()).toHaveText("15");

  await link(page, "t42").click();
  await expect(figure(page, "Records")).toHaveText("20");
  await page.goBack();
  await expect(field(page, "Find a topic")).toHaveValue("t4");
  await expect(shown.first()).toHaveText("t42");
  await field(page, "Find a topic").fill("offsets");
  await expect(page.getByText("No topic matches")).toBeVisible();
  await field(page, "Show internal topics").check();
  await expect(rows(page, "Topics")).toContainText(["__consumer_offsets"]);
});

test("a view's filter is previewed as it is typed, and then saved", async ({ page, broker, visit }) => {
  await broker.createTopic("sales");
  await broker.produce("sales", orders(20));
  const keys = page.locator(".record .key");
  await visit(broker, "/topics/sales");
  await link(page, "New view").click();
  await field(page, "Filter").fill("value.total >");
  await expect(page.getByRole("alert")).toContainText("column");
  await field(page, "Filter").fill("value.total > 15 AND headers.region = 'eu'");
  await expect(keys).toHaveText(["order-19", "order-17"]);
  await field(page, "Name").fill("sales-eu");
  await button(page, "Create view").click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("sales-eu");
  await expect(keys).toHaveText(["order-19", "order-17"]);
  await expect(link(page, "Produce")).toBeHidden();

  await tab(page, "Filter").click();
  await field(page, "Filter").fill("value.total = 2");
  await expect(keys).toHaveText(["order-2"]);
  expect(await broker.records("sales-eu")).toHaveLength(2);
  await button(page, "Save filter").click();
  await confirm(page, "Change filter");
  expect(await broker.records("sales-eu")).toMatchObject([{ key: "order-2" }]);
});
