"""The path of a sync: event, wake-up, claim, fenced write. The rules themselves are in the migrations."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from billing.subscriptions import Stored
from tables.database import Database


@dataclass(frozen=True, slots=True)
class Event:
    """All that is taken from a payload. It has a customer or, if thin, a subscription."""

    id: str
    type: str
    livemode: bool | None
    customer_id: str | None = None
    subscription_id: str | None = None


@dataclass(frozen=True, slots=True)
class WakeUp:
    """A hint that a workspace may be due. Everything but the id only sets its place in the queue."""

    workspace_id: str
    cause: str = "webhook"
    urgent: bool = True
    paid_synced_at: float | None = None
    emits: int = 0


@dataclass(frozen=True, slots=True)
class Recorded:
    outcome: str
    wakeup: WakeUp | None


@dataclass(frozen=True, slots=True)
class Claim:
    outcome: str
    wait: float
    customer_id: str
    token: str
    expects_subscriptions: bool
    event_id: str | None


@dataclass(slots=True)
class Result:
    workspace_id: str
    customer_id: str
    token: str
    subscriptions: list[Stored] | None = None
    request_id: str | None = None
    error_kind: str | None = None
    error: str | None = None
    own_fault: bool = False


@dataclass(frozen=True, slots=True)
class Finished:
    outcome: str
    wait: float | None
    direction: str | None
    drift_found_by: str | None
    event_age: float | None


async def record_events(db: Database, events: Sequence[Event], source: str, grace: float) -> list[Recorded]:
    rows = await db.fetch("record_events", events, source, timedelta(seconds=grace))
    return [Recorded(outcome, wakeup and WakeUp(**wakeup)) for outcome, wakeup in rows]


async def claim(db: Database, workspace_ids: Sequence[str], urgent: bool, rate: float, lease: float) -> list[Claim]:
    return [Claim(*row) for row in await db.fetch("claim", workspace_ids, urgent, rate, timedelta(seconds=lease))]


async def finish(db: Database, results: Sequence[Result], stuck_retry: float) -> list[Finished]:
    return [Finished(*row) for row in await db.fetch("finish", results, timedelta(seconds=stuck_retry))]


async def overdue(db: Database, cap: int, background_window: int) -> list[WakeUp]:
    return [WakeUp(*row) for row in await db.fetch("overdue", cap, background_window)]
