"""Stripe's own mock knows the API's paths and parameters, and none of our assumptions."""

import inspect
from dataclasses import replace

from billing.expected import Expected
from billing.reader import StripeReader
from runtime.settings import Settings
from streams.events import NEEDED_TYPES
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
            ("scan_page", None, None, None, pay),
            ("scan_page", 1, 2**31, subscription, pay),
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
    assert {name for name, *_ in calls} == reads
    shapes = {(each.path, each.query.get("status"), "starting_after" in each.query) for each in stripe.requests}
    assert shapes >= {("/v1/subscription_items", None, True), ("/v1/subscriptions", "active", True)}
    assert await stripe_mock.refusals(stripe.requests) == []

    first = stripe.requests[0]
    wrong = [replace(first, query={"updated[gte]": "1"}), replace(first, path="/v1/subscription")]
    assert len(await stripe_mock.refusals(wrong)) == 2
