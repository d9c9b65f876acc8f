"""What a read of an entitlement costs, beside the last release's read of the same rows."""

import random
import sys
from pathlib import Path
from statistics import median

import asyncpg
import click

from benchmarks import pricing
from benchmarks.report import table, verdict
from benchmarks.scale import milliseconds
from benchmarks.upgrade import Released

_SAMPLES = 2000
_ENTITLEMENT = "SELECT * FROM trueup.entitlement($1::text)"
_DETAILS = "SELECT * FROM trueup.entitlement_details($1::text)"
_RELEASED = "The last release's `entitlement()`"
_VIEW = "SELECT * FROM trueup.entitlements WHERE workspace_id = $1"
_UNPREPARED = "The view `entitlements`, planned each time"
# The query, whether it reads workspaces that have add-ons, a grant and an adjustment, and its target.
_READS = {
    _RELEASED: (_ENTITLEMENT, False, 0),
    "`entitlement()`, plain": (_ENTITLEMENT, False, 1.5),
    "`entitlement()`, with everything": (_ENTITLEMENT, True, 0),
    "`has_feature()`, plain": ("SELECT trueup.has_feature($1::text, 'sso')", False, 0),
    "`entitlement_details()`, plain": (_DETAILS, False, 0),
    "`entitlement_details()`, with everything": (_DETAILS, True, 3),
    "The view `entitlements`, prepared": (_VIEW, False, 0),
    _UNPREPARED: (_VIEW, False, 0),
}


async def measure(folder: Path, size: int) -> dict[str, float]:
    """On two databases of one server: the last release's, and a copy that is upgraded."""
    click.echo(f"{size:,} workspaces: filling...", err=True)
    async with Released(folder / f"reads-{size}", size, None) as system:
        await system.sql.execute("CREATE DATABASE upgraded OWNER trueup TEMPLATE trueup")
        url = system.settings["DATABASE_URL"] = system.postgres.url.removesuffix("trueup") + "upgraded"
        upgraded = await asyncpg.connect(url)
        system.command(sys.executable, "migrate")
        await upgraded.execute(pricing.BUY)
        system.plans.write_text(pricing.CATALOGUE)
        system.command(sys.executable, "plans", "apply", system.plans)
        await pricing.give(upgraded)
        await system.sql.execute("CHECKPOINT")

        click.echo(f"{size:,} workspaces: reading...", err=True)
        await upgraded.close()
        urls = dict.fromkeys(_READS, url) | {_RELEASED: system.postgres.url}
        # Planning empties the processor's caches, so it would slow the reads on either side of it.
        unprepared = {_UNPREPARED: urls.pop(_UNPREPARED)}
        return await _medians(urls, size) | await _medians(unprepared, size, plan_cache_mode="force_custom_plan")


async def _medians(urls: dict[str, str], size: int, **settings: str) -> dict[str, float]:
    """Each kind of read has a connection of its own, and they take turns, so that all meet the same noise."""
    chance = random.Random(size)
    connections = {name: await asyncpg.connect(url, server_settings=settings) for name, url in urls.items()}
    times: dict[str, list[float]] = {name: [] for name in urls}
    for _ in range(_SAMPLES):
        for name in chance.sample(list(urls), len(urls)):
            query, has_everything, _ = _READS[name]
            workspace = pricing.some_workspace(chance, size, has_everything)
            times[name].append(await milliseconds(connections[name], query, workspace))
    for connection in connections.values():
        await connection.close()
    return {name: median(taken) for name, taken in times.items()}


def section(results: dict[int, dict[str, float]]) -> str:
    rows = []
    for name, (_, _, most) in _READS.items():
        pairs = [(times[name], times[name] / times[_RELEASED]) for times in results.values()]
        judged = (f"at most {most:g} times", verdict(all(ratio <= most for _, ratio in pairs))) if most else ("", "")
        rows.append([f"{name}, ms", *(f"{ms:.3f} ({ratio:.2f} times)" for ms, ratio in pairs), *judged])
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
