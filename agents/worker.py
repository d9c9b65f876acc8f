"""A worker: the agent, its mailboxes, the reconciler and the timers."""

import asyncio
import contextlib
import math
import os
import socket
import time
from collections.abc import Sequence
from datetime import timedelta
from importlib.metadata import version

import structlog

from agents.app import Channel
from agents.budget import Budget
from agents.catch_up import CatchUp
from agents.consumer import Consumer
from agents.mailboxes import Mailboxes
from agents.reconciler import Reconciler
from agents.scan import AccountScan
from agents.timers import Run, State, Timer, every
from billing import metrics
from billing.reader import StripeReader
from billing.settings import Settings
from streams.intake import Intake, Outlet
from streams.publisher import Publisher
from tables import work
from tables.database import Database, DatabaseError
from tables.work import WakeUp

log = structlog.get_logger()

_TICK_SECONDS = 0.2
_TICK_CAP = 200
_HEARTBEAT_SECONDS = 5
_PRUNE_SECONDS = 3600
_PRUNE_BATCH = 5000
# Every wait in the two loops that are watched has a shorter deadline than this.
_ALIVE_SECONDS = 60


class Worker:
    def __init__(self, settings: Settings, db: Database, reader: StripeReader, publisher: Publisher | None) -> None:
        self._settings = settings
        self._db = db
        self._id = f"{socket.gethostname()}:{os.getpid()}"
        self._version = version("trueup")
        self._ticked_at = time.monotonic()
        self._mailboxes = Mailboxes()
        self._budget = Budget(settings, db, reader)
        self._reconciler = Reconciler(settings, db, reader, self._budget, self._mailboxes)
        self._feed: Consumer | Channel
        self.outlet: Outlet
        if publisher:
            publisher.on_unsent = self._post_directly
            self._feed, self.outlet = Consumer(settings, self._mailboxes, publisher), publisher
        else:
            self._feed = self.outlet = Channel(settings, self._mailboxes)
        self._scan = AccountScan(db, reader, self._budget)
        self._catch_up = CatchUp(db, reader, self._budget, Intake(db, self.outlet, "catch_up"))

    def is_alive(self) -> bool:
        """Whether its own loops turn. They go on turning while Postgres, Kafka or Stripe is away."""
        return time.monotonic() - min(self._ticked_at, self._reconciler.active_at) < _ALIVE_SECONDS

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop`, then drain. If any part ends by itself, its error ends them all."""
        settings = self._settings
        timers = (
            ("sweep", settings.sweep_seconds, self._sweep),
            ("scan", settings.scan_seconds, self._scan.run),
            ("catch_up", settings.events_seconds, self._catch_up.poll),
            ("prune", _PRUNE_SECONDS, self._prune),
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reconciler.run())
            sources = [
                tasks.create_task(source)
                for source in (
                    self._feed.run(),
                    every(_TICK_SECONDS, self._emit_overdue),
                    every(_TICK_SECONDS * 2, self._catch_up.look_up_owners),
                    every(_TICK_SECONDS * 2, self._budget.probe_outage),
                    every(_HEARTBEAT_SECONDS, self._heartbeat),
                    *(Timer(self._db, name, period, settings.lease_seconds, job).run() for name, period, job in timers),
                )
            ]
            await stop.wait()
            self._reconciler.stop()
            for source in sources:
                source.cancel()
        with contextlib.suppress(DatabaseError):
            await self._db.fetch("sign_off", self._id, timeout=1)

    async def _emit_overdue(self) -> None:
        self._ticked_at = time.monotonic()
        # Two seconds of the budget keeps every worker fed.
        window = min(max(math.ceil(2 * self._settings.stripe_rate), 10), 1000)
        wakeups = await work.overdue(self._db, _TICK_CAP, window)
        # What the topic has twice failed to get claimed goes round it: its partition's owner may be dead or frozen.
        self.outlet.publish([wakeup for wakeup in wakeups if wakeup.emits < 2])
        self._post_directly([wakeup for wakeup in wakeups if wakeup.emits >= 2])

    def _post_directly(self, wakeups: Sequence[WakeUp]) -> None:
        metrics.wakeups.labels("direct").inc(len(wakeups))
        for wakeup in wakeups:
            self._mailboxes.post(wakeup)

    async def _heartbeat(self) -> None:
        transport, partitions = "in-process", []
        if isinstance(self._feed, Consumer):
            transport = "kafka" if self.outlet.connected else "kafka, unreachable"
            partitions = self._feed.partitions
        await self._db.fetch("heartbeat", self._id, self._version, transport, partitions)

    async def _sweep(self, _: Run) -> State:
        settings = self._settings
        # Somewhat more than the budget can read before the next sweep.
        cap = min(max(math.ceil(1.5 * settings.stripe_rate * settings.sweep_seconds), 100), 10_000)
        asked = await self._db.value("sweep", timedelta(seconds=settings.stale_seconds), cap, timeout=60)
        if asked:
            log.info("sweep", workspaces=asked)
        return {"workspaces": asked}

    async def _prune(self, _: Run) -> State:
        while await self._db.value("prune", timedelta(days=self._settings.history_days), _PRUNE_BATCH, timeout=60):
            pass
        return {}
