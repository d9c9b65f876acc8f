"""Events that no webhook brought: polled from Stripe's list, or thin ones whose customer must be looked up."""

import asyncio
from dataclasses import replace
from functools import partial

import structlog

from agents.budget import Budget
from billing.reader import ReadError, StripeReader
from runtime import metrics
from streams.events import NEEDED_TYPES, read_event, twin_of
from streams.intake import Intake
from tables import events, timers
from tables.database import Database
from tables.events import Event, Lookup
from tables.queue import Priority
from tables.timers import Run, State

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
        cursor = run.state.get("cursor") or await timers.installed_at(self._db)
        since, after = int(cursor) - _OVERLAP_SECONDS, run.state.get("after")
        while True:
            try:
                page = await self._budget.read(partial(self._reader.event_page, NEEDED_TYPES, since, after))
            except ReadError as error:
                if error.kind in ("not_found", "rejected"):  # The event to go on from has left the list.
                    await timers.save(self._db, run, {"cursor": cursor})
                raise
            payloads = list(map(dict, page.data))
            await self._pair(payloads)
            for outcome in await asyncio.gather(*map(self._intake.accept, payloads)):
                metrics.caught_up_events.labels(outcome).inc()
            if not page.has_more:
                return {"cursor": run.started_at}
            after = page.data[-1].id
            await timers.save(self._db, run, {"cursor": cursor, "after": after})

    async def _pair(self, payloads: list[dict[str, object]]) -> None:
        read = [(read_event(payload), twin_of(payload)) for payload in payloads]
        await events.pair(self._db, [replace(event, twin=twin) for event, twin in read if isinstance(event, Event)])

    async def look_up_owners(self) -> None:
        while lookups := await events.claim_lookups(self._db, _LOOKUPS_AT_ONCE):
            await asyncio.gather(*map(self._look_up, lookups))

    async def _look_up(self, lookup: Lookup) -> None:
        customer_id, is_final = None, lookup.last_try
        try:
            customer_id = await self._budget.read(
                partial(self._reader.owner_of, lookup.subscription_id), Priority.URGENT
            )
        except ReadError as error:
            is_final |= error.kind == "not_found"  # Another account's, as a rule.
            log.warning(
                "cannot find a thin event's customer",
                subscription_id=lookup.subscription_id,
                event_id=lookup.event_id,
                request_id=error.request_id,
                error=str(error),
            )
        # If it is given up, the account scan or the sweep finds the change.
        if customer_id or is_final:
            await events.resolve_lookup(self._db, lookup.subscription_id, customer_id)
