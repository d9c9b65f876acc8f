"""What `consume` costs, beside the counter that an application would otherwise write."""

import asyncio
import random
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import asyncpg
import click

from benchmarks import pricing
from benchmarks.report import number, table, verdict
from benchmarks.scale import Filled, check, milliseconds

_SAMPLES = 2000
_CLIENTS = 8
_MOST = 3
_BARE = "A bare `UPDATE`"
_PLAIN = "`consume`"
_CONSUME = "SELECT * FROM trueup.consume($1::text, 'api_calls')"
# The query, and whether its workspaces have everything.
_CALLS = {
    _BARE: ("UPDATE bare SET n = n + 1 WHERE workspace_id = $1", False),
    _PLAIN: (_CONSUME, False),
    "`consume` with a key": ("SELECT * FROM trueup.consume($1::text, 'api_calls', 1, gen_random_uuid()::text)", False),
    "`consume`, with everything": (_CONSUME, True),
}
_FILL = """
    CREATE TABLE bare (workspace_id text PRIMARY KEY, n bigint NOT NULL DEFAULT 0) WITH (fillfactor = 70);
    INSERT INTO bare SELECT workspace_id FROM trueup.workspaces;
    SELECT count(trueup.consume(workspace_id, 'api_calls', 0)) FROM trueup.workspaces;
"""


@dataclass
class Figures:
    milliseconds: dict[str, float]
    rates: dict[str, float]


async def measure(folder: Path, size: int, seconds: float) -> Figures:
    click.echo(f"{size:,} workspaces: filling...", err=True)
    async with Filled(folder / f"quotas-{size}", size, None) as system:
        url, chance = system.postgres.url, random.Random(size)
        owner = await asyncpg.connect(url)
        await pricing.install(system)
        await owner.execute(_FILL)
        await owner.execute("VACUUM ANALYZE")
        await system.sql.execute("CHECKPOINT")

        click.echo(f"{size:,} workspaces: counting...", err=True)
        connections = [await asyncpg.connect(url) for _ in range(_CLIENTS)]
        # Each kind of call has a connection of its own, and they take turns, so that all meet the same noise.
        own = dict(zip(_CALLS, connections, strict=False))
        times: dict[str, list[float]] = {name: [] for name in _CALLS}
        for _ in range(_SAMPLES):
            for name in chance.sample(list(_CALLS), len(_CALLS)):
                query, has_everything = _CALLS[name]
                workspace = pricing.some_workspace(chance, size, has_everything)
                times[name].append(await milliseconds(own[name], query, workspace))
        made, rates = _SAMPLES * (len(_CALLS) - 1), {}
        for spread, among in (("one workspace", 0), ("all workspaces", size)):
            for name in (_BARE, _PLAIN):
                calls = sum(await asyncio.gather(*(_repeat(c, name, chance, among, seconds) for c in connections)))
                rates[f"{name}, {spread}"] = calls / seconds
                made += calls * (name == _PLAIN)
        check(await owner.fetchval("SELECT sum(used) FROM trueup.counters") == made, "Not every call was counted once")
        for connection in (owner, *connections):
            await connection.close()
    return Figures({name: median(taken) for name, taken in times.items()}, rates)


async def _repeat(sql: asyncpg.Connection, name: str, chance: random.Random, among: int, seconds: float) -> int:
    calls, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        await sql.fetch(_CALLS[name][0], pricing.some_workspace(chance, among, False) if among else "workspace_1")
        calls += 1
    return calls


def section(results: dict[int, Figures]) -> str:
    rows = []
    for name in _CALLS:
        pairs = [(f.milliseconds[name], f.milliseconds[name] / f.milliseconds[_BARE]) for f in results.values()]
        met = verdict(all(ratio <= _MOST for _, ratio in pairs))
        judged = ("", "") if name == _BARE else (f"at most {_MOST} times", met)
        rows.append([f"{name}, ms", *(f"{ms:.3f} ({ratio:.2f} times)" for ms, ratio in pairs), *judged])
    for name in next(iter(results.values())).rates:
        rows.append([f"{name}, a second", *(number(f.rates[name]) for f in results.values()), "", ""])
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
