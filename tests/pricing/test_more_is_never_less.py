"""No trial, grant, subscription or short adjustment leaves a customer with less than they would have without it."""

from datetime import timedelta

import pytest

from tests.customers import BUSINESS, MONTHLY, YEARLY, new_world

CATALOGUE = """
[quotas]
calls = { resets = "billing_month" }

[plans.free]
limits = { members = 3, projects = 3 }
quotas = { calls = 10 }
features = { sso = false, export = true, retention_days = 30 }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
limits = { members = "seats", projects = "unlimited" }
quotas = { calls = 50_000 }
features = { retention_days = 365 }
when.trialing = { quotas = { calls = 5_000 }, features = { export = false, retention_days = 7 } }

[plans.business]
extends = "team"
prices = ["price_business"]
trial = "14d"
limits = { members = { base = 5, per_seat = 1 }, projects = 500 }
features = { sso = true }

[addons.pack]
prices = ["price_pack"]
plans = ["team"]
quotas = { calls = 1_000 }
"""
WEEK = timedelta(days=7)


@pytest.fixture
async def world(stack):
    return await new_world(stack, CATALOGUE)


@pytest.fixture
async def w(world):
    return await world.customer()


async def values(customer, *names):
    has = await customer.has()
    found = has | has["limits"] | has["quotas"] | has["features"]
    return tuple(found[name] for name in names)


async def start_trial(w, _):
    await w.call("start_trial", "business")


async def subscribe_on_trial(w, _):
    await w.subscribe(BUSINESS, "trialing")


async def upgrade_on_trial(w, subscription):
    await w.change(subscription, "trialing", prices=[BUSINESS])


@pytest.mark.parametrize("tries", [start_trial, subscribe_on_trial, upgrade_on_trial])
async def test_a_payer_who_tries_a_higher_plan_keeps_their_seats_and_all_that_they_pay_for(w, tries):
    await tries(w, await w.subscribe(seats=50))
    assert await values(w, "effective_plan", "members", "calls", "projects") == ("business", 55, 50_000, None)
    assert await values(w, "sso", "export", "retention_days") == (True, True, 365)


async def test_a_grant_counts_the_paid_seats_and_leaves_the_add_ons_of_the_paid_plan(world, w):
    await w.subscribe({MONTHLY: 50, "price_pack": 2})
    await w.call("grant_plan", "business", "why", world.now + WEEK, 1)
    assert await values(w, "effective_plan", "members", "calls", "addons") == ("business", 55, 52_000, {"pack": 2})


@pytest.mark.parametrize("at_stripe", [False, True])
async def test_a_free_workspace_that_tries_a_plan_keeps_what_is_free(w, at_stripe):
    await (w.subscribe(status="trialing") if at_stripe else w.call("start_trial", "team"))
    assert await values(w, "effective_plan", "members", "export", "calls") == ("team", 3, True, 5_000)
    assert await values(w, "retention_days") == (7,), "the seller's word on a trial stands where nothing is paid for"


async def test_whoever_buys_one_seat_has_one(w):
    await w.subscribe(seats=1)
    assert await values(w, "members") == (1,)


async def test_a_yearly_subscription_that_waits_on_trial_changes_nothing_until_it_is_paid(world, w):
    monthly = await w.subscribe(seats=8)
    await w.consume(40_000)
    await world.wait(days=1)
    yearly = await w.subscribe(YEARLY, "trialing", seats=8, trial_days=30)
    assert await values(w, "subscription_id", "status", "members", "calls") == (monthly, "active", 8, 50_000)
    assert await w.used() == 40_000
    await world.wait(days=30)
    await w.change(monthly, "canceled")
    await w.change(yearly, "active")
    assert await values(w, "subscription_id", "members", "calls") == (yearly, 8, 50_000)
    assert await w.used() == 0


async def test_a_free_month_for_a_payer_is_no_trial(w):
    subscription = await w.subscribe(seats=8)
    await w.change(subscription, "trialing")
    assert await values(w, "status", "calls", "export", "retention_days") == ("trialing", 50_000, True, 365)


async def test_a_free_month_does_not_make_another_trials_seats_paid(w):
    subscription = await w.subscribe(seats=3)
    await w.subscribe([BUSINESS, MONTHLY], "trialing", seats=5)
    await w.change(subscription, "trialing")
    assert await values(w, "effective_plan", "members") == ("business", 5 + 5)


