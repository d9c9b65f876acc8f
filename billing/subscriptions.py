"""The few fields of Stripe's answers that trueup reads. An answer that lacks one is malformed, never "free"."""

from collections.abc import Iterable
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, Field, StrictBool

from billing.ids import Name, StripeId

# The statuses that a subscription never leaves. Postgres is given them too, as trueup.has_ended.
ENDED = frozenset({"canceled", "incomplete_expired"})
# Ended subscriptions never grant. A few are kept so that `trueup explain` can show what happened.
_ENDED_KEPT = 5

Stored = dict[str, Any]
_Count = Annotated[int, Field(strict=True, ge=0, lt=2**40)]


class Listed(BaseModel):
    id: StripeId


T = TypeVar("T", bound=Listed)


class Page(BaseModel, Generic[T]):
    data: list[T]
    has_more: StrictBool


class Named(BaseModel):
    id: Name


class Price(Named):
    product: Name | None = None


class Item(Listed):
    price: Price
    quantity: _Count | None = None  # Metered items have none.


class Subscription(Listed):
    customer: StripeId
    status: Name
    created: _Count
    items: Page[Item]
    pause_collection: Any = None
    cancel_at: _Count | None = None
    cancel_at_period_end: bool | None = None

    def stored(self) -> Stored:
        """The same state always gives the same value: the account scan compares these for equality."""
        items = sorted(self.items.data, key=lambda item: (item.price.id, item.id))
        stored: Stored = {
            "id": self.id,
            "status": self.status,
            "created": self.created,
            "items": [{"price": i.price.id, "product": i.price.product, "quantity": i.quantity} for i in items],
        }
        if self.pause_collection is not None:
            stored["collection_paused"] = True
        if self.cancel_at or self.cancel_at_period_end:
            stored["cancels"] = self.cancel_at or "period_end"
        return stored


class Customer(Listed):
    deleted: StrictBool = False


class ListedEvent(Listed, extra="allow"):
    """Passed on whole, to be read as a webhook's body is."""


def to_store(subscriptions: Iterable[Subscription]) -> list[Stored]:
    newest_first = sorted(subscriptions, key=lambda s: (-s.created, s.id))
    ended = [s for s in newest_first if s.status in ENDED][:_ENDED_KEPT]
    return [s.stored() for s in (*(s for s in newest_first if s.status not in ENDED), *ended)]
