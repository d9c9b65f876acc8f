"""What a read of an entitlement costs, beside the last release's read of the same rows."""

import random
import sys
from pathlib import Path
from statistics import median

import asyncpg
import click

from benchmarks.report import table, verdict
from benchmarks.scale import check, milliseconds
from benchmarks.upgrade import Released

_SAMPLES = 2000
_CATALOGUE = """
[quotas]
api_calls = { resets = "billing_month" }

[plans.free]
limits = { members = 3, projects = 3, storage = 1_000_000_000 }
quotas = { api_calls = 1_000 }
features = { sso = false, audit_log = false, retention_days = 30, regions = ["us"] }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
grace = "7d"
limits = { members = 25, projects = 100 }
quotas = { api_calls = { included = 50_000, stop_at = 100_000 } }
when.trialing.quotas = { api_calls = 5_000 }

[plans.business]
extends = "team"
features = { sso = true, regions = ["us", "eu"] }

[addons.pack]
prices = ["price_pack"]
limits = { projects = 10 }
quotas = { api_calls = 1_000 }

[addons.audit]
prices = ["price_audit"]
features = { audit_log = true }
"""
# Every workspace gets its dates, and every tenth buys both add-ons.
_BUY = """
    UPDATE trueup.workspaces SET
        dates = jsonb_build_object(subscription_id, '{"anchor": 1790000000, "periods": {"price_team_monthly":
            {"start": 1790000000, "end": 1792592000, "interval": "month", "count": 1}}}'::jsonb),
        subscriptions = CASE WHEN workspace_id NOT LIKE '%0' THEN subscriptions ELSE jsonb_set(
            subscriptions, '{0,items}', subscriptions #> '{0,items}' || '[
                {"price": "price_pack", "product": "prod_pack", "quantity": 3},
                {"price": "price_audit", "product": "prod_audit", "quantity": 1}]'
        ) END
"""
_GIVE = """
    SELECT count(trueup.grant_plan(workspace_id, 'business', 'a partner', now() + interval '30 days')),
           count(trueup.adjust(workspace_id, '{"members": 400}', 'a contract', now() + interval '1 day'))
    FROM trueup.entitlements WHERE workspace_id LIKE '%0'
"""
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
        await upgraded.execute(_BUY)
        system.plans.write_text(_CATALOGUE)
        system.command(sys.executable, "plans", "apply", system.plans)
        await upgraded.execute(_GIVE)
        await upgraded.execute("VACUUM ANALYZE")
        await system.sql.execute("CHECKPOINT")
        got = await upgraded.fetchval(
            "SELECT limits @> '{\"members\": 400, \"projects\": 130}' FROM trueup.entitlement('workspace_0')"
        )
        check(got, "A workspace lacks its add-ons or its adjustment")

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
            number = chance.randrange(size // 10) * 10 + (0 if has_everything else chance.randrange(1, 10))
            times[name].append(await milliseconds(connections[name], query, f"workspace_{number}"))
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
