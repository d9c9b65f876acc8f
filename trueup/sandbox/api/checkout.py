"""Checkout Sessions. pages/checkout.py has what the buyer then sees."""

from trueup.sandbox import billing
from trueup.sandbox.api.call import Call, endpoint
from trueup.sandbox.api.subscriptions import BILLING_MODES, WITHOUT_A_CARD
from trueup.sandbox.errors import ApiError
from trueup.sandbox.params import CURSORS, PAGING
from trueup.sandbox.records import DAY, CheckoutSession, Item, Terms, new_id
from trueup.sandbox.render import Json

_MOST_LINES = 20
_MOST_UNITS = 999_999
_TRIAL_ENDING = "subscription_data[trial_settings][end_behavior][missing_payment_method]"


def _line(call: Call, number: int, entry: str) -> Item:
    params = call.params
    price = call.account.prices.get(params.required(f"{entry}[price]"), f"{entry}[price]")
    params.required(f"{entry}[quantity]")
    adjustable = None
    if params.boolean(f"{entry}[adjustable_quantity][enabled]"):
        least = params.integer(f"{entry}[adjustable_quantity][minimum]", 0, high=_MOST_UNITS)
        adjustable = least, params.integer(f"{entry}[adjustable_quantity][maximum]", 99, least, _MOST_UNITS)
    least, most = adjustable or (1, _MOST_UNITS)
    return Item(number, price, params.integer(f"{entry}[quantity]", 1, max(least, 1), most), adjustable)


@endpoint(
    "POST /v1/checkout/sessions",
    f"""mode customer customer_email client_reference_id success_url cancel_url expires_at metadata[*]
    line_items[][price] line_items[][quantity] line_items[][adjustable_quantity][enabled]
    line_items[][adjustable_quantity][minimum] line_items[][adjustable_quantity][maximum]
    allow_promotion_codes payment_method_collection payment_method_types[] allowed_payment_method_types[]
    subscription_data[trial_period_days] subscription_data[trial_end] subscription_data[description]
    subscription_data[metadata][*] subscription_data[billing_mode][type] {_TRIAL_ENDING}""",
)
def create_session(call: Call) -> Json:
    account, params, now = call.account, call.params, call.account.now()
    params.required("mode")
    params.choice("mode", ("subscription",))
    for name in params:
        if "payment_method_types[" in name:
            params.choice(name, ("card",))
    if params.get("customer") and params.get("customer_email"):
        raise ApiError(400, "You may only specify one of these parameters: customer, customer_email.", param="customer")
    owner = account.living_customer(params["customer"], "customer") if params.get("customer") else None
    if len(entries := params.elements("line_items")) > _MOST_LINES:
        raise ApiError(400, f"A subscription is sold with at most {_MOST_LINES} lines.", param="line_items")
    params.required("line_items[0][price]")
    terms = Terms(
        "active",
        tuple(_line(call, number, entry) for number, entry in enumerate(entries)),
        test_clock=bool(owner and owner.profile.test_clock),
        metadata=params.metadata(name="subscription_data[metadata]"),
        trial_end=params.time("subscription_data[trial_end]", now + 2 * DAY),
        billing_mode=params.one_of("subscription_data[billing_mode][type]", BILLING_MODES),
        description=params.text("subscription_data[description]"),
        without_a_card=params.one_of(_TRIAL_ENDING, WITHOUT_A_CARD),
    )
    billing.check_items(terms)
    session_id = new_id("cs_live" if account.livemode else "cs_test")
    record = CheckoutSession(
        session_id,
        account.position(),
        f"{call.origin}/checkout/{session_id}",
        terms,
        success_url=params.url("success_url") or params.required("success_url"),
        expires_at=params.integer("expires_at", now + DAY, now + 1800, now + DAY),
        cancel_url=params.url("cancel_url"),
        customer=owner.id if owner else None,
        customer_email=params.text("customer_email"),
        client_reference_id=params.text("client_reference_id"),
        metadata=params.metadata(),
        trial_days=params.integer("subscription_data[trial_period_days]", 0, 1, 730),
        card_collection=params.one_of("payment_method_collection", ("always", "if_required")),
        allow_promotion_codes=params.boolean("allow_promotion_codes") if "allow_promotion_codes" in params else None,
    )
    account.checkout_sessions.add(record)
    account.on_change(record)  # Stripe has no event for this.
    return call.shown(record)


@endpoint("GET /v1/checkout/sessions/{id}")
def get_session(call: Call) -> Json:
    return call.shown(call.account.checkout_sessions.get(call.id))


@endpoint("GET /v1/checkout/sessions", f"{PAGING} customer subscription status")
def list_sessions(call: Call) -> Json:
    call.params.choice("status", ("open", "complete", "expired"))
    return call.listed(
        "/v1/checkout/sessions",
        call.account.checkout_sessions,
        lambda each: call.matches(customer=each.customer, subscription=each.subscription, status=each.status),
    )


@endpoint("GET /v1/checkout/sessions/{id}/line_items", CURSORS)
def list_line_items(call: Call) -> Json:
    items = call.line_items(call.account.checkout_sessions.get(call.id))
    return call.parts(f"/v1/checkout/sessions/{call.id}/line_items", items)


@endpoint("POST /v1/checkout/sessions/{id}/expire")
def expire_session(call: Call) -> Json:
    record = call.account.checkout_sessions.get(call.id)
    if record.status != "open":
        raise ApiError(400, f"Only an open Checkout Session can be expired. This one is {record.status}.")
    call.account.edit("checkout.session.expired", record, status="expired")
    return get_session(call)
