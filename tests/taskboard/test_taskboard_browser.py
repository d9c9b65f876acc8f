"""Taskboard's page in Chromium. What each scene does and sees is in browser.mjs."""

import asyncio
import shutil
from pathlib import Path

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SCENES = Path(__file__).with_name("browser.mjs")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


async def play(workspace, scene):
    site = workspace.site
    url = f"{site.url}/?workspace={workspace.id}"
    ran = await asyncio.to_thread(site.run, "node", SCENES, CHROMIUM, url, scene, timeout=240)
    assert ran.returncode == 0, ran.stderr


async def test_two_tabs_race_for_the_last_project(workspace):
    await workspace.fill("projects", 2)
    async with workspace.racing("projects") as release:
        await asyncio.gather(play(workspace, "race"), release())
    assert await workspace.count("projects") == 3


async def test_the_prompt_upgrades_and_a_cancellation_deletes_nothing(workspace):
    await workspace.fill("projects", 2)
    await play(workspace, "upgradeAndCancel")
    assert [each["status"] for each in await workspace.subscriptions()] == ["canceled"]
    assert await workspace.count("projects") == 4


async def test_the_stale_notice_shows_until_a_sync_succeeds(workspace):
    await workspace.fill("projects", 3)
    await workspace.change("upgrade")
    await workspace.go_stale()
    await play(workspace, "stale")
    assert (await workspace.entitlement())["reason"] == "subscribed"


async def test_nothing_that_the_browser_claims_changes_a_plan(workspace):
    await workspace.fill("projects", 3)
    await play(workspace, "claims")
    assert (await workspace.entitlement())["effective_plan"] == "free"
    assert await workspace.count("projects") == 3


async def test_text_stays_text_in_the_page(workspace):
    await play(workspace, "text")
    stored = "SELECT count(*) FROM taskboard.projects WHERE starts_with(name, '<img')"
    assert await workspace.site.sql.fetchval(stored) == 1
