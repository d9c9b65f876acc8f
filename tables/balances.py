"""Credits, and the account of a balance."""

from dataclasses import dataclass
from datetime import datetime
from uuid import uuid4

from tables.database import Session


@dataclass(frozen=True)
class Balance:
    name: str
    available: int | None
    used: int
    included: int | None
    included_left: int | None
    credits: int
    held: int
    overage: int
    debt: int
    resets_at: datetime | None
    next_expiry: datetime | None


@dataclass(frozen=True)
class Receipt(Balance):
    repeated: bool


@dataclass(frozen=True)
class Account(Balance):
    """With the parts that `available` and `used` are sums of."""

    overage_left: int | None
    overage_cap: int | None
    from_included: int
    from_credits: int
    overrun: int


@dataclass(frozen=True)
class Lot:
    """amount = spent + taken_back + expired + remaining - debt"""

    quota: str
    key: str | None
    source: str
    amount: int
    spent: int
    taken_back: int
    expired: int
    remaining: int
    debt: int
    expires_at: datetime | None
    payment: str | None
    reason: str
    at: datetime
    actor: str | None


@dataclass(frozen=True)
class Revocation:
    quota: str
    key: str
    at: datetime
    actor: str
    reason: str


@dataclass(frozen=True)
class Hold:
    quota: str
    key: str
    member: str | None
    units: int
    ends_at: datetime


@dataclass(frozen=True)
class Member:
    quota: str
    member: str
    used: int
    held: int
    cap: int | None


@dataclass(frozen=True)
class Window:
    quota: str
    starts_at: datetime | None
    ends_at: datetime | None
    included: int | None
    used: int
    from_credits: int
    overage: int
    reported: int
    closed: bool


def most_telling_first(lots: list[Lot]) -> list[Lot]:
    """Debt comes first, then credits, then the newest."""
    return sorted(lots, key=lambda lot: (bool(lot.debt), bool(lot.remaining), lot.at), reverse=True)


def new_key() -> str:
    """For credits that a person adds."""
    return f"by-hand-{uuid4().hex[:12]}"


async def windows(db: Session, workspace_id: str) -> list[Window]:
    return await db.rows(Window, "trueup.usage_windows", workspace_id)


async def accounts(db: Session, workspace_id: str) -> list[Account]:
    return await db.rows(Account, "accounts", workspace_id)


async def lots(db: Session, workspace_id: str) -> list[Lot]:
    return await db.rows(Lot, "lots", workspace_id)


async def add(
    db: Session,
    workspace_id: str,
    quota: str,
    amount: int,
    key: str,
    reason: str,
    expires_at: datetime | None,
    payment: str | None,
) -> Receipt:
    return await db.row(Receipt, "trueup.add_credits", workspace_id, quota, amount, key, reason, expires_at, payment)


async def revoke(db: Session, workspace_id: str, quota: str, key: str, reason: str) -> Receipt:
    return await db.row(Receipt, "trueup.revoke_credits", workspace_id, quota, key, reason)
