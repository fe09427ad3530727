import { Broker, PASSWORD } from "../support/broker.js";
import { button, column, confirm, expect, field, link, logIn, orders, rows, tab, test } from "../support/fixtures.js";
import { Consumer, sendMessage } from "../support/rocketmq.js";

/**
 * @param {Broker} broker
 * @param {string} user
 * @param {[Api.Operation, Api.Acl["kind"], prefix: string][]} grants
 */
async function addUser(broker, user, grants) {
  await broker.call("PUT", `/users/${user}/password`, { password: PASSWORD });
  const acls = grants.map(([operation, kind, name]) => ({
    principal: `User:${user}`,
    host: "*",
    permission: "Allow",
    pattern: "Prefixed",
    operation,
    kind,
    name,
  }));
  await broker.call("POST", "/acls", { acls });
}

test("a login leads to the page that was asked for, lasts through a reload, and ends @core", async ({
  page,
  secured,
  visit,
}) => {
  await secured.createTopic("visitor.notes");
  await addUser(secured, "visitor", [["Read", "Topic", "visitor."]]);
  const heading = page.getByRole("heading", { level: 1 });
  await visit(secured, "/topics/visitor.notes/partitions");
  await field(page, "User").fill("visitor");
  await field(page, "Password").fill("a guess");
  await button(page, "Log in").click();
  await expect(page.getByRole("alert")).toContainText(/password/);
  await logIn(page, "visitor");
  await page.reload();
  await expect(heading).toHaveText("visitor.notes");
  expect(await page.evaluate(() => JSON.stringify(localStorage))).not.toContain("sesame");

  await secured.call("PUT", "/users/visitor/password", { password: "a newer secret" });
  await expect(page.getByText("Your login has ended")).toBeVisible();
  await logIn(page, "visitor", "a newer secret");
  await button(page, "Log out visitor").click();
  await page.reload();
  await expect(heading).toHaveText("Log in to Tailrace");
});

test("a restricted user sees only their own, and is offered only what they may do @core", async ({
  page,
  secured,
  visit,
}) => {
  for (const topic of ["shop.orders", "shop-inbox", "payroll"]) await secured.createTopic(topic);
  await secured.produce("shop.orders", orders(3));
  await secured.commit("shop.audit", "shop.orders", 1);
  await secured.commit("accounts", "shop.orders", 1);
  await addUser(secured, "shop", [
    ["Read", "Topic", "shop."],
    ["Write", "Topic", "shop-"],
    ["Describe", "Group", "shop."],
  ]);
  const tabs = page.getByRole("navigation", { name: "Sections" }).getByRole("link");
  const actions = page.locator(".page-header").locator("button, .button");

  await visit(secured, "/", "shop");
  await expect(page.getByRole("main")).not.toContainText(/Broker|accounts|payroll/);
  await expect(link(page, "Brokers")).toBeHidden();
  await expect(link(page, "Backup")).toBeHidden();
  await visit(secured, "/topics");
  await expect(column(page, "Topics", "Topic")).toHaveText(["shop-inbox", "shop.orders"]);
  await expect(actions).toHaveCount(0);

  await link(page, "shop.orders").click();
  await expect(page.locator(".record")).toHaveCount(3);
  await expect(tabs).toHaveText(["Records", "Timers", "Partitions", "Groups"]);
  await expect(actions).toHaveCount(0);
  await button(page, "Export").click();
  await Promise.all([page.waitForEvent("download"), confirm(page, "Export")]);
  await tab(page, "Groups").click();
  await expect(column(page, "Groups", "Group")).toHaveText(["shop.audit"]);
  await link(page, "shop.audit").click();
  await expect(tabs).toHaveText(["Backlog", "Members", "Partitions"]);
  await expect(actions).toHaveCount(0);

  await visit(secured, "/topics/shop-inbox");
  await expect(tabs).toHaveText(["Partitions", "Groups"]);
  await expect(actions).toHaveText(["Produce"]);
  await expect(button(page, "Add partitions")).toBeHidden();
  for (const forbidden of ["/topics/payroll", "/access/users", "/groups/accounts"]) {
    await visit(secured, forbidden);
    await expect(page.getByRole("alert")).toContainText("Not allowed");
  }
  await link(page, "Access").click();
  await expect(tabs).toHaveText(["Check access"]);
  await field(page, "Name").fill("payroll");
  await button(page, "Check").click();
  await expect(page.getByText("shop may not Read Topic payroll")).toBeVisible();
});

