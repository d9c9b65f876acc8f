"""What counting costs, beside the counter that an application would otherwise write."""

import asyncio
import random
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from uuid import uuid4

import asyncpg
import click

from benchmarks import pricing
from benchmarks.report import number, table, verdict
from benchmarks.scale import Filled, check, milliseconds

_SAMPLES = 2000
_CLIENTS = 8
_ACTIVE = 20_000
# "Does not grow" allows this factor for noise.
_SLACK = 1.15

_UPDATE = ("UPDATE bare SET n = n + 1 WHERE workspace_id = $1 AND $2::text IS NOT NULL",)
_CONSUME = ("SELECT * FROM trueup.consume($1::text, 'api_calls') WHERE $2::text IS NOT NULL",)
_KEYED = ("SELECT * FROM trueup.consume($1::text, 'api_calls', 1, $2)",)
_HOLD = (
    "SELECT * FROM trueup.reserve($1::text, 'api_calls', 10, $2)",
    "SELECT * FROM trueup.settle($1::text, 'api_calls', $2, 1)",
)


@dataclass(frozen=True)
class Call:
    name: str
    statements: tuple[str, ...]  # Each is a transaction of its own.
    group: str  # Of workspaces.
    most: float | None = None  # The target, as a multiple of the time of its round's first call.


def _beside_a_past(name: str, statements: tuple[str, ...]) -> list[Call]:
    return [
        Call(f"{name}, on one new workspace", statements, "new"),
        Call(f"{name}, on one with 10,000 spent lots and 100,000 settled keys", statements, "old", _SLACK),
        Call(f"{name}, on one with 1,000 open holds", statements, "holding", _SLACK),
    ]


_BARE = Call("A bare `UPDATE`", _UPDATE, "plain")
_PLAIN = Call("`consume`", _CONSUME, "plain", 1.8)
# The calls of a round take turns, so that all meet the same noise. Each is compared with the first.
_ROUNDS = [
    [_BARE, _PLAIN, Call("`consume`, with everything", _CONSUME, "everything", 1.8)],
    [_BARE, Call("`consume` with a key", _KEYED, "plain"), Call("`consume` from credits", _CONSUME, "credits", 2.5)],
    [_BARE, Call("`consume`, the first after a change", _CONSUME, "changed")],
    [
        _BARE,
        Call("`reserve` and `settle`", _HOLD, "plain", 5),
        Call("`reserve` and `settle` from credits", _HOLD, "credits", 5),
    ],
    _beside_a_past("`consume` from credits", _CONSUME),
    _beside_a_past("`reserve` and `settle` from credits", _HOLD),
]

# Every workspace has a counter, which is out of date until it is called.
_FILL = """
    CREATE TABLE bare (workspace_id text PRIMARY KEY, n bigint NOT NULL DEFAULT 0) WITH (fillfactor = 70);
    INSERT INTO bare SELECT workspace_id FROM trueup.workspaces;
    SELECT trueup.consume('workspace_1', 'api_calls', 0);
    INSERT INTO trueup.counters
    SELECT copy.* FROM trueup.workspaces AS w, trueup.counters AS c,
        jsonb_populate_record(c, jsonb_build_object('workspace_id', w.workspace_id, 'inputs', 0)) AS copy
    WHERE w.workspace_id <> c.workspace_id;
"""
_ACTIVATE = "SELECT count(trueup.consume(id, 'api_calls', 0)) FROM unnest($1::text[]) AS id"
_USE_UP = """
    SELECT count(trueup.consume(id, 'api_calls', (trueup.balance(id, 'api_calls')).included_left))
    FROM unnest($1::text[]) AS id
"""
_BUY = """
    SELECT count(trueup.add_credits(id, 'api_calls', 1000000, 'pack', 'bought', now() + interval '365 days'))
    FROM unnest($1::text[]) AS id
"""
# Each of these is repeated, a hundred calls to a transaction.
_ADD_AND_SPEND = """
    SELECT trueup.add_credits($1::text, 'api_calls', 1, gen_random_uuid()::text, 'a bonus'),
           trueup.settle($1::text, 'api_calls', gen_random_uuid()::text, 1)
    FROM generate_series(1, 100)
"""
_RESERVE_AND_SETTLE = """
    SELECT trueup.reserve($1::text, 'api_calls', 1, key), trueup.settle($1::text, 'api_calls', key, 1)
    FROM (SELECT gen_random_uuid()::text AS key FROM generate_series(1, 100)) AS keys
"""
_RESERVE = """
    SELECT trueup.reserve($1::text, 'api_calls', 1, gen_random_uuid()::text, '24 hours') FROM generate_series(1, 100)
"""
_TOTALS = "SELECT sum(used), sum(from_credits) FROM trueup.counters"


