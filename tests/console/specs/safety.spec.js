import { once } from "node:events";
import { createServer } from "node:http";
import { launchOptions, usable } from "../support/browser.js";
import { button, column, expect, field, link, rows, tab, test } from "../support/fixtures.js";
import { joinGroup } from "../support/kafka.js";

const HOSTILE = `<img src=x onerror="document.title='run'"></pre><script>document.title='run'</script>`;
const ODD_NAME = `a/b?c=%2F#d $& {group} ü <i>x</i>`;
/** The browser takes this name for loopback, as it would after a stranger's name server had changed its answer. */
const REBOUND_HOST = "rebound.test";

test.use({ launchOptions: { ...launchOptions, args: [`--host-resolver-rules=MAP ${REBOUND_HOST} 127.0.0.1`] } });

/** @param {import("@playwright/test").Page} page */
async function expectNoMarkup(page) {
  await expect(page.locator("main").locator("img, script, i")).toHaveCount(0);
}

test("markup in keys, values, headers, names and errors stays text @core", async ({ page, broker, visit }) => {
  await broker.createTopic("hostile");
  await broker.produce("hostile", [
    { key: HOSTILE, value: HOSTILE, headers: [{ key: HOSTILE, value: HOSTILE }] },
    { value: JSON.stringify({ [HOSTILE]: HOSTILE }) },
  ]);
  await visit(broker, "/topics/hostile/records?order=oldest");
  for (const summary of await page.locator(".record summary").all()) await summary.click();
  await expect(page.locator("pre")).toContainText([HOSTILE, HOSTILE, JSON.stringify(HOSTILE)]);
  await expect(rows(page, "Headers").locator("td")).toHaveText([HOSTILE, HOSTILE]);
  await expectNoMarkup(page);

  const member = await joinGroup(broker, { group: ODD_NAME, topic: "hostile", clientId: HOSTILE });
  await visit(broker, "/topics/hostile/groups");
  await link(page, ODD_NAME).click();
  await tab(page, "Members").click();
  await page.reload();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(ODD_NAME);
  await expect(column(page, "Members", "Client")).toContainText([HOSTILE]);
  await expectNoMarkup(page);
  await member.leave();

  await visit(broker, `/topics/${encodeURIComponent("<i>x</i>")}`);
  await expect(page.getByRole("alert")).toContainText("<i>x</i>");
  await expectNoMarkup(page);
});

test("a user with an odd name is managed like any other", async ({ page, secured, visit }) => {
  await visit(secured, "/access/users", "admin");
  await button(page, "New user").click();
  await field(page, "Name").fill(ODD_NAME);
  await field(page, "Password").fill("a long secret");
  await button(page, "Create user").click();
  await link(rows(page, "Users").filter({ hasText: ODD_NAME }), "0 ACLs").click();
  await expect(field(page, "A user's whole name")).toHaveValue(ODD_NAME);
  await expectNoMarkup(page);
});

test("the browser itself refuses markup and inline scripts on the console's pages", async ({ context, broker }) => {
  const page = await context.newPage();
  await page.goto(broker.url);
  await usable(page);
  await expect(page.evaluate(() => (document.body.innerHTML = "<b>markup</b>"))).rejects.toThrow("TrustedHTML");
  await expect(page.evaluate(() => (document.createElement("script").text = "1"))).rejects.toThrow("TrustedScript");
});

test("another site's page can neither read, change nor frame anything @core", async ({ context, broker }) => {
  await broker.createTopic("private");
  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<h1>Elsewhere</h1>"))
    .listen(0, "127.0.0.1")
    .unref();
  await once(site, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());
  const page = await context.newPage();
  await page.goto(`http://127.0.0.1:${port}`);

  const outcomes = await page.evaluate(async (api) => {
    const body = JSON.stringify({ records: [{ value: "planted" }] });
    const attempts = [
      fetch(`${api}/topics`),
      fetch(`${api}/topics/private`, { method: "DELETE" }),
      fetch(`${api}/topics/private/records`, { method: "POST", body, headers: { "Content-Type": "application/json" } }),
      fetch(`${api}/topics/private/records`, { method: "POST", body, mode: "no-cors" }),
    ];
    return Promise.all(
      attempts.map((attempt) =>
        attempt.then(
          (response) => response.text(),
          () => "",
        ),
      ),
    );
  }, `${broker.url}/api/v1`);
  expect(outcomes).toEqual(["", "", "", ""]);

  const refusal = page.waitForEvent("console", (message) => message.text().includes("frame-ancestors"));
  await page.evaluate(
    (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
    `${broker.url}/?framed`,
  );
  await refusal;

  const posted = page.waitForResponse(/\/topics\/private\/records$/);
  await page.evaluate((action) => {
    const form = Object.assign(document.createElement("form"), { action, method: "POST", enctype: "text/plain" });
    form.append(Object.assign(document.createElement("input"), { name: '{"records":[{"value":"', value: '"}]}' }));
    document.body.appendChild(form).submit();
  }, `${broker.url}/api/v1/topics/private/records`);
  expect((await posted).status()).toBe(403);
  expect(await broker.records("private")).toEqual([]);
  site.close();
});

test("a page whose name has been pointed at the broker gets nothing", async ({ context, broker }) => {
  const page = await context.newPage();
  const response = await page.goto(`http://${REBOUND_HOST}:${new URL(broker.url).port}/api/v1/topics`);
  expect(response?.status()).toBe(403);
  expect(await response?.text()).toContain("does not answer to the name");
});
