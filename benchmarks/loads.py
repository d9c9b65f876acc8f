"""The loads, and one round of one of them against one system."""

import asyncio
import gc
import itertools
import random
import time
from dataclasses import dataclass

from benchmarks import machine
from benchmarks.changes import Change, Changes
from benchmarks.client import Client
from benchmarks.system import System

STRIPE_LATENCY = 0.15

# CPU is counted for this long after the last row, to take in work that a system has put off.
_TAIL_SECONDS = 0.25
_ROUND_SECONDS = 280  # Signatures are made before the round and last five minutes.
_LOST_SECONDS = 30

_EVERYONE = ("trueup", "trueup-in-process", "sync-engine", "sync-engine-refetch", "dj-stripe")


@dataclass(frozen=True)
class Load:
    """Sent as fast as `connections` allow or, given `per_second`, on a schedule that waits for nobody."""

    title: str
    systems: tuple[str, ...] = _EVERYONE
    events: int = 2000
    customers: int = 500
    connections: int = 32
    latency: float = STRIPE_LATENCY
    per_second: float = 0
    at_random: bool = False


LOADS = {
    "main": Load("Main load", (*_EVERYONE, "trueup-on-budget")),
    "distinct": Load("Every event for a different customer", customers=2000),
    "connections": Load("256 connections", connections=256),
    "no-latency": Load("No Stripe latency", latency=0),
    "steady": Load("Webhook to row", events=150, customers=150, per_second=15),
    "random": Load("Webhook to row, random arrivals", ("trueup",), 150, 150, per_second=15, at_random=True),
    "workers": Load("More workers", ("trueup", "trueup-2-workers", "trueup-4-workers"), customers=2000),
}


@dataclass(frozen=True)
class Round:
    events: int
    acknowledged_in: float
    applied_in: float
    answer_times: list[float]
    row_times: list[float]  # Only for a load on a schedule.
    cpu: dict[str, float]  # Seconds, by part.
    reads: int
    wrong: int
    own_cores: float  # Used by the load generator and the sandbox.
    other_cores: float  # Used by anything else, idle systems included.

    @property
    def cpu_ms_an_event(self) -> float:
        return sum(self.cpu.values()) / self.events * 1000


async def run_round(system: System, source: Changes, load: Load, seed: str) -> Round:
    changes = source.prepare(load.events, load.customers, seed)
    system.sandbox.faults.latency = load.latency
    # Otherwise a collection of everything prepared so far could stall the sandbox in mid-round.
    gc.collect()
    gc.freeze()
    reads, meters = system.reads, system.meters()
    busy, own, began = machine.busy_seconds(), time.process_time(), time.perf_counter()
    async with asyncio.timeout(_ROUND_SECONDS):
        with Client(system.webhook_url) as client:
            if load.per_second:
                answer_times, row_times = await _send_on_schedule(system, client, changes, load, seed)
            else:
                answer_times, row_times = await _flood(client, changes, load.connections), []
            acknowledged = time.perf_counter()
        await system.until(system.is_idle, "every event to be applied", every=0.01)
    applied = time.perf_counter()
    # At once, so that a row written after the clock has stopped counts as wrong.
    wrong = await system.unwritten(changes)

    await asyncio.sleep(_TAIL_SECONDS)
    busy, own, elapsed = machine.busy_seconds() - busy, time.process_time() - own, time.perf_counter() - began
    cpu = dict.fromkeys(("application", "postgres", "kafka"), 0.0)
    for part, meter in meters:
        cpu[part] += meter.seconds()
    gc.unfreeze()
    return Round(
        events=len(changes),
        acknowledged_in=acknowledged - began,
        applied_in=applied - began,
        answer_times=answer_times,
        row_times=row_times,
        cpu=cpu,
        reads=system.reads - reads,
        wrong=len(wrong),
        own_cores=own / elapsed,
        other_cores=max(0, busy - own - sum(cpu.values())) / elapsed,
    )


async def _send(client: Client, change: Change) -> float:
    began = time.perf_counter()
    change.happen()
    await client.post(change.request)
    return time.perf_counter() - began


async def _flood(client: Client, changes: list[Change], connections: int) -> list[float]:
    remaining = iter(changes)

    async def connection() -> list[float]:
        return [await _send(client, change) for change in remaining]

    return list(itertools.chain(*await asyncio.gather(*(connection() for _ in range(connections)))))


async def _send_on_schedule(
    system: System, client: Client, changes: list[Change], load: Load, seed: str
) -> tuple[list[float], list[float]]:
    """Times each event from when it was due to be sent until another connection sees its row."""
    chance = random.Random(seed)
    duration = len(changes) / load.per_second
    offsets = [chance.uniform(0, duration) if load.at_random else n / load.per_second for n in range(len(changes))]
    waiting: dict[Change, float] = {}
    row_times: list[float] = []
    began = time.perf_counter()

    async def send(change: Change, offset: float) -> float:
        await asyncio.sleep(offset)
        waiting[change] = min(began + offset, time.perf_counter())
        return await _send(client, change)

    async def watch() -> None:
        # A row that never comes is left to the final check, which counts it as wrong.
        while len(row_times) < len(changes) and time.perf_counter() < began + duration + _LOST_SECONDS:
            if asked := set(waiting):
                written = asked.difference(await system.unwritten(asked))
                row_times.extend(time.perf_counter() - waiting.pop(change) for change in written)
            await asyncio.sleep(0.003)

    _, answer_times = await asyncio.gather(watch(), asyncio.gather(*map(send, changes, offsets)))
    return answer_times, row_times
