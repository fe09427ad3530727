import { LOOKS, inspect } from "../support/accessibility.js";
import { Broker, PASSWORD } from "../support/broker.js";
import { button, expect, field, link, orders, test } from "../support/fixtures.js";
import { Consumer, sendMessage } from "../support/rocketmq.js";

const TOPIC = `com.example.${"very_long_name_".repeat(6)}v1`;
const QUEUE = `workers_${"with_a_long_name_".repeat(4)}`;
const OPEN_PAGES = [
  ...["/", "/brokers", "/topics", "/new-topic", "/groups", "/queues", "/timers", "/backup", "/nowhere"],
  ...["records", "records/0/0", "produce", "partitions", "timers", "configs?search=retention", "new-view"].map(
    (tab) => `/topics/${TOPIC}/${tab}`,
  ),
  ...["", "/members", "/partitions", "/dead-letters", "/rewind"].map((tab) => `/groups/${QUEUE}${tab}`),
];
const SECURED_PAGES = [
  "/access/users",
  "/access/acls",
  "/access/quotas",
  "/access/check?user=tour&kind=Topic&name=a&operation=Read",
];

/** @type {Broker} */
let busy;

test.beforeAll(async ({ secured }) => {
  busy = await Broker.alone();
  await busy.createTopic(TOPIC);
  await busy.produce(TOPIC, [...orders(3), { key: "k".repeat(200), value: { base64: "/".repeat(200) } }]);
  await sendMessage(busy, TOPIC, "01C2A5B7E3F4D6A8B9C0D1E2F300000001", { message_type: "TRANSACTION" });
  await new Consumer(busy, QUEUE, TOPIC).reject(2);
  await secured.call("POST", "/acls", {
    acls: [
      {
        principal: "User:tour",
        host: "*",
        permission: "Allow",
        pattern: "Literal",
        kind: "Topic",
        name: "a",
        operation: "Read",
      },
    ],
  });
  await secured.call("POST", "/users/tour/access-keys");
  await secured.call("PATCH", "/quotas", { user: { name: "tour" }, fetch_bytes_per_second: 1024 });
});

test.afterAll(() => busy.remove());

for (const [name, options] of Object.entries(LOOKS)) {
  test.describe(() => {
    test.use(options);
    test(`every page passes axe and fits, ${name}`, async ({ page, secured, visit }) => {
      test.slow();
      for (const path of OPEN_PAGES) {
        await visit(busy, path);
        await inspect(page);
      }
      await visit(secured, "/");
      await inspect(page);
      await field(page, "User").fill("admin");
      await field(page, "Password").fill(PASSWORD);
      await button(page, "Log in").click();
      await expect(page).toHaveTitle(/Overview/);
      for (const path of SECURED_PAGES) {
        await visit(secured, path);
        await inspect(page);
      }
      await visit(secured, "/access/acls");
      await button(page, "New ACL").click();
      await inspect(page);
    });
  });
}

test("the theme follows the system until it is switched, and a phone has a menu", async ({ page, visit }) => {
  const body = page.locator("body");
  const [light, dark] = ["rgb(246, 248, 249)", "rgb(12, 19, 22)"];
  await page.setViewportSize({ width: 360, height: 740 });
  await visit(busy, "/");
  await expect(body).toHaveCSS("background-color", light);
  await page.emulateMedia({ colorScheme: "dark" });
  await expect(body).toHaveCSS("background-color", dark);
  await button(page, "Menu").click();
  await button(page, "Switch theme").click();
  await link(page, "Topics").click();
  await expect(link(page, "Groups")).toBeHidden();
  await page.reload();
  await expect(page).toHaveTitle(/Topics/);
  await expect(body).toHaveCSS("background-color", light);
});

test("a record is found and a topic deleted with the keyboard alone @core", async ({ page, broker, visit }) => {
  await broker.createTopic("typed");
  await broker.produce("typed", orders(5));
  const { keyboard } = page;
  /** @param {import("@playwright/test").Locator} target */
  const tabTo = async (target) => {
    await target.waitFor();
    for (let presses = 0; presses < 40 && !(await target.evaluate((it) => it === document.activeElement)); presses++)
      await keyboard.press("Tab");
    await expect(target).toBeFocused();
    await expect(target).toHaveCSS("outline-style", "solid");
  };
  /** @param {import("@playwright/test").Locator} target */
  const activate = (target) => tabTo(target).then(() => keyboard.press("Enter"));

  await visit(broker, "/");
  await activate(link(page, "Topics"));
  await expect(page.getByRole("main")).toBeFocused();
  await keyboard.press("/");
  await keyboard.type("typed");
  await expect(page.locator("tbody tr")).toHaveCount(1);
  await activate(button(page, "Size"));
  await expect(page.locator("[aria-sort=descending]").getByRole("button")).toBeFocused();
  await activate(link(page, "typed"));
  await tabTo(field(page, "Key"));
  await keyboard.type("order-3\n");
  await expect(page.locator(".record")).toHaveCount(1);
  await expect(field(page, "Key")).toBeFocused();
  await activate(page.locator(".record summary"));
  await expect(page.getByRole("group", { name: "Value", exact: true })).toContainText('"total": 3');

  await activate(button(page, "Delete"));
  await keyboard.press("Escape");
  await expect(button(page, "Delete")).toBeFocused();
  await keyboard.press("Enter");
  await keyboard.type("typed\n");
  await expect(page).toHaveURL(/\/topics$/);
  await expect(broker.get("/topics/typed")).rejects.toThrow("404");
});
