"""One Stripe account's state. Every change is synchronous, so no read sees half of one."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from trueup.sandbox import periods
from trueup.sandbox.errors import ApiError, missing
from trueup.sandbox.records import (
    DAY,
    ENDED,
    SERIAL_BITS,
    Customer,
    Event,
    Item,
    Metadata,
    Price,
    Product,
    Profile,
    Snapshot,
    Subscription,
    Terms,
    new_id,
)
from trueup.sandbox.store import Store, by_position

DEFAULT_PRICES = ("price_team_monthly",)
NO_PROFILE = Profile()
DECLINING_CARD = "pm_card_chargeCustomerFail"
_RENEWING = ("active", "trialing", "past_due")

# Price ids, or each with its own quantity.
Prices = Sequence[str] | Mapping[str, int]

# ((subscription id, status, ((price id, quantity), ...)), ...), oldest subscription first.
CustomerState = tuple[tuple[str, str, tuple[tuple[str, int], ...]], ...]


class Account:
    def __init__(self, livemode: bool = False, shares_with: "Account | None" = None) -> None:
        """An account that `shares_with` another has the same customers, as in an organization, and nothing else."""
        self.id = new_id("acct")
        self.livemode = livemode
        self.clock: Callable[[], float] = time.time
        self.created = self.now()
        self.frozen_time: int | None = None  # Of the account's one test clock, if it has been created.
        self.keep_history = True
        self.on_event: Callable[[Event], None] | None = None
        self.products: Store[Product] = Store("product")
        self.prices: Store[Price] = Store("price")
        self.customers: Store[Customer] = shares_with.customers if shares_with else Store("customer")
        self.subscriptions: Store[Subscription] = Store("subscription")
        self.event_store: Store[Event] = Store("event")
        self.events: list[Event] = []
        self._history: dict[str, list[tuple[float, CustomerState]]] = {}
        self._shared_terms: dict[Terms, Terms] = {}
        self._serials = count()
        self._quiet = False

    def now(self) -> int:
        return int(self.clock())

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """Changes inside record no event. That includes other tasks' changes, if the block awaits."""
        was_quiet, self._quiet = self._quiet, True
        try:
            yield
        finally:
            self._quiet = was_quiet

    def history(self, customer: str) -> list[tuple[float, CustomerState]]:
        """The customer's whole state after each change, quiet or not, with the real time of the change."""
        return list(self._history.get(customer, ()))

    def create_product(self, id: str | None = None, name: str | None = None) -> str:  # noqa: A002
        product_id = id or new_id("prod")
        product = Product(product_id, self._position(), name or product_id.removeprefix("prod_").title())
        self.products.add(product)
        self._announce("product.created", product)
        return product.id

    def create_price(
        self,
        id: str | None = None,  # noqa: A002
        product: str | None = None,
        *,
        interval: str | None = "month",
        unit_amount: int = 2000,
        currency: str = "usd",
        lookup_key: str | None = None,
    ) -> str:
        price_id = id or new_id("price")
        product = product or f"prod_{price_id.removeprefix('price_')}"
        if self.products.find(product) is None:
            self.create_product(product)
        price = Price(price_id, self._position(), product, interval, unit_amount, currency, lookup_key)
        self.prices.add(price)
        self._announce("price.created", price)
        return price.id

    def create_customer(
        self,
        id: str | None = None,  # noqa: A002
        *,
        created: int | None = None,
        profile: Profile = NO_PROFILE,
    ) -> str:
        customer = Customer(id or new_id("cus"), self._position(created), profile)
        self.customers.add(customer)
        self._remember(customer)
        self._announce("customer.created", customer)
        return customer.id

    def delete_customer(self, customer: str) -> None:
        record = self.living_customer(customer)
        for subscription in self.subscriptions_of(record):
            if subscription.terms.status not in ENDED:
                self._apply(subscription, subscription.terms._replace(status="canceled"))
        record.deleted = True
        self._remember(record)
        self._announce("customer.deleted", record)

    def subscriptions_of(self, customer: Customer) -> list[Subscription]:
        """A shared customer's record has those of every account."""
        return [each for each in customer.subscriptions if self.subscriptions.find(each.id) is each]

    def living_customer(self, customer: str, param: str = "id") -> Customer:
        record = self.customers.get(customer, param)
        if record.deleted:
            raise missing("customer", customer, param)
        return record

    def create_subscription(
        self,
        customer: str,
        prices: Prices = DEFAULT_PRICES,
        status: str = "active",
        quantity: int = 1,
        id: str | None = None,  # noqa: A002
        created: int | None = None,
        test_clock: bool = False,
        *,
        anchor: int | None = None,
        trial_end: int | None = None,
    ) -> str:
        terms = Terms(status, self._items(prices, quantity), test_clock=test_clock, anchor=anchor, trial_end=trial_end)
        return self.subscribe(customer, terms, id, created).id

    def subscribe(
        self, customer: str, terms: Terms, subscription_id: str | None = None, created: int | None = None
    ) -> Subscription:
        owner = self.living_customer(customer, "customer")
        _require_items(terms)
        terms = self._shared_terms.setdefault(terms, terms)
        subscription = Subscription(subscription_id or new_id("sub"), self._position(created), owner.id, terms)
        self.subscriptions.add(subscription)
        others = owner.subscriptions
        at = bisect_right(others, subscription.position, key=by_position)
        owner.subscriptions = (*others[:at], subscription, *others[at:])
        self._remember(owner)
        self._announce("customer.subscription.created", subscription)
        return subscription

    def update_subscription(
        self,
        subscription: str,
        *,
        status: str | None = None,
        prices: Prices | None = None,
        quantity: int | None = None,
        pause_collection: bool | None = None,
        cancel_at_period_end: bool | None = None,
        metadata: Metadata | None = None,
        anchor: int | None = None,
        trial_end: int | None = None,
        cancel_at: int | None = None,
    ) -> None:
        """Forces any change, also one that Stripe would refuse. `quantity` applies to every item; 0 removes a time."""
        record = self.subscriptions.get(subscription)
        terms = record.terms
        if prices is not None:
            terms = terms._replace(items=self._items(prices, terms.items[0].quantity))
        if quantity is not None:
            terms = terms._replace(items=tuple(item._replace(quantity=quantity) for item in terms.items))
        if status is not None:
            terms = terms._replace(status=status)
        if pause_collection is not None:
            terms = terms._replace(pause_collection="void" if pause_collection else None)
        if cancel_at_period_end is not None:
            terms = terms._replace(cancel_at_period_end=cancel_at_period_end)
        if metadata is not None:
            terms = terms._replace(metadata=metadata)
        if anchor is not None:
            terms = terms._replace(anchor=anchor or None)
        if trial_end is not None:
            terms = terms._replace(trial_end=trial_end or None)
        if cancel_at is not None:
            terms = terms._replace(cancel_at=cancel_at or None)
        self.amend(record, terms)

    def renew_subscription(self, subscription: str, *, fail: bool = False) -> None:
        """Does what Stripe would at the end of the period or trial. If the payment fails, the period still moves on."""
        record = self.living_subscription(subscription)
        terms, end = record.terms, periods.period_end(record, self.now())
        if terms.cancel_at_period_end or (terms.cancel_at and terms.cancel_at <= end):
            self.cancel_subscription(subscription)
            return
        trial_end = end if terms.status == "trialing" else terms.trial_end
        self.amend(record, terms._replace(status="past_due" if fail else "active", renewed_at=end, trial_end=trial_end))

    def advance_test_clock(self, to: int) -> None:
        self.frozen_time = to
        for record in [each for each in self.subscriptions.ordered() if each.terms.test_clock]:
            declines = self.customers.get(record.customer).profile.payment_method == DECLINING_CARD
            while record.terms.status in _RENEWING and periods.period_end(record, self.now()) <= to:
                self.renew_subscription(record.id, fail=declines)

    def living_subscription(self, subscription: str) -> Subscription:
        record = self.subscriptions.get(subscription)
        if record.terms.status in ENDED:
            raise ApiError(400, f"The subscription '{record.id}' has ended and cannot be changed.")
        return record

    def cancel_subscription(self, subscription: str) -> None:
        self.update_subscription(subscription, status="canceled")

    def amend(self, subscription: Subscription, terms: Terms) -> None:
        """As at Stripe, an update that changes nothing records no event."""
        _require_items(terms)
        if terms != subscription.terms:
            self._apply(subscription, terms)
            self._remember(self.customers.get(subscription.customer))

    def emit(self, type: str, subscription: str) -> Event:  # noqa: A002
        """Records an event about the subscription as it is now, also inside `quietly`."""
        return self._record(type, self.subscriptions.get(subscription))

    def seed(
        self,
        customers: int,
        *,
        prefix: str = "seed",
        prices: Sequence[str] = DEFAULT_PRICES,
        status: str = "active",
        spread: int = 365 * DAY,
    ) -> None:
        """Quietly adds `cus_PREFIX_0` with `sub_PREFIX_0`, and so on, created evenly over the last `spread` seconds."""
        start = self.now() - spread
        with self.quietly():
            terms = Terms(status, self._items(prices, 1))
            _require_items(terms)
            for number in range(customers):
                created = start + spread * number // customers
                customer = self.create_customer(f"cus_{prefix}_{number}", created=created)
                self.subscribe(customer, terms, f"sub_{prefix}_{number}", created)

    def _items(self, prices: Prices, quantity: int) -> tuple[Item, ...]:
        counted = prices.items() if isinstance(prices, Mapping) else ((price, quantity) for price in prices)
        return tuple(Item(number, self._price(price), units) for number, (price, units) in enumerate(counted))

    def _price(self, price_id: str) -> Price:
        return self.prices.find(price_id) or self.prices.get(self.create_price(price_id))

    def _position(self, created: int | None = None) -> int:
        return (self.now() if created is None else int(created)) << SERIAL_BITS | next(self._serials)

    def _apply(self, subscription: Subscription, terms: Terms) -> None:
        before = subscription.terms
        if terms.status not in ENDED:
            # A scheduled cancellation has `canceled_at` too: the time of the request, not the end of access.
            requested = (before.canceled_at or self.now()) if terms.cancel_at_period_end or terms.cancel_at else None
            terms = terms._replace(canceled_at=requested, ended_at=None)
        elif before.status not in ENDED:
            now = self.now()
            terms = terms._replace(canceled_at=now, ended_at=now, cancel_at_period_end=False)
        subscription.terms = terms

        if terms.status == "canceled" and before.status != "canceled":
            self._announce("customer.subscription.deleted", subscription)
            return
        self._announce("customer.subscription.updated", subscription, before)
        if terms.status == "paused" and before.status != "paused":
            self._announce("customer.subscription.paused", subscription)
        elif before.status == "paused" and terms.status != "paused":
            self._announce("customer.subscription.resumed", subscription)

    def _announce(self, event_type: str, subject: Snapshot, previous: Terms | None = None) -> None:
        if not self._quiet:
            self._record(event_type, subject, previous)

    def _record(self, event_type: str, subject: Snapshot, previous: Terms | None = None) -> Event:
        customer = None
        if isinstance(subject, Subscription):
            customer = subject.customer
        elif isinstance(subject, Customer):
            customer = subject.id
        event = Event(new_id("evt"), self._position(), event_type, customer, replace(subject), previous)
        self.event_store.add(event)
        self.events.append(event)
        if self.on_event:
            self.on_event(event)
        return event

    def _remember(self, customer: Customer) -> None:
        if self.keep_history:
            state = tuple(
                (each.id, each.terms.status, tuple((item.price.id, item.quantity) for item in each.terms.items))
                for each in self.subscriptions_of(customer)
            )
            self._history.setdefault(customer.id, []).append((time.time(), state))


def _require_items(terms: Terms) -> None:
    if not terms.items:
        raise ApiError(400, "A subscription must have at least one item.", param="items")
    if not all(item.price.interval for item in terms.items):
        raise ApiError(400, "A subscription takes only prices with `type=recurring`.", param="items")
