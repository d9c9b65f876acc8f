"""What belongs to the Stripe account as a whole: its mode, its request budget and its circuit breaker."""

from dataclasses import dataclass

from billing.expected import Expected
from runtime.errors import TrueupError
from tables.database import Session
from tables.queue import Priority


@dataclass(frozen=True)
class Payer:
    customer_id: str
    subscription_id: str | None


def mode_name(livemode: bool) -> str:
    return "live" if livemode else "test"


async def mode(db: Session) -> bool | None:
    """Whether the database belongs to live mode. None until a process has started with a key."""
    return await db.optional(bool, "mode")


async def require_mode(db: Session, livemode: bool, *, remember: bool) -> None:
    """Refuse a key of the other mode. With `remember`, the first key decides which that is."""
    found = await (db.value(bool, "trueup.settle_mode", livemode) if remember else mode(db))
    if found not in (None, livemode):
        key, stored = mode_name(livemode), mode_name(not livemode)
        raise TrueupError(
            f"STRIPE_API_KEY is a {key} key, but this database belongs to {stored} mode. Use the {stored} key. "
            f"If the database really is to change mode, run `trueup mode {key}`."
        )


async def set_mode(db: Session, livemode: bool) -> None:
    await db.run("set_mode", livemode)


async def some_payers(db: Session, count: int) -> list[Payer]:
    """To try a key on."""
    return await db.rows(Payer, "some_payers", count)


async def expected(db: Session, customer_id: str) -> Expected | None:
    """What a sync of this customer would have to find."""
    return await db.optional(Expected, "expected", customer_id)


async def take_token(db: Session, rate: float, priority: Priority) -> float:
    """0 if a request may start now; else the seconds to wait before asking again."""
    return await db.value(float, "trueup.take_token", rate, priority)


async def book_read(db: Session, rate: float) -> float:
    """The seconds until the booked request may start."""
    return await db.value(float, "trueup.book_read", rate)


async def slow_down(db: Session, rate: float) -> None:
    await db.run("trueup.slow_down", rate)


async def in_outage(db: Session) -> bool:
    return await db.value(bool, "trueup.in_outage")


async def begin_outage(db: Session, kind: str) -> bool:
    """Returns whether this call began it."""
    return await db.value(bool, "trueup.begin_outage", kind)


async def claim_probe(db: Session) -> bool:
    return await db.value(bool, "trueup.claim_probe")


async def end_outage(db: Session) -> None:
    await db.run("trueup.end_outage")
