"""`migrate` from the last release and then `plans apply`, on a large account that is in use."""

import asyncio
import itertools
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import asyncpg
import click

from benchmarks import release
from benchmarks.ours import LIFTED_BUDGET
from benchmarks.report import number, table, verdict
from benchmarks.scale import Filled, check
from billing.catalogue_file import parse_catalogue
from runtime.settings import Settings
from tables import plans
from tables.database import Database
from trueup.local.process import run
from trueup.local.service import Service, environment
from trueup.local.stack import sandbox_settings

_PAUSE_SECONDS = 0.01
_CATALOGUE = (files("trueup") / "plans.toml").read_text("utf-8")


@dataclass
class Disturbance:
    seconds: float
    insert_ms: float  # The slowest while it ran.
    sync_ms: float | None = None  # Nothing syncs during `migrate`.


@dataclass
class Switch:
    preview_seconds: float
    in_force_seconds: float  # From the preview's end.


class Released(Filled):
    async def install(self) -> None:
        # With no account scan, so that what is measured is the command alone.
        self.settings |= {"DATABASE_URL": self.postgres.url, "TRUEUP_SCAN_SECONDS": 0, **sandbox_settings(self.sandbox)}
        self.plans = self.folder / "plans.toml"
        self.plans.write_text(_CATALOGUE)
        for words in (("migrate",), ("plans", "apply", self.plans)):
            self.command(release.python(), *words)

    def command(self, python: Path | str, *words: Path | str) -> None:
        command, log = [python, "-P", "-m", "trueup", *words], self.folder / "commands.log"
        run(f"trueup {words[0]}", command, log=log, next_step="Fix the cause.", env=environment(self.settings))


async def measure(folder: Path, size: int) -> tuple[Disturbance, Disturbance, Switch]:
    click.echo(f"{size:,} workspaces: filling...", err=True)
    async with Released(folder / f"upgrade-{size}", size, None, **LIFTED_BUDGET) as system:
        application = await asyncpg.connect(system.postgres.url)
        await application.execute(
            "CREATE TABLE projects (workspace_id text); CREATE INDEX ON projects (workspace_id);"
            "SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects')"
        )
        inserts, syncs = itertools.count(), itertools.count()

        async def insert() -> None:
            await application.execute("INSERT INTO projects VALUES ($1)", f"workspace_{next(inserts) % size}")

        async def sync() -> None:
            n = next(syncs)
            system.sandbox.account.update_subscription(f"sub_seed_{n % size}", quantity=n + 2)
            query = "SELECT seats = $2 FROM trueup.workspaces WHERE workspace_id = $1"
            await system.until(lambda: system.sql.fetchval(query, f"workspace_{n % size}", n + 2), "a sync", every=0.01)

        async def disturbance(actions: list[Callable[[], Awaitable[None]]], work: Awaitable[object]) -> Disturbance:
            began, command = time.perf_counter(), asyncio.ensure_future(work)
            slowest = await asyncio.gather(*(_slowest_ms(action, command) for action in actions))
            await command
            return Disturbance(time.perf_counter() - began, *slowest)

        click.echo(f"{size:,} workspaces: migrate...", err=True)
        migrating = await disturbance([insert], asyncio.to_thread(system.command, sys.executable, "migrate"))
        service = Service("run", system.settings, system.folder / "run.log")
        system.processes.append(service)
        await service.ready()
        system.sandbox.webhooks.url = service.webhook_url
        await sync()
        click.echo(f"{size:,} workspaces: a new catalogue...", err=True)
        switching = asyncio.create_task(_switch(system))
        applying, switch = await disturbance([insert, sync], switching), switching.result()
        moved = await system.sql.fetchval("SELECT count(*) FROM trueup.workspaces WHERE plan = 'business'")
        check(moved == size, f"The catalogue moved {moved} of {size} workspaces")
        await application.close()
    return migrating, applying, switch


async def _switch(system: Released) -> Switch:
    """Renames the plan that everybody has, and waits until every row has been rewritten."""
    renamed = parse_catalogue(_CATALOGUE.replace("plans.team", "plans.business"))
    in_force = "SELECT effective_plan = 'business' FROM trueup.entitlement($1::text)"
    rewritten = "SELECT min(catalogue_version) = trueup.catalogue_version() FROM trueup.workspaces"
    reader = await asyncpg.connect(system.postgres.url)
    told_at = [time.perf_counter()]  # A preview that is too short to tell its progress counts as none.
    async with Database(Settings.model_validate({"DATABASE_URL": system.postgres.url})) as db:
        applying = asyncio.create_task(
            plans.apply(db, renamed, force=True, tell=lambda _: told_at.append(time.perf_counter()))
        )
        last = f"workspace_{system.customers - 1}"
        await system.until(lambda: reader.fetchval(in_force, last), "the catalogue", every=0.01, timeout=1800)
        switch = Switch(told_at[-1] - told_at[0], time.perf_counter() - told_at[-1])
        await applying
    await system.until(lambda: reader.fetchval(rewritten), "the rewriting", every=0.25, timeout=3600)
    await reader.close()
    return switch


async def _slowest_ms(action: Callable[[], Awaitable[None]], command: asyncio.Future[object]) -> float:
    slowest = 0.0
    while not command.done():
        began = time.perf_counter()
        await action()
        slowest = max(slowest, time.perf_counter() - began)
        await asyncio.sleep(_PAUSE_SECONDS)
    return slowest * 1000


def section(results: dict[int, tuple[Disturbance, Disturbance, Switch]]) -> str:
    migrating, applying, switches = zip(*results.values(), strict=True)
    measures: list[tuple[str, list[float], int]] = [
        ("`migrate`, s", [each.seconds for each in migrating], 0),
        ("Slowest guarded insert meanwhile, ms", [each.insert_ms for each in migrating], 1000),
        ("A new catalogue's preview, s", [each.preview_seconds for each in switches], 0),
        ("From the preview's end until it is in force, s", [each.in_force_seconds for each in switches], 2),
        ("From the start until every row is rewritten, s", [each.seconds for each in applying], 0),
        ("Slowest guarded insert in that time, ms", [each.insert_ms for each in applying], 1000),
        ("Slowest webhook to row in that time, ms", [each.sync_ms or 0 for each in applying], 1000),
    ]
    rows = [
        [title, *map(number, values), *((f"under {most:,}", verdict(max(values) < most)) if most else ("", ""))]
        for title, values, most in measures
    ]
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
