"""A scan's pages and its place. The run's name says which scan it is."""

from collections.abc import Iterable
from dataclasses import dataclass

from billing.ids import is_name
from billing.subscriptions import Scanned
from tables.database import Session
from tables.queue import Priority
from tables.timers import Run, State

# A step holds the rows that it writes, and urgent work for one of them waits meanwhile.
_COMPARE_BATCH = 1000
# Opening reads every workspace in one statement, and the comparison's first step every listed subscription.
_COMPARE_SECONDS = 600


@dataclass
class Range:
    """What is left to list: subscriptions created from `since` up to `before`, after the cursor."""

    id: int
    since: int | None
    before: int | None
    cursor: str | None
    renewed_since: int | None  # If set, only those whose period has begun since then.


async def open_ranges(db: Session, run: Run) -> list[Range]:
    """Starts a scan unless one is open."""
    return await db.rows(Range, "trueup.open_scan", run.name, run.token, timeout=_COMPARE_SECONDS)


async def priority(db: Session, run: Run) -> Priority:
    """A listing goes before the events that it can stand in for, and is otherwise background work."""
    return Priority.WAVE if await db.value(bool, "trueup.goes_before_events", run.name) else Priority.PAID


async def save_page(db: Session, run: Run, part: Range, page: Iterable[Scanned], split_at: int | None) -> list[Range]:
    """Stores the range's cursor too; none ends the range. Returns the range that `split_at` split off, if any."""
    rows = [
        (each.customer, each.stored(), each.dates(), each.lookup_keys(), each.invoices(), each.meters())
        for each in page
        if is_name(each.customer)
    ]
    return await db.rows(Range, "trueup.save_scan_page", run.name, run.token, part.id, rows, part.cursor, split_at)


async def compare(db: Session, run: Run) -> State:
    """Compares every workspace with the complete listing, and returns the totals."""
    while not (
        totals := await db.optional(
            State, "trueup.compare_scan", run.name, run.token, _COMPARE_BATCH, timeout=_COMPARE_SECONDS
        )
    ):
        pass
    return totals


async def discard(db: Session, run: Run) -> None:
    await db.run("trueup.discard_scan", run.name, run.token, timeout=_COMPARE_SECONDS)
