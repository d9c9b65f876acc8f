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


class Released(Filled):
    async def install(self) -> None:
        # With no account scan, so that what is measured is the command alone.
        self.settings |= {"DATABASE_URL": self.postgres.url, "TRUEUP_SCAN_SECONDS": 0, **sandbox_settings(self.sandbox)}
        self.plans = self.folder / "plans.toml"
        self.plans.write_text(_CATALOGUE)
        for words in (("migrate",), ("plans", "apply", self.plans)):
            self.command(release.python(release.LATEST_COMMIT), *words)

    def command(self, python: Path | str, *words: Path | str) -> None:
        command, log = [python, "-P", "-m", "trueup", *words], self.folder / "commands.log"
        run(f"trueup {words[0]}", command, log=log, next_step="Fix the cause.", env=environment(self.settings))


async def measure(folder: Path, size: int) -> tuple[Disturbance, Disturbance]:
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

        async def disturbance(actions: list[Callable[[], Awaitable[None]]], *words: Path | str) -> Disturbance:
            click.echo(f"{size:,} workspaces: {words[0]}...", err=True)
            began = time.perf_counter()
            command = asyncio.create_task(asyncio.to_thread(system.command, sys.executable, *words))
            slowest = await asyncio.gather(*(_slowest_ms(action, command) for action in actions))
            await command
            return Disturbance(time.perf_counter() - began, *slowest)

        migrating = await disturbance([insert], "migrate")
        service = Service("run", system.settings, system.folder / "run.log")
        system.processes.append(service)
        await service.ready()
        system.sandbox.webhooks.url = service.webhook_url
        await sync()
        system.plans.write_text(_CATALOGUE.replace("plans.team", "plans.business"))
        applying = await disturbance([insert, sync], "plans", "apply", system.plans, "--force")
        await system.until(lambda: system.sql.fetchval("SELECT count(*) = 0 FROM trueup.moves"), "the last moves")
        moved = await system.sql.fetchval("SELECT count(*) FROM trueup.workspaces WHERE plan = 'business'")
        check(moved == size, f"The catalogue moved {moved} of {size} workspaces")
        await application.close()
    return migrating, applying


async def _slowest_ms(action: Callable[[], Awaitable[None]], command: asyncio.Task[None]) -> float:
    slowest = 0.0
    while not command.done():
        began = time.perf_counter()
        await action()
        slowest = max(slowest, time.perf_counter() - began)
        await asyncio.sleep(_PAUSE_SECONDS)
    return slowest * 1000


def section(results: dict[int, tuple[Disturbance, Disturbance]]) -> str:
    rows = []
    for at, name in enumerate(("`migrate`", "`plans apply`")):
        measured = [pair[at] for pair in results.values()]
        rows.append([f"{name}, s", *(number(each.seconds) for each in measured), "", ""])
        for title, field in (
            (f"Slowest guarded insert during {name}, ms", "insert_ms"),
            (f"Slowest webhook to row during {name}, ms", "sync_ms"),
        ):
            values = [getattr(each, field) for each in measured]
            if None not in values:
                rows.append([title, *map(number, values), "under 1,000", verdict(max(values) < 1000)])
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
