"""Subscriptions and their items."""

from collections.abc import Sequence
from dataclasses import replace

from trueup.sandbox import billing, periods, render
from trueup.sandbox.api.call import Call, endpoint
from trueup.sandbox.billing import PAYMENTS, PRORATIONS
from trueup.sandbox.errors import ApiError, missing
from trueup.sandbox.params import BOUNDS, CURSORS, PAGING, Params
from trueup.sandbox.records import DAY, ENDED, TEST_CLOCK, Item, Price, Subscription, Terms
from trueup.sandbox.render import Json

BILLING_MODES = ("flexible", "classic")
WITHOUT_A_CARD = ("create_invoice", "cancel", "pause")
FEEDBACK = (
    *("too_expensive", "missing_features", "switched_service", "unused"),
    *("customer_service", "too_complex", "low_quality", "other"),
)

_STATUS_FILTERS = ENDED | {"active", "incomplete", "past_due", "paused", "trialing", "unpaid", "all", "ended"}
_ITEMS_IN_A_REQUEST = 20
_ANCHOR = "billing_cycle_anchor[type]"
_TRIAL_ENDING = "trial_settings[end_behavior][missing_payment_method]"
_WHY = "cancellation_details[comment] cancellation_details[feedback]"
_SETTINGS = f"""items[][price] items[][quantity] cancel_at cancel_at_period_end default_payment_method description
    metadata[*] payment_behavior proration_behavior trial_end {_TRIAL_ENDING}"""


def _quantity(params: Params, name: str, price: Price, default: int) -> int:
    if price.meter and name in params:
        raise ApiError(400, "You cannot set the quantity for metered plans.", param=name)
    return 0 if price.meter else params.integer(name, default)


def _edited_items(call: Call, subscription: Subscription | None) -> tuple[Item, ...]:
    """Applies `items[...]`: an entry with an id changes or deletes that item, and one without adds an item."""
    params, prices = call.params, call.account.prices
    items = {subscription.item_id(item): item for item in subscription.terms.items} if subscription else {}
    number = max((item.number for item in items.values()), default=-1)
    if len(entries := params.elements("items")) > _ITEMS_IN_A_REQUEST:
        raise ApiError(400, f"A request takes at most {_ITEMS_IN_A_REQUEST} items. Add more later.", param="items")
    for entry in entries:
        item_id, price_param = params.get(f"{entry}[id]"), f"{entry}[price]"
        if item_id is None:
            number += 1
            price = prices.get(params.required(price_param), price_param)
            items[entry] = Item(number, price, _quantity(params, f"{entry}[quantity]", price, 1))
        elif item_id not in items:
            raise missing("subscription item", item_id, f"{entry}[id]")
        elif params.boolean(f"{entry}[deleted]"):
            del items[item_id]
        else:
            item = items[item_id]
            price = prices.get(params.get(price_param, item.price.id), price_param)
            # Stripe resets the quantity with a new price, unless the request gives one.
            quantity = _quantity(params, f"{entry}[quantity]", price, item.quantity if price is item.price else 1)
            items[item_id] = Item(item.number, price, quantity)
    return tuple(items.values())


def _with_settings(params: Params, terms: Terms) -> Terms:
    return terms._replace(
        payment_method=params.text("default_payment_method", terms.payment_method),
        description=params.text("description", terms.description),
        metadata=params.metadata(terms.metadata),
        without_a_card=params.one_of(_TRIAL_ENDING, WITHOUT_A_CARD, terms.without_a_card),
    )


def _with_ending(params: Params, record: Subscription, now: int) -> Terms:
    """Each of the two ways to schedule an end replaces the other."""
    terms = record.terms
    if params.get("cancel_at") and "cancel_at_period_end" in params:
        message = "You may only specify one of these parameters: cancel_at, cancel_at_period_end."
        raise ApiError(400, message, param="cancel_at")
    if params.boolean("cancel_at_period_end"):
        return terms._replace(cancel_at_period_end=True, cancel_at=None)
    if "cancel_at" not in params:
        return terms._replace(cancel_at_period_end=params.boolean("cancel_at_period_end", terms.cancel_at_period_end))
    endless = replace(record, terms=terms._replace(cancel_at=None, cancel_at_period_end=False))
    ends = [periods.period(endless, item, now)[1] for item in terms.items]
    by_word = {"min_period_end": min(ends, default=0), "max_period_end": max(ends, default=0)}
    return endless.terms._replace(cancel_at=by_word.get(params["cancel_at"]) or params.time("cancel_at", now))


