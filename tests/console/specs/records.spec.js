import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { Broker } from "../support/broker.js";
import { button, column, confirm, expect, field, link, orders, test } from "../support/fixtures.js";
import { beginTransaction, produceCompressed } from "../support/kafka.js";
import { Consumer, sendMessage } from "../support/rocketmq.js";

/** @typedef {import("@playwright/test").Page} Page */

/** @param {Page} page */
const keys = (page) => page.locator(".record .key");
/** @param {Page} page */
const extent = (page) => page.locator(".search-status");
/**
 * @param {Page} page
 * @param {string} name
 */
const block = (page, name) => page.getByRole("group", { name, exact: true });

/**
 * @param {Page} page
 * @param {Record<string, string>} values By the fields' labels.
 */
async function search(page, values) {
  for (const [label, value] of Object.entries(values)) await field(page, label).fill(value);
  const shown = await extent(page).elementHandle();
  await button(page, "Search").click();
  await shown?.waitForElementState("hidden");
}

test("records are browsed and searched, and the page says how much it searched @core", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("browsed");
  await broker.produce("browsed", orders(120));
  await visit(broker, "/topics/browsed");
  await expect(keys(page)).toHaveCount(50);
  await expect(keys(page).first()).toHaveText("order-119");
  await expect(extent(page)).toContainText("Found 50. Searched 50 of 120 records");
  await button(page, "Show more").click();
  await expect(keys(page).last()).toHaveText("order-20");

  await search(page, { From: "7", Before: "10" });
  await expect(keys(page)).toHaveText(["order-7", "order-8", "order-9"]);
  await search(page, { From: "", Before: "", Key: "order-77" });
  await expect(keys(page)).toHaveText(["order-77"]);
  await expect(extent(page)).toContainText("Found 1. Searched all 120 records");
  await expect(page).toHaveURL(/\/topics\/browsed\/records\?key=order-77$/);

  await search(page, { Key: "", "SQL filter": "value.total < 4 AND headers.region = 'eu'" });
  await page.reload();
  await expect(keys(page)).toHaveText(["order-3", "order-1"]);
  await search(page, { Key: "order-2" });
  await expect(page.getByText("No record matches")).toBeVisible();
  await expect(extent(page)).toContainText("Searched all 120 records");
  await search(page, { "SQL filter": "total = = 3" });
  await expect(page.getByRole("alert")).toContainText("column");
});

test("a search begins at a time in the browser's zone, and finds a message by its id", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("timed");
  await broker.produce("timed", [{ key: "early", value: "not JSON" }]);
  await sendMessage(broker, "timed", "MESSAGE-7", { keys: ["late"] });
  const [early, late] = (await broker.records("timed")).map(({ timestamp }) => timestamp);
  expect(late).toBeGreaterThan(Number(early));

  await visit(broker, "/topics/timed");
  await search(page, { From: await page.locator(".record .when").first().innerText() });
  await expect(page).toHaveURL(new RegExp(`from_time=${late}$`));
  await expect(page.locator(".record .value")).toHaveText(["MESSAGE-7"]);
  await search(page, { From: "1h" });
  await expect(keys(page)).toHaveCount(2);
  await search(page, { From: "", "Message id": "MESSAGE-7" });
  await expect(page.locator(".record .value")).toHaveText(["MESSAGE-7"]);
  await search(page, { "Message id": "", "SQL filter": "value.total > 1" });
  await expect(page.getByText("The filter could not read 2 records")).toBeVisible();
  await field(page, "From").fill("last tuesday");
  await button(page, "Search").click();
  await expect(page.getByRole("alert")).toContainText("is not an offset");
});

test("what a search leaves out is still told after its last page", async ({ page, broker, visit }) => {
  await broker.createTopic("gaps");
  await produceCompressed(broker, "gaps", Buffer.alloc(30 << 20));
  await broker.produce("gaps", orders(60));
  const commit = await beginTransaction(broker, "gaps");
  await broker.produce("gaps", orders(5));
  await visit(broker, "/topics/gaps/records?order=oldest&follow=false");
  await button(page, "Show more").click();
  await expect(keys(page)).toHaveCount(60);
  await expect(extent(page)).toContainText("Found 61. Searched 61 records");
  await expect(page.getByText("1 match is too large to show here: 0 @ 0.")).toBeVisible();
  await expect(page.getByText("An open transaction holds back")).toBeVisible();
  await commit();
});

