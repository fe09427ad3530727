import { button, confirm, expect, field, rows, tab, test } from "../support/fixtures.js";
import { setOwner } from "../support/operator.js";

/**
 * Asks for the YAML, and returns its `spec` and what comes before.
 * @param {import("@playwright/test").Page} page
 */
async function takeYaml(page) {
  const text = await page.getByRole("group", { name: "YAML" }).innerText();
  await confirm(page, "Close");
  return text;
}

test("a managed topic and group are marked, and a change gives the resource's YAML instead", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("shop.carts");
  await broker.commit("shop.cleaner", "shop.carts", 0);
  await setOwner(broker, "Topic", "shop.carts", { namespace: "shop", name: "carts" });
  await setOwner(broker, "Group", "shop.cleaner", { namespace: "shop", name: "cleaner" });

  await visit(broker, "/topics?search=shop.carts");
  await expect(rows(page, "Topics")).toContainText(["Kubernetes"]);
  await visit(broker, "/topics/shop.carts/configs");
  await button(page, "Change retention.ms").click();
  await field(page, "Value").fill("1000");
  await confirm(page, "Show the YAML");
  expect(await takeYaml(page)).toBe(
    'apiVersion: tailrace.dev/v1alpha1\nkind: Topic\nmetadata:\n  name: carts\n  namespace: shop\nspec:\n  config:\n    retention.ms: "1000"',
  );
  await tab(page, "Partitions").click();
  await button(page, "Add partitions").click();
  await confirm(page, "Show the YAML");
  expect(await takeYaml(page)).toContain("spec:\n  partitions: 2");
  await button(page, "Delete").click();
  await expect(page.getByRole("dialog")).toContainText("kubectl delete topics.tailrace.dev carts --namespace shop");
  expect(await takeYaml(page)).toContain("deletionPolicy: Delete");

  await visit(broker, "/groups/shop.cleaner/rewind");
  await expect(page.locator(".page-header")).toContainText("Kubernetes");
  await field(page, "Time or offset").fill("2027-01-01 10:00");
  await button(page, "Preview").click();
  await button(page, "Show the YAML").click();
  expect(await takeYaml(page)).toMatch(
    /kind: ConsumerGroup\n.*\n {2}rewind:\n {4}id: \S+\n {4}time: "2027-01-01T09:00:00.000Z"$/s,
  );
});

test("a managed user's ACLs and quota give the resource's YAML instead", async ({ page, secured, visit }) => {
  const dialog = page.getByRole("dialog");
  const acl = {
    principal: "User:app",
    host: "*",
    permission: "Allow",
    pattern: "Prefixed",
    kind: "Topic",
    name: "app.",
  };
  await secured.call("POST", "/acls", { acls: ["Read", "Write"].map((operation) => ({ ...acl, operation })) });
  await secured.call("PATCH", "/quotas", { user: { name: "app" }, produce_bytes_per_second: 1024 });
  await setOwner(secured, "User", "app", { namespace: "", name: "app", acls: true, quotas: ["Produce"] });

  await visit(secured, "/access/acls?user=app", "admin");
  await expect(rows(page, "ACLs")).toContainText(["Kubernetes", "Kubernetes"]);
  await button(rows(page, "ACLs").last(), "Remove").click();
  await confirm(page, "Show the YAML");
  expect(await takeYaml(page)).toMatch(/access:\n {4}- topicPrefix: app\.\n {6}allow: \[Read\]$/);
  await button(page, "New ACL").click();
  await field(dialog, "Kind").selectOption("Group");
  await field(dialog, "Name").fill("*");
  await field(dialog, "Read").check();
  await confirm(page, "Add");
  expect(await takeYaml(page)).toContain('allow: [Read, Write]\n    - group: "*"\n      allow: [Read]');

  await tab(page, "Quotas").click();
  await button(rows(page, "Quotas").filter({ hasText: "Kubernetes" }), "Change").click();
  await field(dialog, "Write limit").fill("2Ki");
  await confirm(page, "Save");
  expect(await takeYaml(page)).toContain("quotas:\n    produceBytesPerSecond: 2048");
});
