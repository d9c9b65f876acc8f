"""A new catalogue for every workspace, through the feed and onto the changes topic, with single changes beside it."""

import asyncio
import itertools
import time
from dataclasses import dataclass, replace
from pathlib import Path

import click

from benchmarks import machine
from benchmarks.report import number, percentile, table, verdict
from benchmarks.scale import Filled, check
from runtime.settings import Settings
from tables import plans
from tables.database import Database
from trueup.local.kafka import Kafka
from trueup.local.stack import EXAMPLE_CATALOGUE

_PROBE_PAUSE_SECONDS = 0.25
_PROMISED_SECONDS = 5
_SENT = "SELECT coalesce((state -> 'sent_id')::bigint, 0) >= $1 FROM trueup.timers WHERE name = 'topic'"


@dataclass
class Figures:
    first_seconds: float
    seconds: float
    to_feed: list[float]
    to_topic: list[float]
    megabytes: float
    row_bytes: float


async def measure(folder: Path, kafka: Kafka | None, size: int) -> Figures:
    click.echo(f"{size:,} workspaces: filling...", err=True)
    # With no scan or sweep, so that what is measured is the feed alone.
    settings = {"TRUEUP_SCAN_SECONDS": 0, "TRUEUP_STALE_SECONDS": 86400, "TRUEUP_CHANGES_TOPIC": f"changes-{size}"}
    async with Filled(folder / f"feed-{size}", size, kafka, 1, **settings) as system:
        sql, patience = system.sql, 120 + size / 200
        worker = system.spawn("worker")
        await worker.ready()

        async def is_out() -> bool:
            newest = await sql.fetchval("SELECT trueup.newest_change()")
            return newest >= size and await system.feed_is_out() and bool(await sql.fetchval(_SENT, newest))

        began = time.perf_counter()
        await sql.execute("SELECT trueup.announce('')")
        await system.until(is_out, "the first rows", every=0.25, timeout=patience)
        first_seconds = time.perf_counter() - began
        await sql.execute("VACUUM ANALYZE")
        size_before = await sql.fetchval("SELECT pg_total_relation_size('trueup.feed')")

        click.echo(f"{size:,} workspaces: a new catalogue...", err=True)
        free, team = EXAMPLE_CATALOGUE.plans
        raised = replace(EXAMPLE_CATALOGUE, plans=(free, replace(team, limits={**team.limits, "projects": 101})))
        async with Database(Settings.model_validate(system.settings)) as db:
            await plans.apply(db, raised)
        began, waits = time.perf_counter(), []
        for number_ in itertools.count():
            waits.append(await _probe(system, f"probe_{number_}"))
            if await is_out():
                break
            await asyncio.sleep(_PROBE_PAUSE_SECONDS)
        seconds = time.perf_counter() - began
        told = await sql.fetchval("SELECT count(*) FROM trueup.latest_changes WHERE new #> '{limits,projects}' = '101'")
        check(told == size + len(waits), f"The feed told {told} workspaces of the new limit")
        grown = await sql.fetchval("SELECT pg_total_relation_size('trueup.feed')") - size_before
        to_feed, to_topic = map(list, zip(*waits, strict=True))
        return Figures(first_seconds, seconds, to_feed, to_topic, machine.peak_megabytes(worker.pid), grown / size)


async def _probe(system: Filled, workspace: str) -> tuple[float, float]:
    """From a grant until it is in the feed, and until the broker has it."""
    sql, began = system.sql, time.perf_counter()
    query = "SELECT id FROM trueup.latest_changes WHERE workspace_id = $1"
    await sql.execute("SELECT trueup.grant_plan($1::text, 'team', 'a probe')", workspace)
    await system.until(lambda: sql.fetchval(query, workspace), "a grant's row", every=0.02)
    in_feed, id_ = time.perf_counter() - began, await sql.fetchval(query, workspace)
    await system.until(lambda: sql.fetchval(_SENT, id_), "a grant's record", every=0.02)
    return in_feed, time.perf_counter() - began


def section(results: dict[int, Figures]) -> str:
    each = results.values()
    rows = [
        ["First rows for all, s", *(number(f.first_seconds) for f in each), "", ""],
        ["A new catalogue, until the last record, s", *(number(f.seconds) for f in each), "", ""],
        ["Workspaces a second", *(number(size / f.seconds) for size, f in results.items()), "", ""],
    ]
    for title, waits in (("feed", [f.to_feed for f in each]), ("topic", [f.to_topic for f in each])):
        shown = [f"{number(percentile(seconds, 0.5))} / {number(max(seconds))}" for seconds in waits]
        judged = verdict(max(map(max, waits)) <= _PROMISED_SECONDS)
        rows.append([f"A single change meanwhile, to the {title}: p50 / worst, s", *shown, "at most 5", judged])
    rows.append(["Disk for each row of the feed, bytes", *(number(f.row_bytes) for f in each), "", ""])
    rows.append(["Worker's peak memory, MB", *(number(f.megabytes) for f in each), "", ""])
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
