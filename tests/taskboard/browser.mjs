// Plays one scene in Chromium: node browser.mjs CHROMIUM URL SCENE, from the example's folder.
// test_taskboard_browser.py sets each scene up and checks the database afterwards.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.cwd()}/`)("playwright-core");
const [executablePath, url, scene] = process.argv.slice(2);

const button = (page, name) => page.getByRole("button", { name, exact: true });
const sees = (page, place, text) => page.locator(place).filter({ hasText: text }).waitFor();
const hidden = async (page, place) => assert.ok(await page.locator(place).isHidden(), `${place} is visible`);

const noOffers = async (page) => assert.equal(await page.getByRole("button", { name: /Upgrade|Try Team/ }).count(), 0);

async function api(method, path, body) {
  const request = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await fetch(url.replace("?workspace=", "api/workspaces/") + path, request)).json();
}

async function sandbox(method, path, body) {
  const request = { method, headers: { Authorization: `Bearer ${process.env.STRIPE_API_KEY}` }, body: JSON.stringify(body) };
  assert.ok((await fetch(`${process.env.STRIPE_API_BASE}/_sandbox${path}`, request)).ok);
}

/** The second click goes to whatever is in that place once the first has had its effect. */
async function doubleClick(page, name, effect) {
  await button(page, name).scrollIntoViewIfNeeded();
  const { x, y, width, height } = await button(page, name).boundingBox();
  await page.mouse.click(x + width - 10, y + height / 2);
  await effect.waitFor();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

const hasFocus = (page, name) => button(page, name).and(page.locator(":focus:not([aria-disabled])")).waitFor();

async function inPortal(page, ...labels) {
  await button(page, "Manage billing").click();
  for (const label of labels) {
    await button(page, label).click();
    await page.getByRole("status").waitFor();
  }
  await page.getByRole("link", { name: "Return to the application" }).click();
}

async function addProject(page, name) {
  await page.getByLabel("Project name").fill(name);
  await button(page, "Add project").click();
}

const scenes = {
  async race(open) {
    const tabs = [await open(), await open()];
    for (const tab of tabs) await addProject(tab, "The last place");
    for (const tab of tabs) await sees(tab, "#projects .usage", "3 of 3");
    await Promise.any(tabs.map((tab) => sees(tab, "#message", "allows")));
    const problems = await Promise.all(tabs.map((tab) => tab.locator("#message p").textContent()));
    assert.deepEqual(problems.sort(), ["", "The free plan allows 3 projects."]);
  },

  async upgradeAndCancel(open) {
    const page = await open();
    await sees(page, "#projects .usage", "2 of 3");
    await addProject(page, "Third");
    await sees(page, "#prompt", "You have reached the Free plan's limit on members and projects");

    await button(page, "Upgrade to Team").click();
    await page.getByLabel("Card number").fill("4000 0000 0000 0002");
    await button(page, "Subscribe").click();
    await sees(page, "[role=alert]", "Your card was declined");
    await page.getByRole("link", { name: "Back" }).click();
    await sees(page, "#plan", "Free plan");
    await hidden(page, "#pending");
    await button(page, "Upgrade to Team").click();
    await button(page, "Subscribe").click();
    await sees(page, "#plan", "Team plan");
    await sees(page, "#synced", "Last synced with Stripe");
    await hidden(page, "#prompt");
    await addProject(page, "Fourth");
    await sees(page, "#projects .usage", "4 of 100");

    await button(page, "Show insights").click();
    await sees(page, "#insights", "Started in the last 30 days: 4");
    const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Export workspace").click()]);
    assert.equal(JSON.parse(await readFile(await file.path(), "utf8")).projects.length, 4);
    await sees(page, "#exports .usage", "1 of 100");

    await sees(page, "#synced", "Renews on");
    await sees(page, "#activity", "Subscribed to Team");
    await inPortal(page, "Skip, and fail the payment");
    await sees(page, "#trouble", "Your last payment failed");
    await sees(page, "#activity", "A payment failed");
    await inPortal(page, "Save card");
    await sees(page, "#activity", "The overdue payment went through");
    await inPortal(page, "Cancel subscription");
    await sees(page, "#synced", "Ends on");
    await inPortal(page, "Skip to the period's end");
    await sees(page, "#plan", "Free plan");
    await sees(page, "#activity", "The subscription was canceled, so Free limits apply");
    await sees(page, "#prompt", "You are over the Free plan's limit on projects, and have reached it on members");
    await sees(page, "#projects .usage", "4 of 3");
    await button(page, "Archive Fourth").click();
    await button(page, "Restore Fourth").click();
    await sees(page, "#message", "The free plan allows 3 projects.");
    await button(page, "Rename Fourth").click();
    await page.getByLabel("New name").fill("Renamed");
    await page.keyboard.press("Enter");
    await sees(page, "#projects .archived", "Renamed");
    assert.equal(await page.locator("#projects li").count(), 4);
  },

  async clicksAndKeys(open) {
    const page = await open();
    await doubleClick(page, "Remove row0@example.com", page.locator("#members .usage", { hasText: "1 of 3" }));
    await doubleClick(page, "Archive row0", button(page, "Restore row0"));
    // Clicks that the browser counts apart all count, however soon they come.
    for (const name of ["Archive row1", "Restore row1", "Archive row1", "Restore row1"]) await button(page, name).click();

    await button(page, "Export workspace").press("Enter");
    await sees(page, "#exports .usage", "1 of 5");
    await hasFocus(page, "Export workspace");
    await button(page, "Archive row1").press("Enter");
    await hasFocus(page, "Restore row1");
    await page.keyboard.press("Enter");
    await hasFocus(page, "Archive row1");
    await button(page, "Rename row1").press("Enter");
    await page.keyboard.press("Escape");
    await hasFocus(page, "Rename row1");
    await page.keyboard.press("Enter");
    await page.getByLabel("New name").fill("Renamed");
    await page.keyboard.press("Enter");
    await hasFocus(page, "Rename Renamed");
  },

  async remedies(open) {
    const page = await open();
    await sees(page, "#trial-ended", "Your Team trial has ended");
    assert.equal(await page.locator("#activity li").count(), 8);
    await button(page, "Show older").click();
    await sees(page, "#activity", "The oldest entry");

    await button(page, "Export workspace").click();
    await sees(page, "#message", /allows 5 exports a month\. They start again on \w+ \d+, \d+\./);
    await page.locator("#message").getByRole("button", { name: "Upgrade to Team" }).click();
    await button(page, "Subscribe").click();
    await sees(page, "#prompt", "You have reached the Team plan's limit on projects");
    await hidden(page, "#trial-ended");
    await button(page, "Add a pack of projects").click();
    await sees(page, "#projects .usage", "100 of 110");
    await addProject(page, "In the pack");
    await sees(page, "#projects .usage", "101 of 110");
    await button(page, "Drop a pack").click();
    await sees(page, "#dropping", "You have 101 projects, and the limit would be 100.");
    await button(page, "Drop the pack").click();
    await sees(page, "#projects .usage", "101 of 100");
  },

  async outage(open) {
    const page = await open();
    await button(page, "Upgrade to Team").click();
    await sees(page, "#message", "Stripe did not confirm that");
    await page.reload();
    await button(page, "Upgrade to Team").waitFor();
    await hidden(page, "#pending");
  },

  async troubles(open) {
    const page = await open();
    for (const [change, ...words] of [
      [{ status: "past_due" }, "Your last payment failed", "You keep Team until", "update your card"],
      [{ status: "unpaid" }, "stopped trying", "Free limits apply", "update your card"],
      [{ status: "paused" }, "is paused", "resume it"],
      [{ status: "incomplete" }, "first payment has not gone through", "update your card"],
      [{ status: "not_yet_invented" }, "is not active", "Ask support"],
      [{ status: "active", prices: ["price_unheard_of"] }, "do not recognise", "Tell support"],
    ]) {
      await sandbox("POST", `/subscriptions/${process.env.SUBSCRIPTION}`, change);
      await api("POST", "/billing/sync");
      await page.reload();
      for (const text of [...words, "Nothing has been deleted"]) await sees(page, "#trouble", text);
      await noOffers(page);
    }
    await page.goto(url.replace(/=.*/, `=${process.env.HELD_ON_FREE}`));
    await sees(page, "#held", "Support has put this workspace on the Free plan");
    await sees(page, "#trouble", "Your last payment failed");
    await noOffers(page);

    const billing = { ...(await api("GET", "/billing")), status: "past_due", syncedAt: null };
    for (const reason of process.env.REASONS.split(" ")) {
      assert.ok(await page.evaluate(async (b) => (await import("/words.js")).summary(b), { ...billing, reason }), reason);
    }
  },

  async slowStripe(open) {
    const page = await open();
    await sees(page, "#prompt", "Upgrade to add more");
    await button(page, "Upgrade to Team").click();
    await button(page, "Subscribe").click();
    await page.locator("#pending").waitFor();
    await noOffers(page);
    await page.waitForResponse((response) => response.status() === 202);
    await page.goto(url);
    await page.locator("#pending").waitFor();
    await noOffers(page);
  },

  async refusals(open) {
    const page = await open();
    await page.setViewportSize({ width: 360, height: 640 });
    await button(page, "Restore row0").click();
    await sees(page, "#message", "The free plan allows 3 projects.");
    const { y, height } = await page.locator("#message").boundingBox();
    assert.ok(y >= 0 && y + height <= 640, "the reason is off the screen");
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    await api("POST", "/billing/trial");
    await page.locator("#message").waitFor({ state: "hidden" });

    await page.route("**/api/**", (route) => route.fulfill({ status: 500, json: { error: "Taskboard failed." } }));
    await addProject(page, "Kept for another try");
    await sees(page, "#message", "Taskboard failed.");
    await page.unrouteAll();
    await page.locator("#message").waitFor({ state: "hidden" });
    assert.equal(await page.getByLabel("Project name").inputValue(), "Kept for another try");
  },

  async slowAndLostSaves(open) {
    const page = await open();
    const input = page.getByLabel("Project name");
    let release;
    const released = new Promise((resolve) => (release = resolve));
    await page.route("**/projects", (route) => released.then(() => route.continue()), { times: 1 });
    await input.pressSequentially("First project\nSeco");
    release();
    await sees(page, "#projects .label", "First project");
    await input.pressSequentially("nd project\n");
    await sees(page, "#projects .label", "Second project");

    // It is stored, and neither that answer nor any other comes back.
    await page.route("**/api/**", (route) => route.fetch().then(() => route.abort()));
    await addProject(page, "Third project");
    await sees(page, "#message", "does not answer");
    await page.unrouteAll({ behavior: "ignoreErrors" });
    await input.press("Enter");
    await sees(page, "#projects .usage", "3 of 3");
    await page.locator("#message").waitFor({ state: "hidden" });
    assert.equal(await input.inputValue(), "");
  },

  async summaries(open) {
    const page = await open();
    await page.setViewportSize({ width: 360, height: 640 });
    await sees(page, "#credits", /130 available.*100 of 200.*Extra credits30.*Starts again on/s);

    // The model waits after three words of row1's summary.
    await page.getByLabel("Project to summarize").press("ArrowDown");
    await page.keyboard.press("Tab");
    for (const _ of [1, 2]) await page.keyboard.press("Enter");
    await sees(page, "#written", /^“row1” was started$/);
    await sees(page, "#credits", /70 available.*Held while a summary runs60/s);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    await page.reload();
    await sees(page, "#credits .usage", "127 available");

    // It is made and paid for, and the answer is lost.
    await page.route("**/summaries", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    for (const text of ["does not answer", "is not charged twice"]) {
      await button(page, "Summarize").press("Enter");
      await sees(page, "#message", text);
      await hasFocus(page, "Summarize");
    }
    await sees(page, "#credits .usage", "92 available");

    await page.keyboard.press("Enter");
    await sees(page, "#written", "This summary cost 35 AI credits.");
    await hasFocus(page, "Summarize");
    await page.keyboard.press("Enter");
    await sees(page, "#message", /needs 60 AI credits to start, and you have 57\. They start again on/);
    await page.locator("#message").getByRole("button", { name: "Upgrade to Team" }).waitFor();
    await api("POST", "/billing/trial");
    await sees(page, "#credits", "5,000 of 5,000");
    await page.locator("#message").waitFor({ state: "hidden" });
  },

  async credits(open) {
    const page = await open();
    await page.setViewportSize({ width: 360, height: 640 });
    const buy = (place) => page.locator(place).getByRole("button", { name: "Buy credits" }).click();
    await sees(page, "#credits", /0 available.*A pack adds 1,000/s);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    await button(page, "Summarize").click();
    await buy("#message");
    await button(page, "Pay").click();
    await sees(page, "#credits", /1,000 available.*Extra credits1,000/s);
    await buy("#credits .action");
    await button(page, "Pay").click();
    await sees(page, "#credits .usage", "2,000 available");

    await buy("#credits .action");
    const session = page.waitForURL(/checkout/).then(() => page.url().split("/").at(-1));
    await page.getByLabel("Test bank account").selectOption("pm_usBankAccount_processing");
    await button(page, "Debit bank account").click();
    await sees(page, "#debit", "Your bank payment is on its way");
    const headers = { Authorization: `Bearer ${process.env.STRIPE_API_KEY}` };
    const sold = await (await fetch(`${process.env.STRIPE_API_BASE}/v1/checkout/sessions/${await session}`, { headers })).json();
    await sandbox("POST", `/payment_intents/${sold.payment_intent}/clear`, { fail: true });
    await page.goto(url);
    await sees(page, "#bounced", "Your bank refused the payment");
    await hidden(page, "#debit");
    await sees(page, "#activity", "Bought 1,000 AI credits");
  },

  async stale(open) {
    const page = await open();
    await sees(page, "#stale", "We could not confirm your Team plan");
    await sees(page, "#projects .usage", "3 of 3");
    assert.equal(await button(page, "Upgrade to Team").count(), 0, "a payer is asked to pay again");
    await hidden(page, "#pending");

    await sandbox("POST", "/faults/next", { how: "stall", path: "/v1/subscriptions" });
    await button(page, "Check again").click();
    await page.locator("#pending").waitFor();
    await sandbox("DELETE", "/faults");
    await sees(page, "#projects .usage", "3 of 100");
    await hidden(page, "#stale");
    await page.locator("#pending").waitFor({ state: "hidden" });
  },

  async claims(open) {
    const page = await open("&plan=team&checkout=success");
    await sees(page, "#plan", "Free plan");
    const statuses = await page.evaluate(async () => {
      document.cookie = "plan=team";
      const workspace = new URLSearchParams(location.search).get("workspace");
      const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: '{"plan": "team"}' };
      const send = async (path) => (await fetch(`/api/workspaces/${workspace}${path}`, request)).status;
      return [await send("/billing"), await send("/billing/sync")];
    });
    assert.deepEqual(statuses, [404, 400]);

    // Even a page that believes it is on Team gets no fourth project.
    await page.route(/\/api\/workspaces\/[^/]+$/, async (route) => {
      const json = await (await route.fetch()).json();
      Object.assign(json.billing, { effectivePlan: "team", limits: { members: 25, projects: 100 } });
      await route.fulfill({ json });
    });
    await page.reload();
    await sees(page, "#projects .usage", "3 of 100");
    await addProject(page, "Fourth");
    await sees(page, "#message", "The free plan allows 3 projects.");
    await page.unrouteAll({ behavior: "ignoreErrors" });
  },

  async text(open) {
    const markup = `<img src=x onerror="alert(1)"> &amp; <b>bold</b>`;
    const page = await open();
    await page.getByLabel("Workspace name").fill(markup);
    await button(page, "Create workspace").click();
    await sees(page, "#name", markup);
    await addProject(page, markup);
    await sees(page, "#projects .label", markup);
    assert.equal(await page.locator("#workspaces option:checked").textContent(), markup);
    await button(page, "Summarize").click();
    await sees(page, "#written", markup);
    assert.equal(await page.locator("img, b").count(), 0);

    await page.getByLabel("Member's email").fill("o'brien@example.com");
    await button(page, "Add member").click();
    await sees(page, "#members .usage", "1 of 3");
    await button(page, "Remove o'brien@example.com").click();
    await sees(page, "#members .usage", "0 of 3");
  },
};

const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
try {
  const context = await browser.newContext();
  context.setDefaultTimeout(60_000);
  const errors = [];
  context.on("weberror", (event) => errors.push(event.error().message));
  await scenes[scene](async (query = "") => {
    const page = await context.newPage();
    await page.goto(url + query);
    await page.locator("main").waitFor();
    return page;
  });
  assert.deepEqual(errors, []);
} finally {
  await browser.close();
}
