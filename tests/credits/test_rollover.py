"""`rollover` and `per_seat`. Team's 100 rolls over for one window, and business's 1,000 for two."""

import pytest

from tests.credits.support import CATALOGUE, DAY, MINUTE, RESET, has, write_feed
from tests.customers import BUSINESS, MONTHLY, YEARLY, at, part
from tests.pricing.support import refused

MAY, JUNE, JULY = (at(f"2031-0{month}-10T12:00") for month in (5, 6, 7))


async def left(customer):
    return await has(customer, "included_left", "credits", quota="rolls")


async def use(customer, amount, key=None):
    await customer.consume(amount, key, "rolls")


async def test_what_is_left_is_spent_first_and_lasts_one_more_window(world, w):
    await use(w, 70)
    await world.go_to(RESET)
    for _ in range(2):  # As it is read, and once a call has stored it.
        assert await has(w, "available", "credits", "next_expiry", quota="rolls") == (130, 30, MAY)
        assert await w.lots("key", "source", "remaining", "at", quota="rolls") == [(None, "rollover", 30, RESET)]
        await use(w, 0)
    await use(w, 20)
    assert await left(w) == (100, 10)
    await world.go_to(MAY)
    assert await w.drain("rolls") == 200


@pytest.mark.parametrize("worker", [False, True])
@pytest.mark.parametrize("calls", [False, True])
async def test_idle_windows_roll_over_too(world, soft, calls, worker):
    if worker:
        await write_feed(world)
    seen = []
    for month in (RESET, MAY, JUNE, JULY):
        await world.go_to(month)
        if calls:
            await use(soft, 0)
        seen.append((await left(soft))[1])
    assert seen == [1000, 2000, 2000, 2000]
    assert await soft.drain("rolls") == 3000


@pytest.mark.parametrize(("before", "after", "carried"), [(MONTHLY, BUSINESS, 100), (BUSINESS, MONTHLY, 1990)])
async def test_a_window_rolls_over_by_the_plan_that_it_ended_on(world, before, after, carried):
    w = await world.customer()
    subscription = await w.subscribe(before)
    await use(w, 10)
    await write_feed(world)
    await world.go_to(MAY + DAY)
    await w.change(subscription, prices=[after])
    for _ in range(2):  # Before the feed's writer has seen the change, and after.
        assert (await left(w))[1] == carried
        await write_feed(world)


@pytest.mark.parametrize("worker", [False, True])
async def test_an_upgrade_after_the_last_call_rolls_over(world, w, worker):
    await use(w, 100)
    await world.wait(days=1)
    await w.change(w.subscriptions[0], prices=[BUSINESS])
    if worker:
        await write_feed(world)
    await world.go_to(RESET)
    assert await left(w) == (1000, 900)
    await write_feed(world)
    assert await left(w) == (1000, 900)


async def test_it_outlasts_a_cancellation_and_then_no_more_comes(world, w):
    await use(w, 70)
    await write_feed(world)
    await world.go_to(RESET + MINUTE, sync=False)
    await w.change(w.subscriptions[0], "canceled")
    await write_feed(world)
    assert await left(w) == (10, 30)
    await world.go_to(MAY)
    assert await left(w) == (10, 0)


async def test_a_grant_that_has_ended_stops_rolling_over_with_nothing_running(world):
    w = await world.customer()
    await w.call("grant_plan", "team", "why", at("2031-04-15"))
    await use(w, 1)
    for day, carried in (("2031-04-20", 99), ("2031-05-01", 0), ("2031-08-01", 0)):
        await world.go_to(day)
        assert await left(w) == (10, carried)


async def test_nothing_rolls_over_from_a_trial_or_from_before_the_plan(world):
    tries, pays = await world.customer("tries"), await world.customer("pays")
    await tries.call("start_trial", "team")
    for each in (tries, pays):
        await use(each, 1)
    await world.wait(days=60)
    await pays.subscribe()
    assert (await left(tries), await left(pays)) == ((10, 0), (100, 0))


