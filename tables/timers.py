"""Holding a periodic job, pruning, and a worker's sign of life."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tables.database import Session

State = dict[str, Any]

_PRUNE_BATCH = 5000


@dataclass(frozen=True)
class Run:
    """One worker's hold on a timer. `state` is what the job last saved or returned."""

    name: str
    token: str
    started_at: float
    state: State


async def claim(db: Session, name: str, period: float, lease: float) -> Run | None:
    runs = await db.rows(Run, "claim_timer", name, timedelta(seconds=period), timedelta(seconds=lease))
    return runs[0] if runs else None


async def lease(db: Session, run: Run, seconds: float, timeout: float = 5) -> bool:
    """Hold the timer for this long from now. False if another worker has taken it over."""
    return await db.value(bool, "trueup.lease_timer", run.name, run.token, timedelta(seconds=seconds), timeout=timeout)


async def save(db: Session, run: Run, state: State) -> None:
    await db.run("trueup.save_timer", run.name, run.token, state)


async def finish(db: Session, run: Run, state: State) -> None:
    await db.run("trueup.finish_timer", run.name, run.token, state)


async def installed_at(db: Session) -> float:
    return await db.value(float, "trueup.installed_at")


async def prune(db: Session, history_days: float) -> None:
    while await db.value(bool, "trueup.prune", timedelta(days=history_days), _PRUNE_BATCH, timeout=60):
        pass


async def heartbeat(db: Session, worker_id: str, version: str, transport: str, partitions: Sequence[int]) -> None:
    await db.run("heartbeat", worker_id, version, transport, [*map(str, partitions)])


async def sign_off(db: Session, worker_id: str) -> None:
    await db.run("trueup.sign_off", worker_id, timeout=1)
