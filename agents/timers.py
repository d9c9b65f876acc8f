"""Periodic jobs. They are claimed in Postgres and need no broker."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

import structlog

from runtime import metrics
from runtime.errors import TrueupError
from tables import timers
from tables.database import Database
from tables.errors import DatabaseError
from tables.timers import Run, State

log = structlog.get_logger()

Step = Callable[[], Awaitable[None]]


async def _attempt(step: Step) -> None:
    try:
        await step()
    except DatabaseError as error:
        log.warning("Postgres is unavailable", step=step.__name__.strip("_"), error=str(error))
        await asyncio.sleep(1)


async def every(seconds: float, step: Step) -> None:
    """Repeat a step in this worker, through any absence of Postgres."""
    while True:
        await _attempt(step)
        await asyncio.sleep(seconds)


class Jobs:
    """A worker's jobs, by the names of trueup.due_jobs. None polls: the tick says which have work."""

    def __init__(self, db: Database, lease: float) -> None:
        self.periods: dict[str, float] = {}
        self._db = db
        self._lease = lease
        self._steps: dict[str, Step] = {}
        self._calls: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def add(self, name: str, step: Step) -> None:
        self._steps[name] = step

    def add_timer(self, name: str, seconds: float, job: Callable[[Run], Awaitable[State]]) -> None:
        if seconds:
            self.periods[name] = seconds
            self.add(name, Timer(self._db, name, seconds, self._lease, job).run_timer)

    def call(self, names: Iterable[str]) -> None:
        for name in names:
            self._calls[name].set()

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        """Each runs until it is cancelled."""
        return [self._answer(self._calls[name], step) for name, step in self._steps.items()]

    @staticmethod
    async def _answer(call: asyncio.Event, step: Step) -> None:
        while await call.wait():
            await _attempt(step)
            call.clear()


class Timer:
    """Runs a job on one worker at a time. A run that fails, or whose worker dies, is resumed."""

    def __init__(
        self, db: Database, name: str, seconds: float, lease: float, job: Callable[[Run], Awaitable[State]]
    ) -> None:
        self._db = db
        self._name = name
        self._seconds = seconds
        self._lease = lease
        self._job = job
        self._failures = 0

    async def run_timer(self) -> None:
        if not (run := await timers.claim(self._db, self._name, self._seconds, self._lease)):
            return
        job = asyncio.ensure_future(self._job(run))
        try:
            while not (await asyncio.wait([job], timeout=self._lease / 3))[0]:
                if not await timers.lease(self._db, run, self._lease):
                    return
            await timers.finish(self._db, run, job.result())
            self._failures = 0
            metrics.timer_runs.labels(run.name, "ok").inc()
        except TrueupError as error:
            self._failures += 1
            metrics.timer_runs.labels(run.name, "failed").inc()
            log.warning("timer failed", timer=run.name, error=str(error), request_id=getattr(error, "request_id", None))
            await timers.lease(self._db, run, min(2 ** min(self._failures, 12), self._seconds))
        except asyncio.CancelledError:
            job.cancel()
            with contextlib.suppress(DatabaseError):
                await timers.lease(self._db, run, 0, timeout=1)
            raise
        finally:
            job.cancel()
