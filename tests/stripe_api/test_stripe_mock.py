"""Stripe's own mock knows the API's paths and parameters, and none of our assumptions."""

import inspect
import re
from dataclasses import replace

import pytest

from billing import customers
from billing.expected import Expected
from billing.reader import ReadError, StripeReader
from runtime.settings import Settings
from streams.events import NEEDED_TYPES
from tests.overage.support import METER, Seller
from tests.purchases.support import CATALOGUE, PACK, TEAM, Shop
from trueup.sandbox import Sandbox


async def pay():
    pass


async def test_it_accepts_every_request_of_the_reader(stripe_mock):
    """The mock keeps no state, so the sandbox leads the reader down each path, and its requests are repeated."""
    async with (
        Sandbox() as stripe,
        StripeReader(Settings(STRIPE_API_KEY=stripe.api_key, STRIPE_API_BASE=stripe.url)) as reader,
    ):
        account = stripe.account
        plain, crowded, empty = (account.create_customer() for _ in range(3))
        subscription = account.create_subscription(plain, [f"price_{number}" for number in range(101)])
        for status in ["active"] * 101 + ["incomplete_expired"] * 301:
            account.create_subscription(crowded, status=status)
        calls = [
            *(("read_customer", customer, Expected(), pay) for customer in (plain, crowded, empty)),
            ("scan_page", None, None, None, None, pay),
            ("scan_page", 1, 2**31, 1, subscription, pay),
            ("event_page", NEEDED_TYPES, 1, account.events[-1].id),
            ("owner_of", subscription),
            *(("probe", endpoint) for endpoint in ("subscriptions", "events")),
            ("exists", "customers", "cus_none"),
            ("exists", "products", "prod_team"),
            ("has_subscription", plain),
            ("price", "price_team_monthly"),
            ("price_with", "team_monthly"),
            ("clock_skew",),
        ]
        for name, *arguments in calls:
            await getattr(reader, name)(*arguments)

    reads = {name for name, _ in inspect.getmembers(StripeReader, inspect.iscoroutinefunction) if name[0] != "_"}
    assert {name for name, *_ in calls} == reads - {"get", "list_page", "list_all"}
    shapes = {(each.path, each.query.get("status"), "starting_after" in each.query) for each in stripe.requests}
    assert shapes >= {("/v1/subscription_items", None, True), ("/v1/subscriptions", "active", True)}
    assert await stripe_mock.refusals(stripe.requests) == []

    first = stripe.requests[0]
    wrong = [replace(first, query={"updated[gte]": "1"}), replace(first, path="/v1/subscription")]
    assert len(await stripe_mock.refusals(wrong)) == 2


async def test_it_accepts_every_request_about_a_sale(stack, stripe_mock):
    """Thin events and cut lists make a service take the longest way to each."""
    stack.webhooks.thin, stack.faults.items_page = True, 1
    stack.webhooks.types = [*stack.webhooks.types, "charge.refunded"]
    stack.account.create_price("price_keyed", interval=None, lookup_key="small")
    catalogue = CATALOGUE.replace('prices = ["price_small"]', 'lookup_keys = ["small"]')
    shop = await Shop(stack).open(catalogue, TRUEUP_SALES_SCAN_SECONDS=43200, TRUEUP_EVENTS_SECONDS=600)
    sales, two = shop.sales, [*PACK, "price_mug"]
    payment = shop.buy(two)
    for take_back in (sales.refund, sales.refund, sales.dispute):
        take_back(payment, 100)
    sales.credit_note(sales.bill("cus_w", two))
    sales.buy("cus_w", PACK, invoice=True, free=True)
    sales.void_invoice(sales.invoice_of(sales.subscribe("cus_w", TEAM, delayed=True)))
    await shop.call("add_credits", "calls", 1, "k", "A top-up", None, sales.charge("cus_w", 100))
    await shop.request_sync()
    for timer in ("sales_scan", "catch_up"):
        await shop.run(timer)
    await stack.settle()
    await stack.cli("doctor")

    requests = {(re.sub(r"/[a-z]+_\w*[0-9a-f]{8}\w*", "/ID", r.path), *sorted(r.query)): r for r in stack.reads()}
    assert {path.removeprefix("/v1/") for path, *_ in requests} >= {
        *("checkout/sessions", "checkout/sessions/ID", "checkout/sessions/ID/line_items"),
        *("invoices", "invoices/ID", "invoices/ID/lines", "credit_notes", "credit_notes/ID", "credit_notes/ID/lines"),
        *("payment_intents/ID", "refunds", "refunds/ID", "disputes", "disputes/ID", "prices/price_mug"),
    }
    # The sandbox seldom has a reason for these two, and a charge is read only if its event comes before its sale.
    extra = replace(stack.reads()[0], path="/v1/invoice_payments", query={"invoice": "in_1", "limit": "100"})
    by_id = replace(extra, path="/v1/charges/ch_1", query={"expand[0]": "refunds"})
    assert await stripe_mock.refusals([*requests.values(), extra, by_id]) == []


async def test_it_accepts_every_request_about_a_meter(stack, stripe_mock):
    async with Seller(stack) as seller:
        w = await seller.subscriber()
        for units in (30, -5):
            await w.consume(units)
            await seller.work()
        await seller.invoice(w)
        await seller.work_for(7)
    await stack.cli("doctor")

    # `doctor` sends an empty event on purpose, for Stripe to refuse.
    requests = [r for r in stack.stripe.requests if r.query and ("meter" in r.path or "recurring[meter]" in r.query)]
    summaries = f"/v1/billing/meters/{stack.account.meters.active(METER).id}/event_summaries"
    assert {r.path for r in requests} == {"/v1/billing/meters", "/v1/billing/meter_events", summaries, "/v1/prices"}
    assert await stripe_mock.refusals(requests) == []


async def test_it_accepts_every_request_that_finds_a_customer(stack, stripe_mock):
    customer = stack.account.create_customer()
    async with StripeReader(Settings(**stack.settings)) as reader:
        await customers.with_email(reader, "pat@example.com", pay)
        await customers.latest_sales(reader, customer, pay)
        for kind in ("cus", *customers._ENDPOINTS):
            with pytest.raises(ReadError, match="resource_missing"):
                await customers.owner_of(reader, f"{kind}_none")
    assert "/v1/customers/search" in {request.path for request in stack.stripe.requests}
    assert await stripe_mock.refusals(stack.stripe.requests) == []