@dataclass
class Figures:
    milliseconds: dict[Call, tuple[float, float]]  # Each call's, and that of its round's first.
    rates: dict[str, float]


async def _groups(sql: asyncpg.Connection, size: int, chance: random.Random) -> dict[str, list[str]]:
    """Picks workspaces from all over the table, and gives each group its state."""
    picked = [f"workspace_{n}" for n in chance.sample(range(size), min(size, _ACTIVE))]
    new, old, holding, *plain = (name for name in picked if not name.endswith("0"))
    groups = {
        "everything": [name for name in picked if name.endswith("0")],
        "credits": plain[::6],
        "changed": plain[1::6],
        "plain": [name for place, name in enumerate(plain) if place % 6 > 1],
        "new": [new],
        "old": [old],
        "holding": [holding],
    }
    await sql.execute(_ACTIVATE, picked)
    await sql.execute(_USE_UP, with_credits := [*groups["credits"], new, old, holding])
    for _ in range(min(size, 10_000) // 100):
        await sql.execute(_ADD_AND_SPEND, old)
    await sql.execute(_BUY, with_credits)
    for _ in range(min(size, 90_000) // 100):
        await sql.execute(_RESERVE_AND_SETTLE, old)
    for _ in range(10):
        await sql.execute(_RESERVE, holding)
    return groups


async def measure(folder: Path, size: int, seconds: float) -> Figures:
    click.echo(f"{size:,} workspaces: filling...", err=True)
    async with Filled(folder / f"quotas-{size}", size, None) as system:
        url, chance = system.postgres.url, random.Random(size)
        owner = await asyncpg.connect(url)
        await pricing.install(system)
        await owner.execute(_FILL)
        groups = await _groups(owner, size, chance)
        await owner.execute("VACUUM ANALYZE")
        await system.sql.execute("CHECKPOINT")

        click.echo(f"{size:,} workspaces: counting...", err=True)
        ((used, from_credits),) = await owner.fetch(_TOTALS)
        times: dict[Call, tuple[float, float]] = {}
        for calls in _ROUNDS:
            taken = await _times(url, owner, calls, groups, chance)
            times |= {call: (taken[call], taken[calls[0]]) for call in calls if call not in times}
        used += _SAMPLES * (len(times) - 1)
        from_credits += _SAMPLES * sum("from credits" in call.name for call in times)

        connections, rates = [await asyncpg.connect(url) for _ in range(_CLIENTS)], {}
        for spread, among in (("one workspace", groups["plain"][:1]), ("many workspaces", groups["plain"])):
            for call in (_BARE, _PLAIN):
                made = sum(await asyncio.gather(*(_repeat(c, call, chance, among, seconds) for c in connections)))
                rates[f"{call.name}, {spread}"] = made / seconds
                used += made * (call is _PLAIN)
        check(tuple((await owner.fetch(_TOTALS))[0]) == (used, from_credits), "Not every call was counted once")
        for connection in (owner, *connections):
            await connection.close()
    return Figures(times, rates)


async def _times(
    url: str, owner: asyncpg.Connection, calls: list[Call], groups: dict[str, list[str]], chance: random.Random
) -> dict[Call, float]:
    own = {call: await asyncpg.connect(url) for call in calls}
    times: dict[Call, list[float]] = {call: [] for call in calls}
    for _ in range(_SAMPLES):
        for call in chance.sample(calls, len(calls)):
            workspace, key = chance.choice(groups[call.group]), str(uuid4())
            if call.group == "changed":
                await owner.execute("UPDATE trueup.workspaces SET synced_at = now() WHERE workspace_id = $1", workspace)
            times[call].append(sum([await milliseconds(own[call], s, workspace, key) for s in call.statements]))
    for connection in own.values():
        await connection.close()
    return {call: median(taken) for call, taken in times.items()}


async def _repeat(sql: asyncpg.Connection, call: Call, chance: random.Random, among: list[str], seconds: float) -> int:
    calls, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        await sql.fetch(call.statements[0], chance.choice(among), "")
        calls += 1
    return calls


def section(results: dict[int, Figures]) -> str:
    rows = []
    for call in next(iter(results.values())).milliseconds:
        pairs = [(ms, ms / first) for ms, first in (f.milliseconds[call] for f in results.values())]
        judged = ("", "")
        if call.most:
            judged = (f"at most {call.most} times", verdict(all(ratio <= call.most for _, ratio in pairs)))
        rows.append([f"{call.name}, ms", *(f"{ms:.3f} ({ratio:.2f} times)" for ms, ratio in pairs), *judged])
    for name in next(iter(results.values())).rates:
        rows.append([f"{name}, a second", *(number(f.rates[name]) for f in results.values()), "", ""])
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
