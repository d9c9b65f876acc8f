"""Starts the systems, warms them up alike and gives them their rounds in turn."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import click

from benchmarks.changes import Changes
from benchmarks.loads import Load, Round, run_round
from benchmarks.ours import LIFTED_BUDGET, Trueup
from benchmarks.peers import DjStripe, SyncEngine
from benchmarks.system import System
from runtime.errors import TrueupError
from trueup.local.kafka import Kafka

SYSTEMS = {
    "trueup": "trueup, Kafka",
    "trueup-in-process": "trueup, in-process",
    "trueup-on-budget": "trueup, Kafka, default budget",
    "trueup-2-workers": "trueup, Kafka, 2 workers",
    "trueup-4-workers": "trueup, Kafka, 4 workers",
    "sync-engine": "sync-engine, default",
    "sync-engine-refetch": "sync-engine, refetching",
    "dj-stripe": "dj-stripe",
}
KAFKA_WORKERS = {"trueup": 1, "trueup-on-budget": 1, "trueup-2-workers": 2, "trueup-4-workers": 4}

# trueup spaces out the reads of a busy workspace, and one round must not inherit that from the last.
_REST_SECONDS = 1.5

Rounds = dict[str, list[Round]]  # By system.


@dataclass
class _Running:
    system: System
    changes: Changes
    exits: contextlib.AsyncExitStack
    rested_at: float = 0


class Bench:
    """Keeps a system running only while one load after another needs it, since an idle one still takes some CPU."""

    def __init__(self, folder: Path, kafka: Kafka | None, loads: dict[str, Load], systems: Collection[str]) -> None:
        self._folder = folder
        self._kafka = kafka
        self._loads = loads
        self._systems = systems
        self._running: dict[tuple[str, bool], _Running] = {}
        self._started = 0

    async def run(self, rounds: int, slow_rounds: int) -> AsyncIterator[tuple[str, Rounds]]:
        try:
            for load_name, load in self._loads.items():
                needed = self._needed(load)
                await self._stop(self._running.keys() - needed)
                for key in needed:
                    if key not in self._running:
                        await self._start(key)
                results: Rounds = {name: [] for name, _ in needed}
                for number in range(rounds):
                    # A different system goes first each time, so that none always follows the same one.
                    first = number % len(needed)
                    for key in needed[first:] + needed[:first]:
                        if key[0] != "dj-stripe" or number < slow_rounds:
                            results[key[0]].append(await self._round(key, load, f"{load_name}, round {number + 1}"))
                yield load_name, results
        finally:
            await self._stop(set(self._running))

    def _needed(self, load: Load) -> list[tuple[str, bool]]:
        """Each system's name, and whether it is a trueup that keeps its default request budget."""
        names = [name for name in load.systems if name in self._systems]
        return [
            (name, name == "trueup-on-budget" or (name.startswith("trueup") and bool(load.per_second)))
            for name in names
        ]

    async def _start(self, key: tuple[str, bool]) -> None:
        name, on_budget = key
        click.echo(f"Starting {SYSTEMS[name]}...", err=True)
        largest = max((load for load in self._loads.values() if key in self._needed(load)), key=lambda x: x.customers)
        self._started += 1
        folder, customers = self._folder / f"{name}-{self._started}", largest.customers
        system: System
        if name == "dj-stripe":
            system = DjStripe(folder, customers)
        elif name.startswith("sync-engine"):
            system = SyncEngine(folder, customers, refetch=name.endswith("refetch"))
        else:
            kafka = self._kafka if name in KAFKA_WORKERS else None
            system = Trueup(folder, customers, kafka, KAFKA_WORKERS.get(name, 1), **{} if on_budget else LIFTED_BUDGET)
        exits = contextlib.AsyncExitStack()
        await exits.enter_async_context(system)
        self._running[key] = _Running(system, Changes(system.sandbox, system.webhook_url), exits)

        # Gives every customer its rows, fills the pools and lets a JIT compiler do its work.
        warm_up = replace(largest, connections=32, latency=0, per_second=0)
        # On the budget, trueup has just read every customer once, and could not read them again any faster.
        await self._round(key, replace(warm_up, events=20) if on_budget else warm_up, "warm-up")
        await system.sql.execute("VACUUM ANALYZE")

    async def _round(self, key: tuple[str, bool], load: Load, label: str) -> Round:
        running, title = self._running[key], SYSTEMS[key[0]]
        await asyncio.sleep(running.rested_at - time.monotonic())
        try:
            result = await run_round(running.system, running.changes, load, seed=label)
        except (TrueupError, TimeoutError) as error:
            cause = f"{title} failed in {label}. {str(error) or 'It took too long.'}"
            raise running.system.processes[0].error(cause, "Fix the cause, or leave it out with --systems.") from None
        running.rested_at = time.monotonic() + _REST_SECONDS
        click.echo(
            f"  {label}: {title}: {result.applied_in:.2f} s, {result.cpu_ms_an_event:.2f} ms of CPU "
            f"an event, {result.wrong} wrong, {result.other_cores:.1f} cores in other use",
            err=True,
        )
        return result

    async def _stop(self, keys: Collection[tuple[str, bool]]) -> None:
        for key in keys:
            await self._running.pop(key).exits.aclose()