async def test_switching_prices_and_subscriptions_makes_nothing_new(world, w):
    await use(w, 70)
    for price in (YEARLY, MONTHLY):
        await world.wait(days=1)
        await w.switch(w.subscriptions[0], price)
        await use(w, 0)
    assert await left(w) == (30, 0)
    await world.wait(days=1)
    second = await w.subscribe(BUSINESS)
    await use(w, 0)
    assert await left(w) == (1000, 30)
    await w.change(second, "canceled")
    assert await w.drain("rolls") == 30


async def test_a_late_settlement_changes_what_rolled_over(world, w):
    await world.go_to(RESET - MINUTE)
    await use(w, 60, "failed")
    await w.reserve(40, "slow", quota="rolls")
    await world.go_to(RESET)
    assert await has(w, "available", "credits", "held", quota="rolls") == (100, 40, 40)
    assert part(await w.settle("slow", 25, "rolls"), "available", "credits") == (115, 15)
    assert part(await w.settle("failed", 0, "rolls"), "available", "credits") == (175, 75)


async def test_on_a_test_clock_it_ends_with_its_window(w):
    seen = []
    for _ in range(3):
        await use(w, 10)
        w.account.renew_subscription(w.subscriptions[0])
        await w.sync()
        seen.append(await left(w))
    assert seen == [(100, 90), (100, 100), (100, 100)]


async def test_it_pays_no_debt(world, w):
    await w.add(50, "pack", 2 * DAY, "rolls")
    await use(w, 20)
    await w.revoke("pack", "rolls")
    await world.go_to(RESET)
    await use(w, 0)
    assert await has(w, "available", "debt", quota="rolls") == (200, 20)


async def test_an_adjustment_keeps_it_unless_it_names_its_own(world, w):
    await w.call("adjust", {"rolls": 500}, "why")
    await use(w, 1)
    await world.go_to(RESET + DAY)
    await w.call("adjust", {"rolls": {"included": 500, "rollover": 0}}, "why")
    await use(w, 1)
    assert await left(w) == (499, 499)
    await world.go_to(MAY)
    assert await left(w) == (500, 0)
    assert "rollover of up to 120" in await refused(
        w.sql, """adjust('w', '{"rolls": {"included": 1, "rollover": 121}}', 'a')"""
    )


async def test_each_seat_adds_to_what_is_included_and_to_the_stop(stack, world):
    by_seat = "calls = { included = 100, stop_at = 200, per_seat = 50 }"
    catalogue = CATALOGUE.replace("calls = { included = 100, stop_at = 200 }", by_seat)
    assert (await stack.apply(catalogue + '[addons.pack]\nprices = ["price_pack"]\nquotas = { calls = 7 }')).applied
    w = await world.customer()
    subscription = await w.subscribe([BUSINESS, "price_pack"], seats=3)
    assert part(await w.consume(250), "included", "stop_at") == (271, 371)
    await w.change(subscription, quantity=1)
    assert await has(w, "included", "overage", "available") == (157, 0, 7)
    await w.call("adjust", {"calls": {"included": 0, "per_seat": 1000}}, "why")
    assert await has(w, "included", "available") == (1000, None)
    assert "Add --seats" in await refused(w.sql, "grant_plan('other', 'business', 'why')")


async def test_a_plan_that_was_gone_before_the_feed_saw_it_stops_rolling_over(world):
    w = await world.customer()
    await w.call("grant_plan", "team", "a slip")
    await use(w, 1)
    await w.call("revoke_plan", "team")
    await write_feed(world)
    await world.go_to(JULY)
    assert await left(w) == (10, 0)


async def test_the_first_plan_rolls_over_from_a_workspaces_first_use_until_the_catalogue_ends_that(stack, world):
    assert (await stack.apply(CATALOGUE.replace("rolls = 10,", "rolls = { included = 10, rollover = 3 },"))).applied
    w = await world.customer()
    assert await left(w) == (10, 0)
    await use(w, 4)
    await world.go_to(MAY)
    assert await left(w) == (10, 16)
    assert (await stack.apply(CATALOGUE)).applied
    await world.go_to(MAY + 365 * DAY)
    assert await left(w) == (10, 0)