test("a long search shows its progress, stops, and goes on from the same place", async ({ page, broker, visit }) => {
  await broker.createTopic("long");
  await broker.produce("long", orders(30));
  // A search that lasts would take gigabytes. Instead the broker is asked for a short first page, and the next request waits.
  const held = new EventTarget();
  let isHolding = true;
  await page.route(/\/api\/v1\/topics\/long\/records/, async (route) => {
    const url = new URL(route.request().url());
    if (!url.searchParams.has("cursor")) url.searchParams.set("limit", "5");
    else if (isHolding) await once(held, "release");
    await route.continue({ url: url.href });
  });
  await visit(broker, `/topics/long/records?order=oldest&filter=${encodeURIComponent("headers.region = 'eu'")}`);
  await expect(extent(page)).toContainText(/Searching\. Found 5\. Searched 1[01] of 30 records/);
  expect(Number(await page.getByRole("progressbar").getAttribute("value"))).toBeCloseTo(0.35, 1);

  const cancelled = page.waitForEvent("requestfailed");
  await button(page, "Stop").click();
  await cancelled;
  await expect(extent(page)).toContainText(/Stopped\. Found 5\. Searched 1[01] of 30 records/);
  isHolding = false;
  held.dispatchEvent(new Event("release"));
  await button(page, "Continue").click();
  await expect(extent(page)).toContainText("Found 15. Searched all 30 records");
  await expect(keys(page)).toHaveText(orders(30).flatMap(({ key }, i) => (i % 2 ? key : [])));
});

test("a tail shows new matches on top, misses none while stopped, and keeps a bounded number @core", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("tailed");
  await broker.produce("tailed", orders(2));
  await visit(broker, "/topics/tailed");
  await field(page, "SQL filter").fill("headers.region = 'eu'");
  await button(page, "Follow").click();
  await expect(page.getByText("Waiting for records")).toBeVisible();
  await broker.produce("tailed", orders(4));
  await expect(keys(page)).toHaveText(["order-3", "order-1"]);
  await button(page, "Stop").click();
  await broker.produce("tailed", orders(1200));
  await expect(keys(page)).toHaveCount(2);
  await button(page, "Continue").click();
  await expect(extent(page)).toContainText(/Found 602\..*The last 500 are shown/);
  await expect(keys(page)).toHaveCount(500);
  await expect(keys(page).first()).toHaveText("order-1199");
});

test("JSON keeps every digit, and binary, null and long values are told apart @core", async ({
  page,
  broker,
  visit,
}) => {
  await broker.createTopic("shown");
  await broker.produce("shown", [
    {
      key: "json",
      value: '{"id":9007199254740993,"price":1.10,"id":[],"deep":{"text":"a,\\"}b"}}',
      headers: [
        { key: "trace", value: { base64: "/wE=" } },
        { key: "flag", value: null },
      ],
    },
    { key: "\0\0\0\x07", value: { base64: Buffer.from([0xff, 0x00, 0x48, 0x69]).toString("base64") } },
    { key: "", value: null },
    { key: "long", value: `${"x".repeat(200_000)}END` },
  ]);
  await visit(broker, "/topics/shown/records?order=oldest");
  await expect(keys(page)).toHaveText(["json", "binary 00 00 00 07", "empty", "long"]);
  await expect(page.locator(".record .value")).toContainText([
    "9007199254740993",
    "binary ff 00 48 69",
    "null",
    "xxx…",
  ]);
  await keys(page).first().click();
  expect(await block(page, "Value").textContent()).toBe(
    '{\n  "id": 9007199254740993,\n  "price": 1.10,\n  "id": [],\n  "deep": {\n    "text": "a,\\"}b"\n  }\n}',
  );
  await expect(column(page, "Headers", "Value")).toHaveText(["binary ff 01", "null"]);

  await visit(broker, "/topics/shown/records/0/1");
  await expect(block(page, "Value")).toHaveText("000000 ff 00 48 69 ..Hi");
  await visit(broker, "/topics/shown/records/0/3");
  await expect(block(page, "Value")).not.toContainText("END");
  await page.getByRole("button", { name: "Show all 200,003 bytes" }).click();
  await expect(block(page, "Value")).toContainText("END");
});

