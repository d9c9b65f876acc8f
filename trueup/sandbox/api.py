"""Stripe's `/v1` endpoints, as synchronous functions of an account."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from trueup.sandbox import render
from trueup.sandbox.account import Account
from trueup.sandbox.errors import ApiError, missing
from trueup.sandbox.faults import Faults
from trueup.sandbox.params import CURSORS, LATEST_TIME, PAGING, Params
from trueup.sandbox.periods import INTERVALS
from trueup.sandbox.records import DAY, ENDED, TEST_CLOCK, Event, Item, Profile, Subscription, Terms
from trueup.sandbox.render import Json

MAX_ITEMS = 20
MAX_EVENT_TYPES = 20
EVENT_RETENTION = 30 * DAY

_STATUS_FILTERS = ENDED | {"active", "incomplete", "past_due", "paused", "trialing", "unpaid", "all", "ended"}
_SUBSCRIPTION_FILTERS = PAGING | {"customer", "price", "status", "test_clock"}


@dataclass(slots=True)
class Call:
    account: Account
    faults: Faults
    params: Params
    id: str  # From the path; empty if it has none.

    def subscription(self, record: Subscription) -> Json:
        return render.subscription(record, self.account.livemode, self.account.now(), self.faults.items_page)


def get_account(call: Call) -> Json:
    return render.account(call.account.id, call.account.created)


def list_connected_accounts(call: Call) -> Json:
    return render.listing("/v1/accounts", [])


def create_customer(call: Call) -> Json:
    if clock := call.params.get("test_clock"):
        _frozen_time(call.account, clock, "test_clock")
    call.id = call.account.create_customer(profile=_edited_profile(call.params, Profile(test_clock=bool(clock))))
    return get_customer(call)


def update_customer(call: Call) -> Json:
    record = call.account.living_customer(call.id)
    record.profile = _edited_profile(call.params, record.profile)
    return get_customer(call)


def _edited_profile(params: Params, profile: Profile) -> Profile:
    return profile._replace(
        email=params.get("email", profile.email),
        name=params.get("name", profile.name),
        metadata=params.metadata(profile.metadata),
        payment_method=params.get("invoice_settings[default_payment_method]", profile.payment_method),
    )


def attach_payment_method(call: Call) -> Json:
    owner = call.account.living_customer(call.params.required("customer"), "customer")
    return {"id": call.id, "object": "payment_method", "customer": owner.id, "type": "card"}


def _frozen_time(account: Account, clock: str, param: str = "id") -> int:
    if clock != TEST_CLOCK or account.frozen_time is None:
        raise missing("test clock", clock, param)
    return account.frozen_time


def create_test_clock(call: Call) -> Json:
    call.params.required("frozen_time")
    call.account.frozen_time = call.params.integer("frozen_time", 0, high=LATEST_TIME)
    return render.test_clock(call.account.frozen_time)


def get_test_clock(call: Call) -> Json:
    return render.test_clock(_frozen_time(call.account, call.id))


def advance_test_clock(call: Call) -> Json:
    call.params.required("frozen_time")
    earliest = _frozen_time(call.account, call.id) + 1
    call.account.advance_test_clock(call.params.integer("frozen_time", 0, earliest, LATEST_TIME))
    return get_test_clock(call)


def delete_test_clock(call: Call) -> Json:
    answer, account = get_test_clock(call), call.account
    for customer in account.customers.ordered():
        if customer.profile.test_clock and not customer.deleted:
            account.delete_customer(customer.id)
    account.frozen_time = None
    return {"id": answer["id"], "object": answer["object"], "deleted": True}


def get_customer(call: Call) -> Json:
    record = call.account.customers.get(call.id)
    return render.deleted_customer(record) if record.deleted else render.customer(record, call.account.livemode)


def delete_customer(call: Call) -> Json:
    call.account.delete_customer(call.id)
    return get_customer(call)


def create_product(call: Call) -> Json:
    call.id = call.account.create_product(call.params.get("id"), call.params.required("name"))
    return get_product(call)


def get_product(call: Call) -> Json:
    return render.product(call.account.products.get(call.id), call.account.livemode)


def list_products(call: Call) -> Json:
    account, params = call.account, call.params
    params.allow(PAGING | {"active"})
    active = params.boolean("active", True)
    found, has_more = params.window(account.products).page(account.products.ordered(), lambda _: active)
    return render.listing("/v1/products", [render.product(each, account.livemode) for each in found], has_more)


def list_product_features(call: Call) -> Json:
    return render.listing(f"/v1/products/{call.account.products.get(call.id).id}/features", [])


def create_price(call: Call) -> Json:
    account, params = call.account, call.params
    currency = params.required("currency")
    interval = params.choice("recurring[interval]", INTERVALS)
    unit_amount = params.integer("unit_amount", 0)
    if name := params.get("product_data[name]"):
        product = account.create_product(name=name)
    else:
        product = account.products.get(params.required("product"), "product").id
    call.id = account.create_price(
        None,
        product,
        interval=interval,
        unit_amount=unit_amount,
        currency=currency,
        lookup_key=params.get("lookup_key"),
    )
    return get_price(call)


def get_price(call: Call) -> Json:
    return render.price(call.account.prices.get(call.id), call.account.livemode)


def list_prices(call: Call) -> Json:
    account, params = call.account, call.params
    params.allow(PAGING | {"active", "product", "lookup_keys[]"})
    active, product, keys = params.boolean("active", True), params.get("product"), params.array("lookup_keys")
    found, has_more = params.window(account.prices).page(
        account.prices.ordered(),
        lambda price: active and product in (None, price.product) and (not keys or price.lookup_key in keys),
    )
    return render.listing("/v1/prices", [render.price(each, account.livemode) for each in found], has_more)


def _edited_items(call: Call, subscription: Subscription | None) -> tuple[Item, ...]:
    """Applies `items[...]`: an entry with an id changes or deletes that item, and one without adds an item."""
    params, prices = call.params, call.account.prices
    items = {subscription.item_id(item): item for item in subscription.terms.items} if subscription else {}
    number = max((item.number for item in items.values()), default=-1)
    for entry in params.elements("items"):
        item_id, price_param = params.get(f"{entry}[id]"), f"{entry}[price]"
        if item_id is None:
            number += 1
            price = prices.get(params.required(price_param), price_param)
            items[entry] = Item(number, price, params.integer(f"{entry}[quantity]", 1))
        elif item_id not in items:
            raise missing("subscription item", item_id, f"{entry}[id]")
        elif params.boolean(f"{entry}[deleted]"):
            del items[item_id]
        else:
            item = items[item_id]
            price = prices.get(params.get(price_param, item.price.id), price_param)
            # Stripe resets the quantity with a new price, unless the request gives one.
            quantity = params.integer(f"{entry}[quantity]", item.quantity if price is item.price else 1)
            items[item_id] = Item(item.number, price, quantity)
    return tuple(items.values())


def create_subscription(call: Call) -> Json:
    params = call.params
    customer = params.required("customer")
    items = _edited_items(call, None)
    if len(items) > MAX_ITEMS:
        raise ApiError(400, f"A subscription can be created with at most {MAX_ITEMS} items.", param="items")
    now, days = call.account.now(), params.integer("trial_period_days", 0, high=730)
    trial_end = (
        now + days * DAY if days else None if params.get("trial_end") == "now" else params.time("trial_end", now)
    )
    if trial_end:
        status = "trialing"
    elif params.get("payment_behavior") == "default_incomplete":
        status = "incomplete"
    else:
        status = "active"
    terms = Terms(
        status,
        items,
        cancel_at_period_end=params.boolean("cancel_at_period_end"),
        test_clock=call.account.living_customer(customer, "customer").profile.test_clock,
        metadata=params.metadata(),
        anchor=params.time("billing_cycle_anchor", now),
        trial_end=trial_end,
        cancel_at=params.time("cancel_at", now),
    )
    return call.subscription(call.account.subscribe(customer, terms))


def get_subscription(call: Call) -> Json:
    return call.subscription(call.account.subscriptions.get(call.id))


def update_subscription(call: Call) -> Json:
    params, record = call.params, call.account.living_subscription(call.id)
    terms, now = record.terms, call.account.now()
    if params.get("trial_end") == "now":
        if terms.status == "trialing":
            terms = terms._replace(status="active", trial_end=now, anchor=None)
    elif trial_end := params.time("trial_end", now):
        terms = terms._replace(status="trialing", trial_end=trial_end, anchor=None)
    if params.choice("billing_cycle_anchor", ("now", "unchanged")) == "now":
        terms = terms._replace(anchor=now, renewed_at=0)
    pause = params.choice("pause_collection[behavior]", ("keep_as_draft", "mark_uncollectible", "void"))
    terms = terms._replace(
        cancel_at=params.time("cancel_at", now) if "cancel_at" in params else terms.cancel_at,
        items=_edited_items(call, record),
        pause_collection=None if params.get("pause_collection") == "" else pause or terms.pause_collection,
        cancel_at_period_end=params.boolean("cancel_at_period_end", terms.cancel_at_period_end),
        metadata=params.metadata(terms.metadata),
    )
    call.account.amend(record, terms)
    return call.subscription(record)


def cancel_subscription(call: Call) -> Json:
    record = call.account.living_subscription(call.id)
    call.account.cancel_subscription(record.id)
    return call.subscription(record)


def _subscriptions_of(call: Call, customer_id: str) -> Sequence[Subscription]:
    customer = call.account.customers.find(customer_id)
    if customer and not (customer.deleted and call.faults.deleted_customer_is_unknown):
        return call.account.subscriptions_of(customer)
    if call.faults.unknown_customer_lists_empty:
        return ()
    raise missing("customer", customer_id, "customer")


def _has_status(status: str, wanted: str | None) -> bool:
    if wanted is None:
        return status != "canceled"
    return wanted in ("all", status) or (wanted == "ended" and status in ENDED)


def list_subscriptions(call: Call) -> Json:
    account, params = call.account, call.params
    params.allow(_SUBSCRIPTION_FILTERS)
    customer, price, clock = params.get("customer"), params.get("price"), params.get("test_clock")
    status = params.choice("status", _STATUS_FILTERS)
    if clock not in (None, TEST_CLOCK):
        raise missing("test clock", clock or "", "test_clock")

    def wanted(record: Subscription) -> bool:
        terms = record.terms
        # Stripe shows subscriptions on a test clock only to a request that names their customer or their clock.
        visible = terms.test_clock if clock else customer is not None or not terms.test_clock
        return (
            visible
            and _has_status(terms.status, status)
            and (price is None or any(item.price.id == price for item in terms.items))
        )

    source = account.subscriptions.ordered() if customer is None else _subscriptions_of(call, customer)
    found, has_more = params.window(account.subscriptions).page(source, wanted)
    return render.listing("/v1/subscriptions", [call.subscription(each) for each in found], has_more)


def list_subscription_items(call: Call) -> Json:
    """Unlike other lists, this one is oldest first, and continues the list inside the subscription."""
    account, params = call.account, call.params
    params.allow(CURSORS | {"subscription"})
    owner = account.subscriptions.get(params.required("subscription"), "subscription")
    items, limit = owner.terms.items, params.limit()
    ids = [owner.item_id(item) for item in items]
    after, before = params.cursors()
    if (cursor := after or before) and cursor not in ids:
        raise missing("subscription item", cursor, "starting_after" if after else "ending_before")
    if before:
        rest = items[: ids.index(before)]
        found = rest[-limit:]
    else:
        rest = items[ids.index(after) + 1 :] if after else items
        found = rest[:limit]
    data = [render.item(owner, item, account.livemode, account.now()) for item in found]
    return render.listing("/v1/subscription_items", data, len(rest) > limit)


def get_event(call: Call) -> Json:
    return render.event(call.account.event_store.get(call.id), call.account.livemode, call.faults.items_page)


def list_events(call: Call) -> Json:
    account, params = call.account, call.params
    params.allow(PAGING | {"type", "types[]"})
    pattern, types = params.get("type"), params.array("types")
    if pattern and types:
        raise ApiError(400, "You may only specify one of these parameters: type, types.", param="type")
    if len(types) > MAX_EVENT_TYPES:
        raise ApiError(400, f"You may specify at most {MAX_EVENT_TYPES} types.", param="types")

    def wanted(event: Event) -> bool:
        return fnmatchcase(event.type, pattern) if pattern else not types or event.type in types

    window = params.window(account.event_store)
    window.since = max(window.since, account.now() - EVENT_RETENTION)
    if delay := call.faults.event_list_delay:
        window.until = min(window.until, math.floor(account.clock() - delay))
    found, has_more = window.page(account.event_store.ordered(), wanted)
    data = [render.event(each, account.livemode, call.faults.items_page) for each in found]
    return render.listing("/v1/events", data, has_more)


ENDPOINTS: dict[str, Callable[[Call], Json]] = {
    "GET /v1/account": get_account,
    "GET /v1/accounts": list_connected_accounts,
    "POST /v1/customers": create_customer,
    "GET /v1/customers/{id}": get_customer,
    "POST /v1/customers/{id}": update_customer,
    "DELETE /v1/customers/{id}": delete_customer,
    "POST /v1/payment_methods/{id}/attach": attach_payment_method,
    "POST /v1/test_helpers/test_clocks": create_test_clock,
    "GET /v1/test_helpers/test_clocks/{id}": get_test_clock,
    "POST /v1/test_helpers/test_clocks/{id}/advance": advance_test_clock,
    "DELETE /v1/test_helpers/test_clocks/{id}": delete_test_clock,
    "POST /v1/products": create_product,
    "GET /v1/products": list_products,
    "GET /v1/products/{id}": get_product,
    "GET /v1/products/{id}/features": list_product_features,
    "POST /v1/prices": create_price,
    "GET /v1/prices": list_prices,
    "GET /v1/prices/{id}": get_price,
    "POST /v1/subscriptions": create_subscription,
    "GET /v1/subscriptions": list_subscriptions,
    "GET /v1/subscriptions/{id}": get_subscription,
    "POST /v1/subscriptions/{id}": update_subscription,
    "DELETE /v1/subscriptions/{id}": cancel_subscription,
    "GET /v1/subscription_items": list_subscription_items,
    "GET /v1/events": list_events,
    "GET /v1/events/{id}": get_event,
}

RESTRICTED_ENDPOINTS = frozenset(
    name for name in ENDPOINTS if name.startswith("GET ") and not name.startswith("GET /v1/account")
)
