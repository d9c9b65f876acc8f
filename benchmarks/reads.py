"""What a read of an entitlement costs, beside a lookup by primary key in a PL/pgSQL function."""

import random
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import asyncpg
import click

from benchmarks import pricing
from benchmarks.report import table, verdict
from benchmarks.scale import Filled, milliseconds

_ROUNDS = 21
_CALLS = 200
_SETUP = """
    CREATE FUNCTION look_up(id text) RETURNS trueup.workspaces LANGUAGE plpgsql STABLE AS $$
    DECLARE
        w trueup.workspaces;
    BEGIN
        SELECT * INTO w FROM trueup.workspaces WHERE workspace_id = id;
        RETURN w;
    END $$;
    CREATE FUNCTION read_view(id text) RETURNS trueup.entitlements LANGUAGE plpgsql AS $$
    DECLARE
        e trueup.entitlements;
    BEGIN
        EXECUTE format('SELECT * FROM trueup.entitlements WHERE workspace_id = %L', id) INTO e;
        RETURN e;
    END $$
"""
_BASELINE = "A lookup by primary key"
# The call, whether it reads workspaces that have an add-on, a grant and an adjustment, and its target.
_READS = {
    _BASELINE: ("look_up({})", False, 0),
    "`entitlement()`, plain": ("trueup.entitlement({})", False, 10),
    "`entitlement()`, with everything": ("trueup.entitlement({})", True, 0),
    "`has_feature()`, plain": ("trueup.has_feature({}, 'sso')", False, 0),
    "`entitlement_details()`, plain": ("trueup.entitlement_details({})", False, 0),
    "`entitlement_details()`, with everything": ("trueup.entitlement_details({})", True, 18),
    "The view `entitlements`, planned each time": ("read_view({})", False, 50),
}


@dataclass(frozen=True)
class Cost:
    server_microseconds: float  # Of one call among many in a statement.
    round_trip_ms: float  # Of a call that is a transaction of its own.


async def measure(folder: Path, size: int) -> dict[str, Cost]:
    click.echo(f"{size:,} workspaces: filling...", err=True)
    async with Filled(folder / f"reads-{size}", size, None) as system:
        await pricing.install(system)
        await system.sql.execute(_SETUP)
        click.echo(f"{size:,} workspaces: reading...", err=True)
        sql, chance = await asyncpg.connect(system.postgres.url), random.Random(size)
        rounds: dict[str, list[Cost]] = {name: [] for name in _READS}
        # They take turns, so that all meet the same noise.
        for _ in range(_ROUNDS):
            for name, (call, has_everything, _) in _READS.items():
                workspaces = [pricing.some_workspace(chance, size, has_everything) for _ in range(_CALLS)]
                rounds[name].append(await _cost(sql, call, workspaces))
        await sql.close()
    return {
        name: Cost(median(cost.server_microseconds for cost in costs), median(cost.round_trip_ms for cost in costs))
        for name, costs in rounds.items()
    }


async def _cost(sql: asyncpg.Connection, call: str, workspaces: list[str]) -> Cost:
    """The round trips come first, so that the server's time is not that of fetching pages."""
    trips = [await milliseconds(sql, f"SELECT * FROM {call.format('$1::text')}", each) for each in workspaces]
    seconds = await sql.fetchval(
        f"SELECT date_part('epoch', clock_timestamp() - statement_timestamp()), count({call.format('id')}) "
        "FROM unnest($1::text[]) AS id",
        workspaces,
    )
    return Cost(seconds / len(workspaces) * 1e6, median(trips))


def section(results: dict[int, dict[str, Cost]]) -> str:
    rows = []
    for name, (_, _, most) in _READS.items():
        cells, ratios = [], []
        for costs in results.values():
            cost = costs[name]
            ratios.append(cost.server_microseconds / costs[_BASELINE].server_microseconds)
            cells += [f"{cost.server_microseconds:.0f} ({ratios[-1]:.1f} times)", f"{cost.round_trip_ms:.2f}"]
        rows.append([name, *cells, *((f"at most {most} times", verdict(max(ratios) <= most)) if most else ("", ""))])
    titles = [title for size in results for title in (f"Server at {size:,}, µs", f"Round trip at {size:,}, ms")]
    return table(["Read", *titles, "Target", "Verdict"], rows)
