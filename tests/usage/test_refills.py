"""When a quota refills, and when it must not. Free has 10 calls a billing month, and team has 100."""

from datetime import timedelta

import pytest

from tests.customers import BUSINESS, MONTHLY, START, YEARLY, at, new_world
from tests.usage.support import consume, used

CATALOGUE = """
[quotas]
calls = { resets = "billing_month" }
periodic = { resets = "billing_period" }

[plans.free]
quotas = { calls = 10, periodic = 10 }

[plans.team]
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
quotas = { calls = 100, periodic = 100 }

[plans.business]
extends = "team"
prices = ["price_business"]
trial = "90d"
grace = "7d"
quotas = { calls = 500 }
"""
FREE_BY_THE_DAY = CATALOGUE.replace("calls = 10,", 'calls = { included = 10, stop_at = 10, resets = "day" },')

billing_quotas = pytest.mark.parametrize("quota", ["calls", "periodic"])


@pytest.fixture
async def world(stack):
    return await new_world(stack, CATALOGUE)


@pytest.fixture
async def w(world):
    return await world.customer()


async def ends(w, quota="calls"):
    return f"{(await w.usage(quota))['resets_at']:%Y-%m-%d}"


@billing_quotas
@pytest.mark.parametrize("then", [None, "incomplete_expired", "canceled"])
async def test_opening_a_payment_form_refills_nothing(world, w, quota, then):
    taken = await w.drain(quota)
    for _ in range(3):
        await world.wait(minutes=1)
        attempt = await w.subscribe(status="incomplete")
        taken += await w.drain(quota)
        if then:
            await w.change(attempt, then)
            taken += await w.drain(quota)
    assert (taken, await ends(w, quota)) == (10, "2031-04-01")


@pytest.mark.parametrize(("price", "status"), [(MONTHLY, "past_due"), (MONTHLY, "paused"), ("price_odd", "active")])
async def test_nor_does_any_other_subscription_that_gives_nothing(world, w, price, status):
    await w.drain()
    await world.wait(days=1)
    await w.subscribe(price, status)
    assert (await w.drain(), await ends(w)) == (0, "2031-04-01")


async def test_nor_a_grant_an_override_a_link_or_an_upgrade(world, w):
    await w.drain()
    await w.sync()
    await w.call("grant_plan", "team", "why", world.now + timedelta(days=1))
    assert await w.used() == 10
    subscription = await w.subscribe()
    await w.drain()
    await w.call("set_override", "business", None, "why", world.now + timedelta(days=1))
    assert (await w.used(), await ends(w)) == (100, "2031-04-10")
    await world.wait(days=2)
    await w.change(subscription, prices=[BUSINESS])
    await w.call("unlink_customer")
    assert await w.drain() == 0
    await w.sync()
    assert await w.drain() == 400


async def test_a_new_subscription_refills_once_it_is_paid_whatever_its_anchor(world, w):
    for anchor in ({}, {"anchor": int(at("2031-03-25").timestamp())}, {"anchor": int(at("2030-01-01").timestamp())}):
        await w.drain()
        await world.wait(minutes=1)
        subscription = await w.subscribe(status="incomplete", **anchor)
        assert await w.drain() == 0
        await w.change(subscription, "active")
        assert await w.drain() == 100
        await w.change(subscription, "canceled")


@billing_quotas
async def test_switching_prices_to_and_fro_refills_nothing_until_the_old_window_is_over(world, w, quota):
    subscription = await w.subscribe()
    await world.go_to("2031-03-20")
    taken = await w.drain(quota)
    for price in (YEARLY, MONTHLY, YEARLY, MONTHLY):
        await world.wait(seconds=10)
        await w.switch(subscription, price)
        taken += await w.drain(quota)
    await world.go_to("2031-04-10T11:59:59")
    assert taken + await w.drain(quota) == 100
    await world.wait(seconds=1)
    assert await w.drain(quota) == 100


