"""Keys, `settle`, `balance` and kept windows. Team includes 100 calls, and stops at 200."""

import asyncio
import itertools
import json
from datetime import timedelta

import asyncpg
import pytest

from tests.customers import BUSINESS, START, at, new_world, part
from tests.pricing.support import refused
from tests.usage.support import ISOLATIONS, consume, is_waiting, over_limit, race, used

CATALOGUE = """
[quotas]
calls = { resets = "billing_month", warn_at = [80, 100] }
ever = { resets = "never" }

[plans.free]
quotas = { calls = 10, ever = 10 }

[plans.team]
prices = ["price_team_monthly"]
quotas = { calls = { included = 100, stop_at = 200 }, ever = "unlimited" }

[plans.business]
extends = "team"
prices = ["price_business"]
quotas = { calls = 150 }
"""
RESET = at("2031-04-10T12:00")


@pytest.fixture
async def stack(stack):
    assert (await stack.apply(CATALOGUE, force=True)).applied
    return stack


@pytest.fixture
async def world(stack):
    return await new_world(stack)


@pytest.fixture
async def w(world):
    customer = await world.customer()
    await customer.subscribe()
    return customer


async def test_a_job_that_failed_counts_nothing_and_its_retry_counts(w):
    await w.consume(50, "job")
    assert part(await w.settle("job", 0), "used", "repeated") == (0, False)
    assert part(await w.settle("job", 0), "used", "repeated") == (0, True)
    assert (await w.consume(50, "job"))["used"] == 50
    assert (await w.consume(50, "job"))["used"] == 50


async def test_a_key_counts_exactly_what_it_was_last_settled_for(w):
    await w.consume(50, "job")
    settled = [part(await w.settle("job", n), "used", "repeated") for n in (50, 50, 30, 30, 70)]
    assert settled == [(50, False), (50, True), (30, False), (30, True), (70, False)]
    assert (await w.consume(50, "job"))["used"] == 70, "a job that is delivered again, after it was settled"
    assert [part(await w.settle("unseen", 5), "used", "repeated") for _ in range(2)] == [(75, False), (75, True)]


@pytest.mark.parametrize("amount", [90, -1, 0])
async def test_a_key_with_another_amount_is_refused(w, amount):
    await w.consume(1, "job")
    with pytest.raises(asyncpg.PostgresError) as refusal:
        await w.consume(amount, "job")
    assert (refusal.value.sqlstate, "trueup.settle" in refusal.value.hint) == ("TU002", True)
    assert json.loads(refusal.value.detail) == {"resource": "calls", "counted": 1, "attempted": amount}
    assert await w.used() == 1


@pytest.mark.parametrize("used_since", [0, 100])
@pytest.mark.parametrize(("amount", "overage"), [(0, 0), (10, 0), (130, 30)])
async def test_it_acts_on_the_window_in_which_the_key_was_first_used(world, w, used_since, amount, overage):
    await world.go_to(RESET - timedelta(minutes=1))
    await w.consume(30, "job")
    await world.go_to(RESET)
    assert (await w.consume(30, "job"))["used"] == 0
    if used_since:
        await w.consume(used_since)
    assert (await w.settle("job", amount))["used"] == used_since
    assert await w.windows("used", "overage") == [(amount, overage), *[(100, 0)] * bool(used_since)]


async def test_the_overage_of_a_closed_window_can_be_read(world, w):
    await w.consume(180)
    row = {"quota": "calls", "starts_at": START, "ends_at": RESET, "included": 100, "used": 180, "from_credits": 0}
    row |= {"overage": 80, "reported": 0}
    assert await w.call("usage_windows") == [row | {"closed": False}]
    await world.go_to(RESET)
    assert await w.call("usage_windows") == [row | {"closed": True}]
    await world.wait(days=100)
    await w.consume(1)
    await w.consume(2, quota="ever")
    assert (await w.call("usage_windows"))[0] == row | {"closed": True}
    assert await w.windows("starts_at", "used", "closed") == [(START, 180, True), (at("2031-07-10T12:00"), 1, False)]
    assert await w.windows("starts_at", "ends_at", "included", "closed", quota="ever") == [(None, None, None, False)]


async def test_a_downgrade_bills_nothing_and_an_upgrade_forgives_nothing(w):
    (subscription,) = w.subscriptions
    await w.consume(180)
    await w.change(subscription, prices=[BUSINESS])
    assert part(await w.balance(), "used", "overage", "included_left", "available") == (180, 80, 50, 50)
    assert part(await w.usage(), "used", "stop_at") == (180, 230)
    assert await w.drain() == 50
    await w.change(subscription, "canceled")
    assert part(await w.balance(), "included", "overage", "available") == (10, 80, 0)
    assert await w.windows("used", "overage") == [(230, 80)]


async def test_units_that_were_included_go_back_there_and_not_to_an_earlier_overage(stack, w):
    await w.consume(180)
    await w.call("adjust", {"calls": 1000}, "why")
    await w.consume(30, "job")
    assert part(await w.settle("job", 0), "overage", "included_left") == (80, 900)


async def test_work_that_cost_more_than_was_left_is_recorded_as_debt_and_never_billed(world, w):
    await w.consume(50, "job")
    row = await w.settle("job", 260)
    assert part(row, "used", "overage", "debt", "available") == (260, 100, 60, 0)
    with over_limit(available=0, bound="plan", limit=200, attempted=261):
        await w.consume(1)
    assert part(await w.settle("job", 210), "overage", "debt") == (100, 10)
    await world.go_to(RESET)
    assert part(await w.balance(), "used", "debt", "available") == (0, 0, 200)
    assert await w.windows("used", "overage") == [(210, 100)]


