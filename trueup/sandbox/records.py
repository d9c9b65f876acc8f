"""What an account stores. Records are small; `render` turns them into Stripe's objects on demand.

`journal` keeps them on disk by their classes' and fields' names. So rename none, and give a new field a default.
"""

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
class Identity(Record):
    """The account itself."""

    frozen_time: int | None = None  # Of its one test clock, if that has been created.


@dataclass(slots=True, eq=False)
class Product(Record):
    name: str
    description: str | None = None
    active: bool = True
    default_price: str | None = None
    metadata: Metadata = ()


@dataclass(slots=True, eq=False)
class Price(Record):
    product: str
    interval: str | None  # None for a one-time price.
    unit_amount: int
    currency: str
    lookup_key: str | None
    interval_count: int = 1
    trial_period_days: int | None = None
    active: bool = True
    nickname: str | None = None
    metadata: Metadata = ()


class Item(NamedTuple):
    number: int
    price: Price
    quantity: int
    adjustable: tuple[int, int] | None = None  # In Checkout, the least and the most that the buyer may choose.


class Line(NamedTuple):
    """Of an invoice."""

    item: Item
    description: str
    amount: int
    start: int
    end: int
    is_proration: bool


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
    renewed_at: int = 0  # When it was last billed. Renewals may run ahead of the account's clock, as on a test clock.
    billing_mode: str = "flexible"
    description: str | None = None
    payment_method: str | None = None
    trial_start: int | None = None
    without_a_card: str = "create_invoice"  # What the end of a trial then does; or else cancel, or pause.
    collection_resumes_at: int | None = None
    paused_at: int | None = None  # Its period stands still from then.
    pause_reason: str | None = None
    feedback: str | None = None
    comment: str | None = None
    latest_invoice: str | None = None  # None if it was not sold through the API or Checkout, and so has no invoices.
    pending: tuple[Line, ...] = ()  # Prorations that wait for the next invoice.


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
    description: str | None = None
    phone: str | None = None


@dataclass(slots=True, eq=False)
class Customer(Record):
    profile: Profile
    subscriptions: tuple[Subscription, ...] = ()  # In order of position.
    deleted: bool = False
    balance: int = 0  # Negative for a credit, which the next invoices use up.


@dataclass(slots=True, eq=False)
class Invoice(Record):
    customer: str
    subscription: str
    reason: str
    currency: str
    lines: tuple[Line, ...]
    starting_balance: int
    profile: Profile  # The customer's, as it then was.
    subscription_metadata: Metadata
    status: str = "draft"
    attempts: int = 0
    closed_at: int | None = None  # When it was paid, voided or marked uncollectible.

    @property
    def total(self) -> int:
        return sum(line.amount for line in self.lines)

    @property
    def amount_due(self) -> int:
        return max(self.total + self.starting_balance, 0)


@dataclass(slots=True, eq=False)
class CheckoutSession(Record):
    url: str
    terms: Terms  # Of the subscription that it sells.
    success_url: str
    expires_at: int
    cancel_url: str | None = None
    customer: str | None = None
    customer_email: str | None = None
    client_reference_id: str | None = None
    metadata: Metadata = ()
    trial_days: int = 0
    card_collection: str = "always"  # Or if_required.
    allow_promotion_codes: bool | None = None
    status: str = "open"
    buyer: Profile | None = None
    subscription: str | None = None
    invoice: str | None = None

    @property
    def amount(self) -> int:
        is_trial = self.trial_days or self.terms.trial_end
        return 0 if is_trial else sum(item.price.unit_amount * item.quantity for item in self.terms.items)


@dataclass(slots=True, eq=False)
class PortalConfiguration(Record):
    is_default: bool = False
    active: bool = True
    name: str | None = None
    headline: str | None = None
    return_url: str | None = None
    metadata: Metadata = ()
    shows_invoices: bool = False
    updates_card: bool = False
    cancels: bool = False
    cancel_mode: str = "at_period_end"
    cancel_proration: str = "none"
    asks_why: bool = False
    reasons: tuple[str, ...] = ()
    updates: bool = False
    allowed_updates: tuple[str, ...] = ()
    update_proration: str = "none"
    trial_update: str = "end_trial"
    prices: tuple[Price, ...] | None = None  # To switch between. None is every recurring price.


@dataclass(slots=True, eq=False)
class PortalSession(Record):
    url: str
    customer: str
    configuration: str
    return_url: str | None
    flow: str | None = None  # The one thing that it is for.
    subscription: str | None = None
    redirect_url: str | None = None  # After the flow.


Snapshot = Subscription | Customer | Price | Product | Invoice | CheckoutSession | PortalConfiguration | PortalSession


@dataclass(slots=True, eq=False)
class Event(Record):
    type: str
    customer: str | None
    snapshot: Snapshot
    previous: Terms | None = None
