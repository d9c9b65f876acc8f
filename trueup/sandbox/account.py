"""One Stripe account's state. Every change is synchronous, so no read sees half of one.

The changes here are forced: they make no invoice, and need not be ones that Stripe would allow. `billing` has those.
"""

import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trueup.sandbox import billing, delays, orders, periods, usage
from trueup.sandbox.books import Books
from trueup.sandbox.errors import ApiError
from trueup.sandbox.meters import Meters
from trueup.sandbox.records import (
    DAY,
    ENDED,
    Customer,
    Event,
    Item,
    Metadata,
    Price,
    Prices,
    Product,
    Profile,
    Record,
    Subscription,
    Terms,
    new_id,
)
from trueup.sandbox.sales import Sales
from trueup.sandbox.store import by_position

DEFAULT_PRICES = ("price_team_monthly",)
NO_PROFILE = Profile()

# ((subscription id, status, ((price id, quantity), ...)), ...), oldest subscription first.
CustomerState = tuple[tuple[str, str, tuple[tuple[str, int], ...]], ...]


class Account(Books):
    def __init__(self, livemode: bool = False, shares_with: "Account | None" = None) -> None:
        super().__init__(livemode, shares_with)
        self.keep_history = True
        self.sales = Sales(self)
        self.meters = Meters(self)
        self._history: dict[str, list[tuple[float, CustomerState]]] = {}
        self._shared_terms: dict[Terms, Terms] = {}
        self._periods: dict[Subscription, tuple[Terms, int, int, int]] = {}

    def restore(self, records: Iterable[Record]) -> None:
        super().restore(records)
        self.sales.awaiting_invoice = list(filter(orders.lacks_invoice, self.checkout_sessions.ordered()))

    def history(self, customer: str) -> list[tuple[float, CustomerState]]:
        """The customer's whole state after each change, quiet or not, with the real time of the change."""
        return list(self._history.get(customer, ()))

    def create_product(self, id: str | None = None, name: str | None = None, **more: Any) -> str:  # noqa: A002
        product_id = id or new_id("prod")
        product = Product(product_id, self.position(), name or product_id.removeprefix("prod_").title(), **more)
        self.products.add(product)
        self.announce("product.created", product)
        return product.id

    def create_price(
        self,
        id: str | None = None,  # noqa: A002
        product: str | None = None,
        *,
        interval: str | None = "month",
        unit_amount: int | None = None,
        currency: str = "usd",
        lookup_key: str | None = None,
        meter: str | None = None,
        **more: Any,
    ) -> str:
        """A lookup key that another price has is moved to this one. `meter` is an event name, or a meter's id."""
        if meter:
            if not interval:
                raise ApiError(400, "A metered price must have an interval.", param="recurring")
            more["meter"] = self.meters.find_or_create(meter)
        if unit_amount is None:
            unit_amount = 1 if meter else 2000
        price_id = id or new_id("price")
        product = product or f"prod_{price_id.removeprefix('price_')}"
        if self.products.find(product) is None:
            self.create_product(product)
        price = Price(price_id, self.position(), product, interval, unit_amount, currency, lookup_key, **more)
        self.prices.add(price)
        self._take_key(price)
        self.announce("price.created", price)
        return price.id

    def update_price(self, price: str, **changes: Any) -> None:
        record = self.prices.get(price)
        if self.edit("price.updated", record, **changes):
            self._take_key(record)

    def price_with(self, lookup_key: str) -> Price | None:
        return next((price for price in self.prices.ordered() if price.lookup_key == lookup_key), None)

    def _take_key(self, taker: Price) -> None:
        for price in self.prices.ordered() if taker.lookup_key else ():
            if price.lookup_key == taker.lookup_key and price is not taker:
                self.edit("price.updated", price, lookup_key=None)

    def create_customer(
        self,
        id: str | None = None,  # noqa: A002
        *,
        created: int | None = None,
        profile: Profile = NO_PROFILE,
    ) -> str:
        customer = Customer(id or new_id("cus"), self.position(created), profile)
        self.customers.add(customer)
        self._remember(customer)
        self.announce("customer.created", customer)
        return customer.id

    def delete_customer(self, customer: str) -> None:
        record = self.living_customer(customer)
        for subscription in self.subscriptions_of(record):
            if subscription.terms.status not in ENDED:
                self._apply(subscription, subscription.terms._replace(status="canceled"))
        record.deleted = True
        self._remember(record)
        self.announce("customer.deleted", record)

    def subscriptions_of(self, customer: Customer) -> list[Subscription]:
        """A shared customer's record has those of every account."""
        return [each for each in customer.subscriptions if self.subscriptions.find(each.id) is each]

    def period_start(self, subscription: Subscription, now: int) -> int:
        """The latest among its items. It is remembered, because a filtered list asks this of every subscription."""
        terms, start, asked_at, end = self._periods.get(subscription, (None, 0, 0, 0))
        if terms is not subscription.terms or not asked_at <= now < end:
            terms = subscription.terms
            spans = [periods.period(subscription, item, now) for item in terms.items]
            start = max(start for start, _ in spans)
            self._periods[subscription] = terms, start, now, min(end for _, end in spans)
        return start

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
        terms = Terms(status, self.items(prices, quantity), test_clock=test_clock, anchor=anchor, trial_end=trial_end)
        return self.subscribe(customer, terms, id, created).id

    def subscribe(
        self, customer: str, terms: Terms, subscription_id: str | None = None, created: int | None = None
    ) -> Subscription:
        owner = self.living_customer(customer, "customer")
        _require_items(terms)
        terms = self._shared_terms.setdefault(terms, terms)
        subscription = Subscription(subscription_id or new_id("sub"), self.position(created), owner.id, terms)
        self.subscriptions.add(subscription)
        others = owner.subscriptions
        at = bisect_right(others, subscription.position, key=by_position)
        owner.subscriptions = (*others[:at], subscription, *others[at:])
        self._remember(owner)
        self.announce("customer.subscription.created", subscription)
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
        """Forces any change, even one that Stripe would refuse. `quantity` is for licensed items; 0 removes a time."""
        record = self.subscriptions.get(subscription)
        terms = record.terms
        if prices is not None:
            units = next((item.quantity for item in terms.items if not item.price.meter), 1)
            terms = terms._replace(items=self.items(prices, units))
        if quantity is not None:
            items = (item if item.price.meter else item._replace(quantity=quantity) for item in terms.items)
            terms = terms._replace(items=tuple(items))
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
        """Does at once what Stripe would at the end of the period or trial, and of the grace period after it."""
        record = self.living_subscription(subscription)
        billing.renew(self, record, self.now(), fail=fail)
        for invoice in billing.in_grace(self, record):
            billing.end_grace(self, invoice, fail=fail)

    def set_test_clock(self, to: int | None) -> None:
        self.identity.frozen_time = to
        self.on_change(self.identity)
        for record in [each for each in self.subscriptions.ordered() if each.terms.test_clock]:
            billing.catch_up(self, record, to or 0)

    def pass_time(self) -> None:
        """Clears, renews, ends and expires whatever was sold through the API or Checkout and is due by the clock."""
        delays.catch_up(self)
        for subscription in {invoice.subscription for invoice in self.invoices.ordered() if invoice.subscription}:
            if not (record := self.subscriptions.get(subscription)).terms.test_clock:
                billing.catch_up(self, record, self.now())
        for session in self.checkout_sessions.ordered():
            if session.status == "open" and session.expires_at <= self.now():
                self.edit("checkout.session.expired", session, status="expired")

    def living_subscription(self, subscription: str) -> Subscription:
        record = self.subscriptions.get(subscription)
        if record.terms.status in ENDED:
            raise ApiError(400, f"The subscription '{record.id}' has ended and cannot be changed.")
        return record

    def cancel_subscription(self, subscription: str) -> None:
        self.update_subscription(subscription, status="canceled")

    def amend(self, subscription: Subscription, terms: Terms) -> None:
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
            terms = Terms(status, self.items(prices))
            _require_items(terms)
            for number in range(customers):
                created = start + spread * number // customers
                customer = self.create_customer(f"cus_{prefix}_{number}", created=created)
                self.subscribe(customer, terms, f"sub_{prefix}_{number}", created)

    def items(self, prices: Prices, quantity: int = 1, **if_new: Any) -> tuple[Item, ...]:
        """A price that the account lacks is created, with the details in `if_new`."""
        counted = prices.items() if isinstance(prices, Mapping) else ((price, quantity) for price in prices)
        found = (
            (self.prices.find(price) or self.prices.get(self.create_price(price, **if_new)), units)
            for price, units in counted
        )
        return tuple(Item(number, price, 0 if price.meter else units) for number, (price, units) in enumerate(found))

    def _apply(self, subscription: Subscription, terms: Terms) -> None:
        before = subscription.terms
        if terms.status not in ENDED:
            # A scheduled cancellation has `canceled_at` too: the time of the request, not the end of access.
            requested = (before.canceled_at or self.now()) if terms.cancel_at_period_end or terms.cancel_at else None
            terms = terms._replace(canceled_at=requested, ended_at=None)
        elif before.status not in ENDED and not terms.ended_at:
            now = self.now()
            terms = terms._replace(canceled_at=now, ended_at=now, cancel_at_period_end=False)
        if before.paused_at and terms.status != "paused":
            terms = terms._replace(paused_at=None, pause_reason=None)
        if terms.is_metered or terms.unbilled_from:
            terms = usage.follow_change(before, terms, billing.moment(self, terms))
        subscription.terms = terms

        if terms.status == "canceled" and before.status != "canceled":
            self.announce("customer.subscription.deleted", subscription)
            return
        self.announce("customer.subscription.updated", subscription, before)
        if terms.status == "paused" and before.status != "paused":
            self.announce("customer.subscription.paused", subscription)
        elif before.status == "paused" and terms.status != "paused":
            self.announce("customer.subscription.resumed", subscription)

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