@pytest.mark.parametrize(("moved", "following"), [("03-12", "05-12"), ("03-24", "05-24"), ("03-27", "04-27")])
async def test_the_window_after_a_moved_anchor_is_at_least_half_as_long_as_usual(world, w, moved, following):
    subscription = await w.subscribe()
    await w.drain()
    await world.go_to(f"2031-{moved}")
    await w.switch(subscription, YEARLY)
    assert await ends(w) == "2031-04-10"
    await world.go_to("2031-04-11")
    assert (await ends(w), await w.drain(), await ends(w)) == (f"2031-{following}", 100, f"2031-{following}")
    await world.go_to(at(f"2031-{following}") - timedelta(seconds=1))
    assert await w.drain() == 0
    await world.wait(seconds=1)
    assert await w.drain() == 100


async def test_a_yearly_window_that_becomes_monthly_is_over_after_one_month(world, w):
    subscription = await w.subscribe(YEARLY)
    await w.drain("periodic")
    await world.go_to("2031-06-05")
    await w.switch(subscription, MONTHLY)
    for day in ("06-05", "06-20", "07-04"):
        await world.go_to(f"2031-{day}")
        assert (await w.drain("periodic"), await ends(w, "periodic")) == (0, "2031-07-05")
    await world.go_to("2031-07-05")
    assert await w.drain("periodic") == 100
    assert await w.windows("ends_at", "closed", quota="periodic") == [
        (at("2031-07-05"), True),
        (at("2031-08-05"), False),
    ]


@billing_quotas
@pytest.mark.parametrize("at_stripe", [False, True])
@pytest.mark.parametrize(("plan", "price", "days"), [("team", MONTHLY, 14), ("business", BUSINESS, 90)])
async def test_a_trial_has_one_allowance_however_many_months_it_touches(world, w, quota, at_stripe, plan, price, days):
    await world.go_to("2031-12-29")
    await w.drain(quota)
    await (w.subscribe(price, "trialing", trial_days=days) if at_stripe else w.call("start_trial", plan))
    end, row = world.now + timedelta(days=days), await w.usage(quota)
    assert (await w.drain(quota), row["resets_at"]) == (row["included"], end)
    for moment in (at("2032-01-01"), end - timedelta(days=2), end - timedelta(seconds=1)):
        await world.go_to(moment)
        assert await w.drain(quota) == 0


async def test_a_trial_that_is_made_longer_or_heard_of_late_stays_one_window_until_it_is_paid(world, w):
    subscription = await w.subscribe(status="trialing")
    await w.drain()
    await world.wait(days=15)
    assert await w.drain() == 0
    await w.change(subscription, "trialing", trial_days=60)
    await world.wait(days=40)
    assert await w.drain() == 0
    await w.change(subscription, "active")
    assert await w.drain() == 100
    assert await w.windows("starts_at", "used", "closed") == [(START, 100, True), (world.now, 100, False)]


@pytest.mark.parametrize("status", ["canceled", "past_due", "paused"])
async def test_a_trial_that_is_cut_short_and_not_paid_refills_nothing(world, w, status):
    subscription = await w.subscribe(BUSINESS, "trialing")
    await w.drain()
    await world.wait(days=1)
    await w.change(subscription, status)
    assert await w.drain() == 0


async def test_the_first_payment_refills_also_when_it_comes_long_after_the_trial(world, w):
    subscription = await w.subscribe(status="trialing")
    await w.drain()
    await world.wait(days=14)
    await w.change(subscription, "paused")
    assert await w.drain() == 10
    await world.wait(days=2)
    await w.change(subscription, "active")
    assert await w.drain() == 100


@pytest.mark.parametrize("how", ["the application's", "a second subscription", "the same subscription"])
async def test_a_payer_keeps_their_window_through_a_trial(world, w, how):
    subscription = await w.subscribe()
    await w.drain()
    await world.wait(days=1)
    if how == "the application's":
        await w.call("start_trial", "business")
    elif how == "a second subscription":
        await w.subscribe(BUSINESS, "trialing")
    else:
        await w.change(subscription, "trialing", prices=[BUSINESS])
    assert (await w.drain(), await ends(w)) == (400, "2031-04-10")
    if how == "the same subscription":
        await world.wait(days=14)
        await w.change(subscription, "active")
        assert await w.drain() == 0


