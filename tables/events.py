"""Taking events in."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from billing.sales import Subject
from billing.subscriptions import Stored
from tables.database import Session
from tables.queue import WakeUp


class EventOutcome(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    UNLINKED = "unlinked"
    UNRESOLVED = "unresolved"
    OTHER_MODE = "other_mode"
    IRRELEVANT = "irrelevant"
    # These are told from the payload, and never reach Postgres.
    CONNECTED_ACCOUNT = "connected_account"
    MALFORMED = "malformed"


@dataclass(frozen=True, slots=True)
class Event:
    """All that is taken from a payload. It has a customer, subjects or, if thin, a subscription."""

    id: str
    type: str
    livemode: bool | None
    customer_id: str | None = None
    subscription_id: str | None = None
    # These two set its priority and nothing else.
    hint: Stored | None = None  # The subscription as the payload has it.
    is_news: bool = True  # What to assume without a hint.
    twin: str | None = None  # For `pair`, if it is thin and does not give its snapshot's id.
    past_due: str | None = None  # The subscription that it says is past due.
    subjects: Sequence[Subject] = ()
    needs_subject: bool = False  # It is irrelevant unless one of those matters.


@dataclass(frozen=True, slots=True)
class Accepted:
    outcome: EventOutcome
    workspace_id: str | None
    wakeup: WakeUp | None  # None if a worker has the work in hand, or if it waits its turn in Postgres.


async def accept(db: Session, events: Sequence[Event], source: str, head_start: float) -> list[Accepted]:
    """One for each event, in order. The timer leaves the caller's wake-ups `head_start` seconds to take effect."""
    return await db.rows(Accepted, "accept_events", events, source, timedelta(seconds=head_start))


async def pair(db: Session, listed: Sequence[Event]) -> None:
    """Makes duplicates of those snapshot events whose thin twins have been taken in."""
    await db.run("trueup.pair_events", listed)
