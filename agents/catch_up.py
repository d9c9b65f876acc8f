"""Events that no webhook brought: polled from Stripe's list, or thin ones whose customer must be looked up."""

import asyncio
from functools import partial

import structlog

from agents.budget import Budget
from agents.timers import Run, State
from billing import metrics
from billing.reader import ReadError, StripeReader
from streams.events import NEEDED_TYPES
from streams.intake import Intake
from tables.database import Database

log = structlog.get_logger()

# Events can enter the list late, and our clock is not Stripe's. What the overlap repeats is de-duplicated.
_OVERLAP_SECONDS = 300
_LOOKUPS_AT_ONCE = 10


class CatchUp:
    def __init__(self, db: Database, reader: StripeReader, budget: Budget, intake: Intake) -> None:
        self._db = db
        self._reader = reader
        self._budget = budget
        self._intake = intake

    async def poll(self, run: Run) -> State:
        """The list is newest first, so the cursor moves only when a whole window has been taken in."""
        cursor = run.state.get("cursor") or await self._db.value("installed_at")
        since, after = int(cursor) - _OVERLAP_SECONDS, run.state.get("after")
        while True:
            try:
                page = await self._budget.read(partial(self._reader.event_page, NEEDED_TYPES, since, after))
            except ReadError as error:
                if error.kind in ("not_found", "rejected"):  # The event to go on from has left the list.
                    await self._db.fetch("save_timer", run.name, run.token, {"cursor": cursor})
                raise
            for outcome in await asyncio.gather(*(self._intake.accept(dict(event)) for event in page.data)):
                metrics.caught_up_events.labels(outcome).inc()
            if not page.has_more:
                return {"cursor": run.started_at}
            after = page.data[-1].id
            await self._db.fetch("save_timer", run.name, run.token, {"cursor": cursor, "after": after})

    async def look_up_owners(self) -> None:
        while lookups := await self._db.fetch("claim_lookups", _LOOKUPS_AT_ONCE):
            await asyncio.gather(*(self._look_up(*lookup) for lookup in lookups))

    async def _look_up(self, subscription_id: str, event_id: str, last_try: bool) -> None:
        customer_id = None
        try:
            customer_id = await self._budget.read(partial(self._reader.owner_of, subscription_id), urgent=True)
        except ReadError as error:
            log.warning(
                "cannot find a thin event's customer",
                subscription_id=subscription_id,
                event_id=event_id,
                request_id=error.request_id,
                error=str(error),
            )
        # After the last try the scan and the sweep remain.
        if customer_id or last_try:
            await self._db.fetch("resolve_lookup", subscription_id, customer_id)