async def test_the_free_allowance_is_as_it_was_left_after_a_trial(world, w):
    await w.drain()
    await w.call("start_trial", "team")
    await w.consume(3)
    await world.wait(days=14)
    assert (await w.used(), await ends(w)) == (10, "2031-04-01")


@pytest.mark.parametrize("absence", ["past_due", "stale", "override"])
async def test_a_payer_who_is_on_the_daily_free_plan_for_a_moment_comes_back_to_their_month(stack, world, w, absence):
    await stack.apply(FREE_BY_THE_DAY)
    subscription = await w.subscribe()
    await w.drain()
    await world.wait(days=5, sync=absence != "stale")
    if absence == "past_due":
        await w.change(subscription, "past_due")
    elif absence == "override":
        await w.call("set_override", "free", None, "why", world.now + timedelta(minutes=1))
    assert (await w.consume(1))["used"] == 1
    await world.wait(minutes=1)
    await w.change(subscription, "active")
    assert await w.used() == 100
    await w.change(subscription, "past_due")
    assert await w.used() == 1


async def test_leaving_refills_nothing_and_the_months_follow_on(world, w):
    subscription = await w.subscribe(YEARLY)
    await w.consume(4, quota="periodic")
    await w.drain()
    await world.go_to("2031-04-02")
    await w.change(subscription, "canceled")
    assert (await w.drain(), await w.drain("periodic")) == (0, 6)
    await world.go_to("2031-04-10T12:00")
    assert (await w.drain(), await ends(w)) == (10, "2031-05-10")


async def test_a_calendar_window_keeps_the_use_of_a_shorter_one_within_it(stack, world, w):
    await stack.apply(FREE_BY_THE_DAY.replace('"billing_month"', '"month"'))
    await w.consume(10, "job")
    subscription = await w.subscribe()
    assert await w.drain() == 90
    await w.settle("job", 4)
    assert await w.drain() == 6
    await w.change(subscription, "canceled")
    assert await w.used() == 4


@pytest.mark.parametrize("status", ["active", "trialing"])
async def test_a_renewal_that_runs_ahead_of_the_clock_refills(stack, status):
    await stack.apply(CATALOGUE, force=True)
    await stack.add("w", status=status)
    await stack.start()
    for _ in range(3):
        await stack.settle()
        assert (await used(stack.sql, "calls"), await used(stack.sql, "periodic")) == (0, 0)
        for quota in ("calls", "periodic"):
            await consume(stack.sql, quota, 100)
        url, key = f"{stack.stripe.url}/_sandbox/subscriptions/sub_w/renew", f"Bearer {stack.stripe.api_key}"
        async with stack.http.post(url, json={}, headers={"Authorization": key}) as response:
            assert response.ok, await response.text()
    await stack.settle()
    assert [row["closed"] for row in await stack.sql.fetch("SELECT * FROM trueup.usage_windows('w')")] == [True] * 6


async def test_a_test_clock_in_the_past_refills_when_it_is_advanced_and_not_before(world, w):
    subscription = await w.subscribe(test_clock=True)
    world.account.clock = START.timestamp
    await world.wait(days=100)
    assert await w.drain() == 100
    await world.wait(days=40)
    assert await w.drain() == 0
    world.account.renew_subscription(subscription)
    await w.sync()
    assert await w.drain() == 100


async def test_an_imported_payers_first_read_refills_nothing(stack):
    await stack.apply(CATALOGUE, force=True)
    imported = "SELECT 'w' AS workspace_id, 'cus_w' AS customer_id, 'team' AS plan"
    stack.account.create_subscription(stack.account.create_customer("cus_w"), created=stack.account.now() - 5 * 86400)
    assert (await stack.cli("import", "--query", imported)).code == 0
    await consume(stack.sql, "calls", 60)
    await stack.start()
    await stack.settle()
    assert (await stack.details("w", "status"), await used(stack.sql, "calls")) == ("active", 60)
