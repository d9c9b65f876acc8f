"""The account scan: one read confirms a hundred workspaces. Postgres keeps its pages and does the comparing."""

import asyncio
from dataclasses import dataclass
from functools import partial

import structlog

from agents.budget import Budget
from agents.timers import Run, State
from billing.errors import TrueupError
from billing.reader import ReadError, StripeReader
from billing.subscriptions import ENDED
from tables.database import Database

log = structlog.get_logger()

_PARALLEL_RANGES = 8
# A range is split only after this many full pages, so the part-filled last page of each adds little to the cost.
_PAGES_BEFORE_SPLIT = 20
_COMPARE_BATCH = 2000
# The report reads every scanned row in one statement.
_COMPARE_SECONDS = 600


@dataclass
class _Range:
    id: int
    since: int | None
    before: int | None
    cursor: str | None


class AccountScan:
    def __init__(self, db: Database, reader: StripeReader, budget: Budget) -> None:
        self._db = db
        self._reader = reader
        self._budget = budget
        self._open_ranges = 0

    async def run(self, run: Run) -> State:
        try:
            await self._list_all(run)
        except ReadError as error:
            if error.kind in ("not_found", "rejected"):
                # Stripe does not know the cursor, as after a change of key, so resuming would fail for ever.
                await self._db.fetch("discard_scan", run.token, timeout=_COMPARE_SECONDS)
            raise
        totals: State | None = None
        while totals is None:
            totals = await self._db.value("compare_scan", run.token, _COMPARE_BATCH, timeout=_COMPARE_SECONDS)
        log.info("scan complete", **totals)
        return totals

    async def _list_all(self, run: Run) -> None:
        rows = await self._db.fetch("open_scan", run.token)
        self._open_ranges = len(rows)
        failure: Exception | None = None
        try:
            async with asyncio.TaskGroup() as tasks:
                for row in rows:
                    tasks.create_task(self._list(run, _Range(*row), tasks))
        except* TrueupError as errors:
            failure = errors.exceptions[0]
        # Not inside except*: before Python 3.11.4 that wraps it in a group, which would pass the timer by.
        if failure:
            raise failure

    async def _list(self, run: Run, part: _Range, tasks: asyncio.TaskGroup) -> None:
        pages, newest = 0, 0
        while True:
            page = await self._budget.read(
                partial(self._reader.scan_page, part.since, part.before, part.cursor, self._budget.book)
            )
            part.cursor = page.data[-1].id if page.has_more else None
            split_at = None
            if page.has_more:
                newest = newest if pages else page.data[0].created
                pages += 1
                if pages == _PAGES_BEFORE_SPLIT:
                    pages = 0
                    if self._open_ranges < _PARALLEL_RANGES:
                        split_at = _split_point(part.since, page.data[-1].created, newest)
            if split_at is not None:
                part.since = split_at
                self._open_ranges += 1
            rows = [(s.customer, s.stored()) for s in page.data if s.status not in ENDED]
            for older in await self._db.fetch("save_scan_page", run.token, part.id, rows, part.cursor, split_at):
                tasks.create_task(self._list(run, _Range(*older), tasks))
            if not page.has_more:
                self._open_ranges -= 1
                return


def _split_point(since: int | None, reached: int, newest: int) -> int | None:
    """Keep about five times the span just listed, and at most half of what is left; the rest is a new range."""
    split_at = reached - 5 * (newest - reached)
    if since is not None:
        split_at = max(split_at, (since + reached) // 2)
    return split_at if (since or 0) < split_at < reached else None