async def test_a_job_is_judged_by_the_plan_under_which_it_began(w):
    await w.consume(10, "job")
    await w.change(w.subscriptions[0], "canceled")
    assert part(await w.settle("job", 90), "used", "overage", "debt") == (90, 0, 0)


async def test_the_order_of_settling_does_not_matter(world):
    for number, order in enumerate(itertools.permutations([("a", 0), ("b", 150), ("c", 20), ("d", 0)])):
        w = await world.customer(f"w{number}")
        await w.subscribe()
        for key in "abc":
            await w.consume(60, key)
        for key, amount in order * 2:
            await w.settle(key, amount)
        assert part(await w.balance(), "used", "overage", "debt") == (170, 70, 0), order


async def test_balance(w):
    await w.consume(30)
    assert await w.balance() == {
        "name": "calls",
        "available": 170,
        "used": 30,
        "included": 100,
        "included_left": 70,
        "credits": 0,
        "held": 0,
        "overage": 0,
        "debt": 0,
        "resets_at": RESET,
        "next_expiry": None,
    }
    assert await w.settle("job", 5) == await w.balance() | {"repeated": False}
    assert part(await w.balance("ever"), "available", "included", "included_left", "resets_at") == (None,) * 4
    with over_limit(available=165):
        await w.consume(166)


async def test_a_key_is_remembered_for_24_hours_after_its_last_use(world, w):
    for hours, expected in ((0, 2), (23, 2), (23, 2), (24, 4)):
        await world.wait(hours=hours)
        assert (await w.consume(2, "job"))["used"] == expected
    await world.wait(hours=24)
    assert (await w.settle("job", 7))["used"] == 11


async def warnings(stack):
    rows = await stack.sql.fetch("DELETE FROM trueup.announcements WHERE kind = 'quota' RETURNING id, warning")
    return [(warning["threshold"], warning["included"]) for _, warning in sorted(map(tuple, rows))]


async def test_a_larger_allowance_warns_again_in_the_same_window(stack, world):
    w = await world.customer()
    await w.consume(10)
    assert await warnings(stack) == [(80, 10), (100, 10)]
    await w.call("grant_plan", "team", "why")
    await w.consume(69)
    assert await warnings(stack) == []
    await w.consume(1, "job")
    await w.settle("job", 21)
    assert await warnings(stack) == [(80, 100), (100, 100)]
    await w.call("adjust", {"calls": 110}, "one more seat")
    await w.consume(10)
    assert await warnings(stack) == [(100, 110)], "it had been above 80% of that too"


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("consumed", [False, True])
async def test_racing_settlements_of_one_key_count_once(stack, isolation, consumed):
    if consumed:
        await consume(stack.sql, "ever", 8, "job")
    states = await race(stack, isolation, lambda sql, _: sql.execute("SELECT trueup.settle('w', 'ever', 'job', 3)"))
    assert states == ["00000", *["00000" if isolation == "read_committed" else "40001"] * 15]
    assert await used(stack.sql, "ever") == 3


async def test_a_settlement_waits_for_the_call_that_it_settles(stack):
    first, second = await stack.connect(), await stack.connect()
    await first.execute("BEGIN")
    await consume(first, "ever", 8, "job")
    waiting = asyncio.create_task(second.fetchval("SELECT used FROM trueup.settle('w', 'ever', 'job', 3)"))
    await is_waiting(stack, second)
    await first.execute("COMMIT")
    assert await waiting == 3


async def test_who_may_call_what_and_with_which_ids(stack):
    application, reader = [await stack.connect((await stack.role(p))[1]) for p in ("application", "reader")]
    for id_ in ("'é''; --'", "gen_random_uuid()", "7"):
        (id_,) = await stack.sql.fetchrow(f"SELECT format('%L::%s', id, pg_typeof(id)) FROM (SELECT {id_}) AS t (id)")
        await application.execute(f"SELECT trueup.settle({id_}, 'ever', 'job', 3)")
        async with reader.transaction(readonly=True):
            query = (
                f"SELECT b.available, w.used FROM trueup.balance({id_}, 'ever') AS b, trueup.usage_windows({id_}) AS w"
            )
            assert tuple(await reader.fetchrow(query)) == (7, 3)
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await reader.execute("SELECT trueup.settle(7, 'ever', 'job', 0)")


async def test_bad_arguments_name_the_cause(stack):
    for call, says in (
        ("settle('w', 'cals', 'job', 1)", "no quota 'cals'. It has: calls, ever"),
        ("settle('w', 'calls', NULL, 1)", "a key must have"),
        ("settle('w', 'calls', repeat('k', 256), 1)", "a key must have"),
        ("settle('w', 'calls', 'job', -1)", "0 for nothing"),
        ("settle('w', 'calls', 'job', NULL)", "the amount is NULL"),
        ("settle('w', 'calls', 'job', 9007199254740992)", "up to 2^53 - 1"),
        ("settle('', 'calls', 'job', 1)", "a workspace id must have"),
        ("balance('w', NULL)", "no quota NULL"),
    ):
        assert says in await refused(stack.sql, call)
    assert not await stack.sql.fetch("TABLE trueup.counters")


async def test_windows_are_kept_as_long_as_the_history(world, w):
    for _ in range(3):
        await w.consume(150)
        await world.wait(days=100)
    for days, kept in ((400, 3), (200, 2), (100, 1), (1, 0)):
        while await w.sql.fetchval("SELECT trueup.prune($1, $2)", timedelta(days=days), 1):
            pass
        assert await w.windows("overage") == [(50,)] * kept
