// The quickstart's last step: node quickstart.mjs CHROMIUM URL

import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
try {
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  await page.goto(url);
  for (const [name, text] of [
    ["Add a project", "1 of 3 projects on the free plan."],
    ["Add a project", "2 of 3"],
    ["Add a project", "3 of 3"],
    ["Add a project", "3 of 3 projects on the free plan. That is the limit."],
    ["Upgrade", "20.00 USD a month"],
    ["Subscribe", "3 of 100 projects on the team plan."],
    ["Add a project", "4 of 100"],
    ["Manage billing", "Renews on"],
    ["Cancel now", "The subscription has ended."],
    ["Return to the application", "4 of 3 projects on the free plan."],
    ["Add a project", "4 of 3 projects on the free plan. That is the limit."],
  ]) {
    await page.getByText(name, { exact: true }).click();
    await page.getByText(text).waitFor();
  }
} finally {
  await browser.close();
}