def _with_reasons(params: Params, terms: Terms) -> Terms:
    feedback = params.choice("cancellation_details[feedback]", ("", *FEEDBACK))
    return terms._replace(
        comment=params.text("cancellation_details[comment]", terms.comment),
        feedback=terms.feedback if feedback is None else feedback or None,
    )


@endpoint(
    "POST /v1/subscriptions",
    f"{_SETTINGS} customer billing_cycle_anchor billing_mode[type] trial_period_days trial_from_plan",
)
def create_subscription(call: Call) -> Json:
    account, params = call.account, call.params
    owner = account.living_customer(params.required("customer"), "customer")
    terms = Terms("active", _edited_items(call, None), test_clock=owner.profile.test_clock)
    now, days = billing.moment(account, terms), 0
    if params.boolean("trial_from_plan"):
        days = max((item.price.trial_period_days or 0 for item in terms.items), default=0)
    if days := params.integer("trial_period_days", days, high=730):
        terms = terms._replace(status="trialing", trial_end=now + days * DAY)
    elif params.get("trial_end") != "now" and (trial_end := params.time("trial_end", now)):
        terms = terms._replace(status="trialing", trial_end=trial_end)
    terms = _with_settings(params, terms)._replace(
        anchor=params.time("billing_cycle_anchor", now), billing_mode=params.one_of("billing_mode[type]", BILLING_MODES)
    )
    record = billing.start(
        account,
        owner.id,
        _with_ending(params, Subscription("", account.position(now), owner.id, terms), now),
        payment=params.one_of("payment_behavior", PAYMENTS),
        proration=params.one_of("proration_behavior", PRORATIONS),
    )
    return call.shown(record)


@endpoint("GET /v1/subscriptions/{id}")
def get_subscription(call: Call) -> Json:
    return call.shown(call.account.subscriptions.get(call.id))


@endpoint(
    "POST /v1/subscriptions/{id}",
    f"""{_SETTINGS} {_WHY} items[][id] items[][deleted] {_ANCHOR} billing_cycle_anchor
    pause_collection pause_collection[behavior] pause_collection[resumes_at]""",
)
def update_subscription(call: Call) -> Json:
    params, record = call.params, call.account.living_subscription(call.id)
    terms, now = record.terms, billing.moment(call.account, record.terms)
    if params.get("trial_end") == "now":
        if terms.status == "trialing":
            terms = terms._replace(status="active", trial_end=now, anchor=None)
    elif trial_end := params.time("trial_end", now):
        began = terms.trial_start if terms.status == "trialing" else now
        terms = terms._replace(status="trialing", trial_start=began, trial_end=trial_end, anchor=None)
    if params.choice("pause_collection", ("",)) == "":
        terms = terms._replace(pause_collection=None, collection_resumes_at=None)
    elif params.array("pause_collection"):
        params.required("pause_collection[behavior]")
        terms = terms._replace(
            pause_collection=params.choice(
                "pause_collection[behavior]", ("keep_as_draft", "mark_uncollectible", "void")
            ),
            collection_resumes_at=params.time("pause_collection[resumes_at]", now),
        )
    terms = _with_reasons(params, _with_settings(params, terms))._replace(items=_edited_items(call, record))
    _change(call, record, _with_ending(params, replace(record, terms=terms), now))
    return call.shown(record)


def _resets_anchor(params: Params, default: str) -> bool:
    """Clients for earlier versions of the API send the word by itself."""
    name = _ANCHOR if _ANCHOR in params else "billing_cycle_anchor"
    return params.one_of(name, ("now", "unchanged"), default) == "now"


def _change(call: Call, record: Subscription, terms: Terms) -> None:
    params = call.params
    billing.change(
        call.account,
        record,
        terms,
        payment=params.one_of("payment_behavior", PAYMENTS),
        proration=params.one_of("proration_behavior", PRORATIONS),
        resets_anchor=_resets_anchor(params, "unchanged"),
    )


@endpoint("POST /v1/subscriptions/{id}/pause", "type invoicing_behavior bill_for[unused_time_from][type]")
def pause_subscription(call: Call) -> Json:
    params, record = call.params, call.account.living_subscription(call.id)
    params.choice("type", ("subscription",))
    billing.pause(
        call.account,
        record,
        invoice_now=params.choice("invoicing_behavior", ("pending_invoice_item", "invoice")) == "invoice",
        credits_unused=params.one_of("bill_for[unused_time_from][type]", ("now", "none")) == "now",
    )
    return call.shown(record)


