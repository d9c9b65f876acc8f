// Plays one scene in Chromium: node browser.mjs CHROMIUM URL SCENE, from the example's folder.
// test_taskboard_browser.py sets each scene up and checks the database afterwards.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.cwd()}/`)("playwright-core");
const [executablePath, url, scene] = process.argv.slice(2);

const button = (page, name) => page.getByRole("button", { name, exact: true });
const sees = (page, place, text) => page.locator(place).filter({ hasText: text }).waitFor();
const hidden = async (page, place) => assert.ok(await page.locator(place).isHidden(), `${place} is visible`);

async function addProject(page, name) {
  await page.getByLabel("Project name").fill(name);
  await button(page, "Add project").click();
}

const scenes = {
  async race(open) {
    const tabs = [await open(), await open()];
    for (const tab of tabs) await addProject(tab, "The last place");
    for (const tab of tabs) await sees(tab, "#projects .usage", "3 of 3");
    for (const tab of tabs) await tab.locator("#projects form button:enabled").waitFor();
    const problems = await Promise.all(tabs.map((tab) => tab.locator("#projects .problem").textContent()));
    assert.deepEqual(problems.sort(), ["", "The free plan allows 3 projects."]);
  },

  async upgradeAndCancel(open) {
    const page = await open();
    await sees(page, "#projects .usage", "2 of 3");
    await hidden(page, "#prompt");
    await addProject(page, "Third");
    await sees(page, "#prompt", "You have reached the Free plan's limit on projects");

    await button(page, "Upgrade to Team").click();
    await sees(page, "#plan", "Team plan");
    await sees(page, "#synced", "Last synced with Stripe");
    await hidden(page, "#prompt");
    await addProject(page, "Fourth");
    await sees(page, "#projects .usage", "4 of 100");

    await button(page, "Cancel subscription").click();
    await sees(page, "#plan", "Free plan");
    await sees(page, "#prompt", "You are over");
    await sees(page, "#projects .usage", "4 of 3");
    await button(page, "Archive Fourth").click();
    await button(page, "Restore Fourth").click();
    await sees(page, "#projects .problem", "The free plan allows 3 projects.");
    assert.equal(await page.locator("#projects li").count(), 4);
  },

  async stale(open) {
    const page = await open();
    await sees(page, "#stale", "We could not confirm your Team plan");
    await sees(page, "#projects .usage", "3 of 3");
    assert.equal(await button(page, "Upgrade to Team").count(), 0, "a payer is asked to pay again");
    await hidden(page, "#pending");

    // The first check is answered as one that ran out of time, without reaching the server.
    const json = await (await page.request.get(page.url().replace("?workspace=", "api/workspaces/"))).json();
    await page.route("**/billing/sync", (route) => route.fulfill({ status: 202, json: json.billing }), { times: 1 });
    await button(page, "Check again").click();
    await page.locator("#pending").waitFor();

    await button(page, "Check again").click();
    await sees(page, "#projects .usage", "3 of 100");
    await hidden(page, "#stale");
    await hidden(page, "#pending");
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
    await sees(page, "#projects .problem", "The free plan allows 3 projects.");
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
    assert.equal(await page.locator("option:checked").textContent(), markup);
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