test("dead letters and half messages can be settled only with every right that it takes", async ({
  page,
  own,
  visit,
}) => {
  // The test's RocketMQ client does not log in, so it acts before the broker asks for that.
  const broker = await own(Broker.alone());
  await broker.createTopic("jobs");
  await broker.produce("jobs", orders(1));
  await new Consumer(broker, "workers", "jobs").reject(1);
  await sendMessage(broker, "jobs", "HALF", { message_type: "TRANSACTION" });
  await broker.requireLogins();
  await addUser(broker, "support", [
    ["Read", "Topic", "jobs"],
    ["Read", "Topic", "dlq."],
    ["Describe", "Group", "workers"],
  ]);

  await visit(broker, "/topics/jobs/timers", "support");
  await expect(rows(page, "Timers")).toContainText(["HALF"]);
  await expect(button(page, "Commit")).toBeHidden();
  await visit(broker, "/groups/workers/dead-letters");
  await expect(page.locator(".record .key")).toHaveText(["order-0"]);
  await expect(button(page, "Resend all")).toBeHidden();

  await broker.call("POST", "/acls", {
    acls: [
      {
        principal: "User:support",
        host: "*",
        permission: "Allow",
        pattern: "Literal",
        operation: "Read",
        kind: "Group",
        name: "workers",
      },
    ],
  });
  await page.reload();
  await button(page, "Resend all").click();
  await confirm(page, "Resend");
  await expect(page.getByText("No dead letters wait")).toBeVisible();
});

test("an administrator makes a user, grants access, asks by which rule, and takes all back", async ({
  page,
  secured,
  visit,
}) => {
  const dialog = page.getByRole("dialog");
  const row = rows(page, "Users").filter({ hasText: "carol" });
  await visit(secured, "/access/users", "admin");
  await button(page, "New user").click();
  await field(dialog, "Name").fill("admin");
  await field(dialog, "Password").fill(PASSWORD);
  await button(dialog, "Create user").click();
  await expect(dialog.getByRole("alert")).toContainText("has a password already");
  await field(dialog, "Name").fill("carol");
  await confirm(page, "Create user");
  await expect(row).toContainText("SCRAM-SHA-512");

  await button(row, "Add key").click();
  await confirm(page, "Add key");
  const key = await dialog.locator("pre").first().innerText();
  await confirm(page, "Close");
  await button(row, `Revoke ${key}`).click();
  await confirm(page, "Revoke");
  await expect(row).not.toContainText(key);

  await link(row, "0 ACLs").click();
  await button(page, "New ACL").click();
  await field(dialog, "Whose name").selectOption("Begins with");
  await field(dialog, "Name").fill("carol.");
  for (const operation of ["Read", "Write"]) await field(dialog, operation).check();
  await confirm(page, "Add");
  await expect(column(page, "ACLs", "Operation")).toHaveText(["Read", "Write"]);

  await tab(page, "Check access").click();
  await field(page, "User").fill("carol");
  await field(page, "Name").fill("carol.notes");
  await field(page, "Operation").selectOption("Write");
  await button(page, "Check").click();
  await expect(page.getByText("carol may Write Topic carol.notes")).toBeVisible();
  await expect(column(page, "The rules that decide", "Resource")).toHaveText(["Topics that begin with carol."]);
  const question = new URL(page.url());

  await visit(secured, "/access/acls?user=carol");
  await button(rows(page, "ACLs").filter({ hasText: "Write" }), "Remove").click();
  await confirm(page, "Remove");
  await visit(secured, question.pathname + question.search);
  await expect(page.getByRole("main")).toContainText("carol may not Write Topic carol.notes. No ACL allows it.");

  await tab(page, "Users").click();
  await button(row, "Set password").click();
  await field(dialog, "New password").fill("another secret");
  await confirm(page, "Set password");
  const asCarol = () =>
    fetch(`${secured.url}/api/v1/session`, { headers: { Authorization: `Basic ${btoa("carol:another secret")}` } });
  expect((await asCarol()).status).toBe(200);
  await button(row, "Delete").click();
  await field(dialog, "Type its name to confirm").fill("carol");
  await confirm(page, "Delete user");
  expect((await asCarol()).status).toBe(401);
});

test("a quota is set, changed and removed", async ({ page, secured, visit }) => {
  const row = rows(page, "Quotas").filter({ hasText: "bulk" });
  const quota = async () =>
    (await secured.get("/quotas")).items.find((/** @type {any} */ it) => it.user.name === "bulk");
  await visit(secured, "/access/quotas", "admin");
  await button(page, "New quota").click();
  await field(page, "User name").fill("bulk");
  await field(page, "Write limit").fill("10Mi");
  await confirm(page, "Save");
  await expect(row).toContainText("10 MiB/s");
  await button(row, "Change").click();
  await field(page, "Read limit").fill("1.5Ki");
  await confirm(page, "Save");
  expect(await quota()).toMatchObject({ produce_bytes_per_second: 10 << 20, fetch_bytes_per_second: 1536 });
  await expect(row).toContainText("1.5 KiB/s");
  await button(row, "Change").click();
  for (const limit of ["Write limit", "Read limit"]) await field(page, limit).clear();
  await confirm(page, "Save");
  expect(await quota()).toBeUndefined();
});
