"""What has to be read about one-off sales, and what was found. The rules are in tables/schema/sales/."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from billing.sales import Kind, ListedSale, Listing, Sale, Subject
from billing.subscriptions import Stored
from tables.database import Session

_RECONSIDER_SECONDS = 600


@dataclass(slots=True)
class Read:
    """A subject with its rows of trueup.unread, and then what reading it gave."""

    kind: Kind
    id: str
    rows: list[int]
    is_urgent: bool
    customer: str | None = None
    sale: Sale | None = None
    leads: list[Subject] = field(default_factory=list)
    has_bounced: bool = False
    subscriptions: list[Stored] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)  # Their lookup keys, by price.
    error: str | None = None
    error_kind: str | None = None
    permission: str | None = None


@dataclass(frozen=True)
class Lookups:
    began: datetime
    reads: list[Read]


@dataclass(frozen=True)
class Needs:
    sells: bool  # The catalogue has purchases.
    follows_payments: bool
    has_bounces: bool
    lookup_keys: list[str]  # Of the purchases.


@dataclass(frozen=True)
class ToScan:
    stamps: list[str]
    since: float | None  # The earliest time from which a new purchase's sales count.


@dataclass(frozen=True)
class Proof:
    endpoint: str
    id: str


async def needs(db: Session) -> Needs:
    return await db.row(Needs, "trueup.sales_needs")


async def take_unread(db: Session, workspace_id: str) -> list[Read]:
    return await db.value(list[Read], "trueup.take_unread", workspace_id)


async def take_lookups(db: Session, urgent: bool, cap: int, lease: float) -> Lookups:
    return await db.row(Lookups, "trueup.take_lookups", urgent, cap, timedelta(seconds=lease))


async def finish_lookup(db: Session, read: Read, began: datetime) -> None:
    await db.run("trueup.finish_lookup", read, began)


async def wake_for_unread(db: Session) -> None:
    while await db.value(bool, "trueup.wake_for_unread"):
        pass


async def change_lots(db: Session) -> None:
    while await db.value(bool, "trueup.change_lots"):
        pass


async def prices_to_ask_about(db: Session, price_ids: list[str]) -> list[str]:
    return await db.values(str, "trueup.prices_to_ask_about", price_ids)


async def note_keys(db: Session, keys: dict[str, str]) -> None:
    await db.run("note_keys", [keys])


async def note_listing(db: Session, listing: Listing) -> None:
    """Asks for a read of each sale that differs from what is stored."""
    if listing.sales:
        await db.run("trueup.note_listed_sales", listing.sales)
    if listing.returns:
        await db.run("trueup.note_listed_returns", listing.returns)


async def unstored(db: Session, listed: list[ListedSale]) -> list[str]:
    """The purchases that these sales have paid for, as far as they are not stored."""
    return await db.values(str, "unstored_purchases", listed) if listed else []


async def to_scan(db: Session, scanned: Sequence[str]) -> ToScan:
    return await db.row(ToScan, "trueup.purchases_to_scan", scanned)


async def proofs_of_account(db: Session) -> list[Proof]:
    return await db.rows(Proof, "trueup.proofs_of_account", timeout=_RECONSIDER_SECONDS)


async def reconsider(db: Session) -> None:
    await db.run("trueup.reconsider_sales", timeout=_RECONSIDER_SECONDS)
