"""A scan of the account, or of its renewals: one read serves a hundred workspaces. Postgres does the comparing."""

import asyncio
import time
from functools import partial

import structlog

from agents.budget import Budget
from billing.reader import ReadError, StripeReader
from billing.subscriptions import ENDED, Subscription
from runtime import metrics
from runtime.errors import TrueupError
from tables import scan
from tables.database import Database
from tables.queue import Priority
from tables.scan import Range
from tables.timers import Run, State

log = structlog.get_logger()

_PARALLEL_RANGES = 20
# A range is split only after this many full pages, so the part-filled last page of each adds little to the cost.
_PAGES_BEFORE_SPLIT = 20
_PRIORITY_SECONDS = 0.5


class AccountScan:
    def __init__(self, db: Database, reader: StripeReader, budget: Budget) -> None:
        self._db = db
        self._reader = reader
        self._budget = budget
        self._open_ranges = 0
        # Pages are saved one at a time. Waiting for that in Postgres would take the connections that urgent work needs.
        self._saving = asyncio.Lock()
        self._priority, self._priority_until = Priority.PAID, 0.0

    async def run(self, run: Run) -> State:
        try:
            await self._list_all(run)
        except ReadError as error:
            if run.name == "renewals":
                # It only spares reads, and while it is open no other listing starts early.
                await scan.discard(self._db, run)
                log.warning("listing of renewals given up", error=str(error), request_id=error.request_id)
                return {}
            if error.kind in ("not_found", "rejected"):
                # Stripe does not know the cursor, as after a change of key, so resuming would fail for ever.
                await scan.discard(self._db, run)
            raise
        totals = await scan.compare(self._db, run)
        log.info("scan complete", timer=run.name, **totals)
        metrics.plan_changes.labels("downgrade").inc(totals["downgrades"])
        for outcome in metrics.SCAN_OUTCOMES:
            metrics.scanned.labels(outcome).inc(totals[outcome])
        return totals

    async def _list_all(self, run: Run) -> None:
        ranges = await scan.open_ranges(self._db, run)
        self._open_ranges = len(ranges)
        self._priority, self._priority_until = await scan.priority(self._db, run), time.monotonic() + _PRIORITY_SECONDS
        failure: Exception | None = None
        try:
            async with asyncio.TaskGroup() as tasks:
                for part in ranges:
                    tasks.create_task(self._list(run, part, tasks))
        except* TrueupError as errors:
            failure = errors.exceptions[0]
        # Not inside except*: before Python 3.11.4 that wraps it in a group, which would pass the timer by.
        if failure:
            raise failure

    async def _list(self, run: Run, part: Range, tasks: asyncio.TaskGroup) -> None:
        pages, newest = 0, 0
        while True:
            if time.monotonic() > self._priority_until:
                self._priority_until = time.monotonic() + _PRIORITY_SECONDS
                self._priority = await scan.priority(self._db, run)
            bounds = part.since, part.before, part.renewed_since, part.cursor
            page = await self._budget.read(partial(self._reader.scan_page, *bounds, self._budget.book), self._priority)
            part.cursor = page.data[-1].id if page.has_more else None
            split_at = None
            if page.has_more and (times := [s.created for s in page.data if isinstance(s, Subscription)]):
                newest = newest if pages else times[0]
                pages += 1
                if pages == _PAGES_BEFORE_SPLIT:
                    pages = 0
                    if self._open_ranges < _PARALLEL_RANGES:
                        split_at = _split_point(part.since, times[-1], newest)
            if split_at is not None:
                part.since = split_at
                self._open_ranges += 1
            living = [s for s in page.data if not isinstance(s, Subscription) or s.status not in ENDED]
            async with self._saving:
                split_off = await scan.save_page(self._db, run, part, living, split_at)
            for older in split_off:
                tasks.create_task(self._list(run, older, tasks))
            if not page.has_more:
                self._open_ranges -= 1
                return


def _split_point(since: int | None, reached: int, newest: int) -> int | None:
    """Keep about five times the span just listed, and at most half of what is left; the rest is a new range."""
    split_at = reached - 5 * (newest - reached)
    if since is not None:
        split_at = max(split_at, (since + reached) // 2)
    return split_at if (since or 0) < split_at < reached else None