@endpoint("POST /v1/subscriptions/{id}/resume", f"{_ANCHOR} billing_cycle_anchor proration_behavior")
def resume_subscription(call: Call) -> Json:
    params, record = call.params, call.account.living_subscription(call.id)
    proration = params.one_of("proration_behavior", PRORATIONS)
    billing.resume(call.account, record, resets_anchor=_resets_anchor(params, "now"), proration=proration)
    return call.shown(record)


@endpoint("DELETE /v1/subscriptions/{id}", f"{_WHY} prorate invoice_now")
def cancel_subscription(call: Call) -> Json:
    params, record = call.params, call.account.living_subscription(call.id)
    terms = _with_reasons(params, record.terms)
    billing.cancel(
        call.account, record, terms, prorate=params.boolean("prorate"), invoice_now=params.boolean("invoice_now")
    )
    return call.shown(record)


def _subscriptions_of(call: Call, customer_id: str) -> Sequence[Subscription]:
    customer = call.listed_customer(customer_id)
    return call.account.subscriptions_of(customer) if customer else ()


def _has_status(status: str, wanted: str | None) -> bool:
    if wanted is None:
        return status != "canceled"
    return wanted in ("all", status) or (wanted == "ended" and status in ENDED)


@endpoint("GET /v1/subscriptions", f"{PAGING} {BOUNDS.format('current_period_start')} customer price status test_clock")
def list_subscriptions(call: Call) -> Json:
    account, params = call.account, call.params
    customer, price, clock = params.get("customer"), params.get("price"), params.get("test_clock")
    status = params.choice("status", _STATUS_FILTERS)
    if clock not in (None, TEST_CLOCK):
        raise missing("test clock", clock or "", "test_clock")
    by_period = any(name.startswith("current_period_start") for name in params)
    (since, until), now = params.bounds("current_period_start"), account.now()

    def wanted(record: Subscription) -> bool:
        terms = record.terms
        if by_period and not since <= account.period_start(record, now) <= until:
            return False
        # Stripe shows subscriptions on a test clock only to a request that names their customer or their clock.
        visible = terms.test_clock if clock else customer is not None or not terms.test_clock
        return (
            visible
            and _has_status(terms.status, status)
            and (price is None or any(item.price.id == price for item in terms.items))
        )

    among = None if customer is None else _subscriptions_of(call, customer)
    return call.listed("/v1/subscriptions", account.subscriptions, wanted, among)


@endpoint("GET /v1/subscription_items", f"{CURSORS} subscription")
def list_subscription_items(call: Call) -> Json:
    account = call.account
    owner = account.subscriptions.get(call.params.required("subscription"), "subscription")
    items = [render.item(owner, item, account.livemode, account.now()) for item in owner.terms.items]
    return call.parts("/v1/subscription_items", items)


def _owner_of_item(call: Call) -> Subscription:
    record = call.account.subscriptions.find(f"sub_{call.id.removeprefix('si_').rpartition('_')[0]}")
    if record is None or call.id not in map(record.item_id, record.terms.items):
        raise missing("subscription item", call.id)
    return record


def _change_item(call: Call, record: Subscription, **entry: str) -> None:
    """As an update of the subscription with one entry in `items`."""
    entry |= {name: call.params[name] for name in ("price", "quantity") if name in call.params}
    params = Params({f"items[0][{name}]": value for name, value in entry.items()})
    items = _edited_items(replace(call, params=params), record)
    _change(call, call.account.living_subscription(record.id), record.terms._replace(items=items))


@endpoint("POST /v1/subscription_items", "subscription price quantity payment_behavior proration_behavior")
def create_subscription_item(call: Call) -> Json:
    account = call.account
    record = account.subscriptions.get(call.params.required("subscription"), "subscription")
    _change_item(call, record, price=call.params.required("price"))
    return render.item(record, record.terms.items[-1], account.livemode, account.now())


@endpoint("POST /v1/subscription_items/{id}", "price quantity payment_behavior proration_behavior")
def update_subscription_item(call: Call) -> Json:
    _change_item(call, record := _owner_of_item(call), id=call.id)
    (item,) = (each for each in record.terms.items if record.item_id(each) == call.id)
    return render.item(record, item, call.account.livemode, call.account.now())


@endpoint("DELETE /v1/subscription_items/{id}", "payment_behavior proration_behavior")
def delete_subscription_item(call: Call) -> Json:
    _change_item(call, _owner_of_item(call), id=call.id, deleted="true")
    return {"id": call.id, "object": "subscription_item", "deleted": True}