async def test_a_second_subscription_to_a_higher_plan_takes_nothing_from_the_first(w):
    await w.subscribe(seats=50)
    await w.subscribe(BUSINESS, seats=1)
    assert await values(w, "effective_plan", "members", "projects") == ("business", 50, None)


async def test_an_adjustment_for_the_paid_plan_outlasts_a_trial_of_another(w):
    await w.subscribe(seats=2)
    await w.call("adjust", {"members": 400}, "a contract", None, "team")
    await w.call("start_trial", "business")
    assert await values(w, "members") == (400,)


async def test_an_allowance_with_another_window_replaces_a_paid_one_only_if_it_is_larger_both_ways(stack, w):
    await w.subscribe()
    await w.call("grant_plan", "business", "why", None, 1)
    for allowance, expected in (
        ('{ included = 2_000, stop_at = 2_000, resets = "day" }', 50_000),
        ('{ included = 60_000, stop_at = 60_000, resets = "never" }', 50_000),
        ('{ included = 60_000, stop_at = 60_000, resets = "day" }', 60_000),
        ('{ included = 60_000, stop_at = 60_000, resets = "month" }', 60_000),
    ):
        changed = CATALOGUE.replace("features = { sso = true }", f"quotas.calls = {allowance}")
        assert (await stack.apply(changed, force=True)).applied
        assert await values(w, "calls") == (expected,), allowance


@pytest.mark.parametrize("under", [None, 52 * WEEK])
async def test_an_adjustment_with_an_end_lies_over_a_longer_one(world, w, under):
    await w.call("adjust", {"members": 400}, "a contract", under and world.now + under)
    await w.call("adjust", {"members": 500}, "a launch", world.now + WEEK)
    assert await values(w, "members", "changes_at") == (500, world.now + WEEK)
    await world.wait(days=7)
    assert await values(w, "members") == (400,)


async def test_a_contract_that_changes_during_a_launch_applies_after_it_and_unadjust_ends_both(world, w):
    await w.call("adjust", {"members": 500}, "a launch", world.now + WEEK)
    for members in (400, 450):
        await w.call("adjust", {"members": members}, "a contract")
    await w.call("adjust", {"members": 9}, "on another plan", None, "business")
    assert await values(w, "members") == (500,)
    await world.wait(days=7)
    assert await values(w, "members") == (450,)
    assert await w.call("unadjust") == [{"unadjust": 1}]
    assert await values(w, "members") == (3,)


async def test_so_does_a_grant(world, w):
    await w.call("grant_plan", "team", "for life", None, 10)
    for seats, expected in ((30, 30), (5, 10)):
        await w.call("grant_plan", "team", "for a week", world.now + WEEK, seats)
        assert await values(w, "members") == (expected,)
    await world.wait(days=7)
    assert await values(w, "effective_plan", "members") == ("team", 10)
    await w.call("grant_plan", "team", "a correction", None, 4)
    assert await values(w, "members") == (4,)
    await w.call("revoke_plan", "team")
    assert await values(w, "effective_plan") == ("free",)


async def test_and_an_override_though_a_new_one_always_applies_at_once(world, w):
    await w.call("set_override", "team", 9, "a partner", None)
    await w.call("set_override", "business", 9, "a demo", world.now + WEEK)
    assert await values(w, "effective_plan") == ("business",)
    await world.wait(days=7)
    assert await values(w, "effective_plan", "reason") == ("team", "override")
    await w.call("set_override", "business", 9, "a demo", world.now + WEEK)
    await w.call("set_override", "free", None, "abuse", None)
    assert await values(w, "effective_plan") == ("free",)


async def test_explain_names_the_source_that_gave_more(stack):
    await stack.apply(CATALOGUE, force=True)
    await stack.store("w", ("active", MONTHLY, 50))
    await stack.sql.execute("SELECT trueup.start_trial('w', 'business')")
    said = {value["name"]: value["sources"] for value in (await stack.cli("explain", "w", "--json")).json["values"]}
    assert said["calls"] == ["trial of business: 50000", "when trialing: 5000", "at least plan team: 50000"]
    assert said["members"] == ["trial of business: 1 a seat plus 5, for 50 seats"]
