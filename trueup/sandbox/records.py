"""What an account stores. Records are small; `render` turns them into Stripe's objects on demand."""

import random
from dataclasses import dataclass
from typing import NamedTuple

DAY = 86_400
ENDED = frozenset({"canceled", "incomplete_expired"})
TEST_CLOCK = "clock_sandbox"

# A position is `created` in the high bits and a serial number in the low ones, so one integer orders
# objects as Stripe lists them, also within a second.
SERIAL_BITS = 32

Metadata = tuple[tuple[str, str], ...]

# Its own generator, so that a caller who seeds the global one does not make ids repeat.
_ids = random.Random()


def new_id(prefix: str) -> str:
    # Random, not counted: a database that outlives one sandbox must not take the next one's events for duplicates.
    return f"{prefix}_{_ids.getrandbits(96):024x}"


@dataclass(slots=True, eq=False)
class Record:
    id: str
    position: int

    @property
    def created(self) -> int:
        return self.position >> SERIAL_BITS


@dataclass(slots=True, eq=False)
class Product(Record):
    name: str


@dataclass(slots=True, eq=False)
class Price(Record):
    product: str
    interval: str | None  # None for a one-time price.
    unit_amount: int
    currency: str
    lookup_key: str | None


class Item(NamedTuple):
    number: int
    price: Price
    quantity: int


class Terms(NamedTuple):
    """The part of a subscription that changes. Immutable, so snapshots and like subscriptions share one."""

    status: str
    items: tuple[Item, ...]
    pause_collection: str | None = None
    cancel_at_period_end: bool = False
    canceled_at: int | None = None
    ended_at: int | None = None
    test_clock: bool = False
    metadata: Metadata = ()
    anchor: int | None = None  # Without one, periods count from the trial's end, or else from the creation.
    trial_end: int | None = None
    cancel_at: int | None = None
    renewed_at: int = 0  # Renewals may run ahead of the account's clock, as on a test clock.


@dataclass(slots=True, eq=False)
class Subscription(Record):
    customer: str
    terms: Terms

    def item_id(self, item: Item) -> str:
        return f"si_{self.id.removeprefix('sub_')}_{item.number}"


class Profile(NamedTuple):
    email: str | None = None
    name: str | None = None
    metadata: Metadata = ()
    payment_method: str | None = None
    test_clock: bool = False


@dataclass(slots=True, eq=False)
class Customer(Record):
    profile: Profile
    subscriptions: tuple[Subscription, ...] = ()  # In order of position.
    deleted: bool = False


Snapshot = Subscription | Customer | Price | Product


@dataclass(slots=True, eq=False)
class Event(Record):
    type: str
    customer: str | None
    snapshot: Snapshot
    previous: Terms | None = None
