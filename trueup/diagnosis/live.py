"""What Stripe says now, read for a person who is waiting. Nothing of it is stored."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from billing.catalogue import Catalogue
from billing.expected import Expected
from billing.subscriptions import Stored
from runtime.settings import Settings
from tables import account, explanation, plans, sales
from tables.database import Session
from tables.explanation import Derived

# Stripe's client takes long to import, and most commands do without it.
if TYPE_CHECKING:
    from billing.reader import StripeReader

# These reads are outside the workers' budget, which only a role that may write can draw on.
_RATE = 10
_BURST = 20


@dataclass(frozen=True)
class Unread:
    error: str
    error_kind: str
    request_id: str | None


@dataclass(frozen=True)
class Read(Derived):
    """A customer, its subscriptions, and the plan that they give."""

    subscriptions: list[Stored]
    request_id: str | None
    email: str | None
    name: str | None
    is_deleted: bool
    unstored: list[str]  # Purchases that it has paid for, and of which trueup has not heard.

    @property
    def pays(self) -> bool:
        return self.reason in ("subscribed", "grace", "unknown_price")


class Stripe:
    def __init__(self, reader: "StripeReader", livemode: bool) -> None:
        self.reader = reader
        self._livemode = livemode
        self._turn = 0.0

    async def require_mode(self, db: Session) -> None:
        await account.require_mode(db, self._livemode, remember=False)

    async def pay(self) -> None:
        """Wait for a request's turn."""
        now = time.monotonic()
        self._turn = max(self._turn, now - _BURST / _RATE) + 1 / _RATE
        await asyncio.sleep(self._turn - now)

    async def read(self, db: Session, customer_id: str) -> Read | Unread:
        """A failed read is part of the answer: the rest of it matters most when Stripe is away."""
        from billing import customers
        from billing.reader import ReadError

        await self.require_mode(db)
        expected, catalogue = await account.expected(db, customer_id) or Expected(), await plans.required(db)
        try:
            await self.pay()
            reading = await self.reader.read_customer(customer_id, expected, self.pay)
            await self.pay()
            who = await customers.contact(self.reader, customer_id)
            sells = catalogue.purchases and not who.deleted
            bought = await customers.latest_sales(self.reader, customer_id, self.pay) if sells else []
        except ReadError as error:
            return Unread(str(error), error.kind, error.request_id)
        return Read(
            **vars(await explanation.derive(db, _by_key(reading.subscriptions, reading.keys, catalogue))),
            subscriptions=reading.subscriptions,
            request_id=reading.request_id,
            email=who.email,
            name=who.name,
            is_deleted=who.deleted,
            unstored=await sales.unstored(db, bought),
        )


def _by_key(subscriptions: list[Stored], keys: dict[str, str], catalogue: Catalogue) -> list[Stored]:
    """Only a sync stores a price's lookup key. Until one has, the key has to stand in for the price."""
    listed = {id_ for offer in catalogue.offers for id_ in offer.ids}
    keys = {price: key for price, key in keys.items() if key in listed and price not in listed}
    return [
        s | {"items": [item | {"price": keys.get(item["price"], item["price"])} for item in s["items"]]}
        for s in subscriptions
    ]


@contextlib.asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Stripe]:
    from billing.reader import StripeReader

    async with StripeReader(settings) as reader:
        yield Stripe(reader, bool(settings.livemode))