test("a record with a schema is decoded, with every digit", async ({ page, own, visit }) => {
  const fields = [
    { name: "value", type: "long" },
    { name: "note", type: "string" },
  ];
  const registry = createServer((request, response) => {
    const isKnown = /^\/schemas\/ids\/1\b/.test(request.url ?? "");
    response.writeHead(isKnown ? 200 : 404, { "Content-Type": "application/json" });
    response.end(
      JSON.stringify(
        isKnown
          ? { schema: JSON.stringify({ type: "record", name: "Order", fields }) }
          : { error_code: 40403, message: "Schema not found" },
      ),
    );
  })
    .listen(0, "127.0.0.1")
    .unref();
  await once(registry, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (registry.address());
  const broker = await own(Broker.alone(`tailrace.schema.registry.url=http://127.0.0.1:${port}`));
  await broker.createTopic("avro");
  const note = '"decoded_value":{"value":1}';
  const largestLong = [0xfe, ...Array(8).fill(0xff), 0x01];
  const whole = Buffer.from([0, 0, 0, 0, 1, ...largestLong, note.length * 2, ...Buffer.from(note)]);
  await broker.produce(
    "avro",
    [whole.subarray(0, 8), whole].map((value) => ({ value: { base64: value.toString("base64") } })),
  );

  await visit(broker, "/topics/avro");
  await expect(page.locator(".record .value").first()).toHaveText(
    `{"value": 9223372036854775807, "note": ${JSON.stringify(note)}}`,
  );
  for (const row of await keys(page).all()) await row.click();
  await expect(page.getByText(/avro, schema 1/i)).toBeVisible();
  await expect(page.getByText("Schema 1 does not decode the value")).toBeVisible();
  registry.close();
});

test("a record is produced, and a copy of one is exact", async ({ page, broker, visit }) => {
  await broker.createTopic("written", { partitions: 2 });
  await visit(broker, "/topics/written");
  await link(page, "Produce").click();
  await field(page, "Value").fill('{"total": 5}');
  await field(page, "Key").fill("/wA=");
  await field(page, "Key is").selectOption("Base64");
  await field(page, "Partition").fill("1");
  await button(page, "Add a header").click();
  await field(page, "Header name").fill("region");
  await field(page, "Header value").fill("eu");
  await button(page, "Produce record").click();
  await expect(link(page, "offset 0 of partition 1")).toBeVisible();
  expect(await broker.records("written")).toMatchObject([
    { partition: 1, key: { base64: "/wA=" }, value: '{"total": 5}', headers: [{ key: "region", value: "eu" }] },
  ]);

  await visit(broker, "/topics/written/records");
  await keys(page).click();
  await broker.produce("written", [{ partition: 1, key: "other", value: "" }]);
  await link(page, "All with this key").click();
  await expect(extent(page)).toContainText("Found 1. Searched all 2 records");

  const awkward = {
    partition: 0,
    key: "",
    value: "one\r\ntwo",
    headers: [
      { key: "text", value: "a" },
      { key: "bytes", value: { base64: "/w==" } },
    ],
  };
  await broker.produce("written", [awkward]);
  await visit(broker, "/topics/written/records/0/0");
  await link(page, "Produce a copy").click();
  await button(page, "Produce record").click();
  await expect(link(page, "offset 1 of partition 0")).toBeVisible();
  expect(await broker.get("/topics/written/partitions/0/records/1")).toMatchObject(awkward);
});

test("an export holds all matches, and a formula stays text in a spreadsheet", async ({ page, broker, visit }) => {
  await broker.createTopic("exported");
  await broker.produce("exported", [
    ...orders(300),
    { key: "=1+1", value: "@SUM(A1)", headers: [{ key: "region", value: "eu" }] },
  ]);
  await visit(broker, `/topics/exported/records?filter=${encodeURIComponent("headers.region = 'eu'")}`);
  /** @param {string} format */
  const exported = async (format) => {
    await button(page, "Export").click();
    await field(page, "Format").selectOption(format);
    const [download] = await Promise.all([page.waitForEvent("download"), confirm(page, "Export")]);
    expect(download.suggestedFilename()).toBe(`exported.${format}`);
    return (await readFile(await download.path(), "utf8")).trim().split("\n");
  };
  const lines = await exported("jsonl");
  expect(lines).toHaveLength(151);
  expect(JSON.parse(lines.at(-1) ?? "")).toMatchObject({ key: "=1+1" });
  expect((await exported("csv")).at(-1)).toMatch(/,"?'=1\+1"?,"?'@SUM\(A1\)/);
});

test("a record's page tells what each group has done with it", async ({ page, broker, visit }) => {
  await broker.createTopic("traced");
  await broker.produce("traced", orders(2));
  await broker.commit("traced-a", "traced", 0);
  await broker.commit("traced-b", "traced", 1);
  await new Consumer(broker, "traced-c", "traced").reject(1);
  await new Consumer(broker, "traced-d", "traced").receive(1);
  await new Consumer(broker, "traced-e", "traced").postpone();
  await visit(broker, "/topics/traced/records?key=order-0");
  await keys(page).click();
  await link(page, "Who has read it?").click();
  await expect(column(page, "Groups", "State")).toHaveText([
    "Not read yet",
    "Read",
    "Given up",
    "Being worked on",
    "Retrying",
  ]);
  await link(page, "Open its dead letter").click();
  await expect(page).toHaveURL(/\/groups\/traced-c\/dead-letters/);
  await expect(keys(page)).toHaveText(["order-0"]);
});
