"""Billing dates, from the sandbox's routes through the gateway to `entitlement_details`."""

from datetime import UTC, datetime

from tests.pricing.support import DAY


async def post(stack, path, **body):
    """The sandbox's own routes take JSON, and Stripe's a form."""
    how = {"json" if path.startswith("/_") else "data": body}
    key = {"Authorization": f"Bearer {stack.stripe.api_key}"}
    async with stack.http.post(stack.stripe.url + path, headers=key, **how) as response:
        assert response.status == 200, await response.text()
    await stack.settle()
    return await stack.details("w")


async def test_a_subscription_from_its_trial_to_its_end(stack):
    await stack.add("w", status=None)
    await stack.start()
    items = {"items[0][price]": "price_team_monthly", "items[0][quantity]": "4"}
    row = await post(stack, "/v1/subscriptions", customer="cus_w", trial_period_days="10", **items)
    assert row["trial_end"] == row["period_end"] == row["period_start"] + 10 * DAY
    assert (row["seats"], row["price_id"], row["quotas"]) == (4, "price_team_monthly", {"api_calls": 5000})
    own, stripes = (f"/{root}/subscriptions/{row['subscription_id']}" for root in ("_sandbox", "v1"))

    for fail, reason in ((False, "subscribed"), (True, "grace"), (False, "subscribed")):
        before, row = row, await post(stack, f"{own}/renew", fail=fail)
        assert (row["period_start"], row["reason"], row["trial_end"]) == (before["period_end"], reason, None)
        assert 28 <= (row["period_end"] - row["period_start"]).days <= 31

    row = await post(stack, own, prices={"price_pack": 3, "price_team_yearly": 1})
    assert (row["price_id"], row["addons"]) == ("price_team_yearly", {"pack": 3})
    assert (row["period_end"] - row["period_start"]).days >= 365
    soon = int(row["period_end"].timestamp()) - 1000
    assert (await post(stack, stripes, cancel_at=str(soon)))["cancel_at"] == datetime.fromtimestamp(soon, UTC)
    assert (await post(stack, stripes, cancel_at=""))["cancel_at"] is None
    assert (await post(stack, stripes, cancel_at_period_end="true"))["cancel_at"]
    row = await post(stack, f"{own}/renew")
    assert (row["status"], row["cancel_at"], row["price_id"], row["period_end"]) == ("canceled", None, None, None)


async def test_periods_follow_the_anchor_through_short_months(stack):
    now = datetime(2028, 1, 10, tzinfo=UTC)
    stack.account.clock = now.timestamp
    await stack.add("w", anchor=int(now.replace(day=31).timestamp()))
    await stack.start()
    await stack.settle()
    rows = [await stack.details("w"), *[await post(stack, "/_sandbox/subscriptions/sub_w/renew") for _ in range(3)]]
    assert [f"{row['period_start']:%m-%d} {row['period_end']:%m-%d}" for row in rows] == [
        "01-10 01-31",
        "01-31 02-29",
        "02-29 03-31",
        "03-31 04-30",
    ]
