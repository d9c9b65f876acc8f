"""In Chromium. With TRUEUP_TEST_PICTURES set to a folder, it leaves a picture of each page there."""

import os
import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.console import scene
from trueup.console import lists

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=60_000)

# Each piece of text whose colour is under 4.5 times as light or as dark as what is behind it.
_FAINT = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = (e) => getComputedStyle(e).backgroundColor.replace(/rgba.*, 0\\)/, "") || behind(e.parentElement);
  return [...document.body.querySelectorAll("*")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()))
    .filter((e) => Math.abs(Math.log(light(getComputedStyle(e).color) / light(behind(e)))) < Math.log(4.5))
    .map((e) => e.textContent);
}"""


@pytest.fixture
async def page(desk):
    """Signed in by keyboard. No page may break its own policy, fail in a script, or ask another host for anything."""
    await scene.set_up(desk)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page, faults = await browser.new_page(viewport={"width": 1366, "height": 820}), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(desk.url) or faults.append(request.url))
        await page.goto(desk.url)
        await expect(page.get_by_label("Postgres role")).to_be_focused()
        await keys(page, f"{scene.ROLE}\t{scene.ROLE}\n", "Overview")
        yield page
        await browser.close()
    assert faults == []


async def keys(page, typed, title):
    for part in re.split("(\t)", typed):
        await (page.keyboard.press("Tab") if part == "\t" else page.keyboard.type(part))
    await expect(page).to_have_title(f"{title} · trueup")
    await page.wait_for_load_state()


async def choose(page, label, title):
    for _ in range(60):
        await page.keyboard.press("Tab")
        if await page.evaluate("document.activeElement.innerText") == label:
            return await keys(page, "\n", title)
    pytest.fail(f"the keyboard does not reach {label}")


async def test_the_three_tickets(desk, page, monkeypatch):
    await keys(page, "/it@globex.example\n", "Customers")
    await choose(page, "Link to globex", "Link a customer")
    await keys(page, "Ticket 1\n", "Preview: Link a customer")
    await choose(page, "Confirm", "globex")
    await desk.stack.settle()
    await page.reload()
    await expect(page.locator("#reply")).to_contain_text("You are on the Team plan")
    await expect(page.locator("#comparison")).to_contain_text("Stripe agrees")

    end = await desk.stack.details("initech", "trial_end")
    await keys(page, "/initech\n", "initech")
    await choose(page, "Extend trial", "Extend the trial")
    await keys(page, "7\tTicket 2\n", "Preview: Extend the trial")
    confirm = page.get_by_role("button", name="Confirm")
    await confirm.dispatch_event("click", {"detail": 2})  # The second half of a double click on Preview.
    await confirm.dblclick()
    await expect(page.locator(".banner.good")).to_contain_text("Done:")
    assert (await desk.stack.details("initech", "trial_end") - end).days == 7
    await page.go_back()
    await expect(page.get_by_text("This has been done.")).to_be_visible()
    await keys(page, "/nobody\n", "Nothing found")
    await choose(page, "Overview", "Overview")
    await page.go_back()
    await expect(page).to_have_title("Search · trueup")

    monkeypatch.setattr(lists, "_LOOK_SECONDS", 0)  # As among a million, the script has to ask for the rest.
    await desk.sql.execute("INSERT INTO projects SELECT 'never-linked' FROM generate_series(1, 3)")
    await choose(page, "Over or near a limit", "Over or near a limit")
    await expect(page.locator("tbody a.id")).to_have_text(["acme", "soylent", "never-linked"])
    await expect(page.get_by_text("That is all.")).to_be_visible()
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download CSV").click()
    assert '"never-linked","free","projects",3,3,0' in (await (await download.value).path()).read_text()


async def test_the_overview_keeps_itself_current_and_says_when_it_cannot(desk, page):
    await expect(page.locator("h1")).to_contain_text("2 things need attention")
    await page.locator("#to-grace").focus()
    await desk.stack.link("globex 2", "cus_R9kGlobex02")
    await expect(page.locator("h1")).to_contain_text("One thing needs attention")
    await expect(page.locator("#to-grace")).to_be_focused()
    await desk.close()
    await expect(page.locator("#behind")).to_contain_text("This page is out of date.")


async def test_each_page_fits_and_can_be_read_on_a_laptop_and_a_phone_in_light_and_dark(desk, page):
    long = "<script>" + "W" * 200
    await desk.sql.execute("SELECT trueup.start_trial($1::text, 'team'), trueup.grant_plan($1::text, 'free', $1)", long)
    for name, path in {
        "overview": "/",
        "workspace": "/workspace?id=acme",
        "long": f"/workspace?id={long}",
        "customers": "/customers?id=cus_R9kGlobex02&id=cus_R2dGlobex01",
        "list": "/lists/trials",
        "form": "/act/adjust?workspace=acme",
    }.items():
        await page.goto(desk.url + path)
        await expect(page.get_by_text("Asking Stripe")).to_have_count(0)
        for width, scheme in ((1366, "light"), (360, "dark")):
            await page.set_viewport_size({"width": width, "height": 820})
            await page.emulate_media(color_scheme=scheme)
            assert await page.evaluate("document.documentElement.scrollWidth") <= width, name
            assert await page.evaluate(_FAINT) == [], (name, scheme)
            if folder := os.environ.get("TRUEUP_TEST_PICTURES"):
                await page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=width < 1000)
