"""The one path by which an event, pushed or polled, becomes work: commit first, then wake a worker."""

from collections.abc import Sequence
from typing import Protocol

import structlog

from runtime.batching import Batcher
from streams.events import read_event
from tables import events
from tables.database import Database
from tables.events import Event, EventOutcome
from tables.queue import WakeUp

log = structlog.get_logger()

# How long a wake-up has to get its workspace claimed before the timer sends another.
_HEAD_START_SECONDS = 2


class Outlet(Protocol):
    """Where wake-ups go: the topic, or the in-process channel."""

    connected: bool

    def publish(self, wakeups: Sequence[WakeUp]) -> None:
        """Never waits and never fails. Postgres already has the work, so a lost wake-up costs only time."""


class Intake:
    def __init__(self, db: Database, outlet: Outlet | None, source: str, account_id: str | None = None) -> None:
        self._db = db
        self._outlet = outlet
        self._source = source
        self._account_id = account_id
        self._commits = Batcher(self._commit)

    async def accept(self, payload: object) -> EventOutcome:
        """Return the outcome once it is durable, or raise DatabaseError."""
        event = read_event(payload, self._account_id)
        return event if isinstance(event, EventOutcome) else await self._commits.submit(event)

    async def _commit(self, batch: list[Event]) -> list[EventOutcome]:
        outlet = self._outlet if self._outlet and self._outlet.connected else None
        accepted = await events.accept(self._db, batch, self._source, _HEAD_START_SECONDS if outlet else 0)
        if outlet:
            outlet.publish(list({r.wakeup.workspace_id: r.wakeup for r in accepted if r.wakeup}.values()))
        for event, result in zip(batch, accepted, strict=True):
            log.info(
                "event",
                outcome=result.outcome.value,
                source=self._source,
                type=event.type,
                event_id=event.id,
                customer_id=event.customer_id,
                workspace_id=result.workspace_id,
            )
        return [result.outcome for result in accepted]
