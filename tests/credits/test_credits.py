"""Adding credits, the order of spending, expiry, taking back and debt."""

import asyncio
import itertools
from datetime import timedelta

import asyncpg
import pytest

from tests.credits.support import DAY, RESET, has, key_conflict
from tests.customers import BUSINESS, START, part
from tests.pricing.support import refused
from tests.usage.support import over_limit


async def test_the_months_amount_goes_first_and_credits_outlast_the_month(world, w):
    await w.consume(40)
    assert part(await w.add(50, "pack"), "available", "credits", "repeated") == (110, 50, False)
    assert part(await w.consume(80), "used", "included", "stop_at") == (120, 100, 150)
    assert await has(w, "available", "included_left", "credits", "overage") == (30, 0, 30, 0)
    with over_limit(available=30, limit=150, attempted=151, bound="plan"):
        await w.consume(31)
    await world.go_to(RESET)
    assert await has(w, "available", "credits") == (130, 30)
    assert await w.drain() == 130
    assert await w.windows("used", "from_credits", "overage") == [(120, 20, 0), (130, 30, 0)]
    assert (await w.call("credits"))[:1] == [
        {"quota": "calls", "key": "pack", "source": "added", "amount": 50, "spent": 50, "taken_back": 0, "remaining": 0}
        | {"expires_at": None, "payment": None, "reason": "why", "at": START}
        | {"actor": await w.sql.fetchval("SELECT session_user")}
    ]


async def test_whatever_expires_first_is_spent_first_and_overage_last(soft):
    for key, lasts in (("old", None), ("new", None), ("year", 365 * DAY), ("tie", RESET - START), ("week", 7 * DAY)):
        await soft.add(10, key, lasts)
    order = []
    for _ in range(16):
        before = dict(await soft.lots("key", "spent"))
        row = await soft.consume(10)
        order += [key for key, spent in await soft.lots("key", "spent") if spent > before[key]] or ["plan"]
    assert order == ["week", *["plan"] * 10, "tie", "year", "old", "new", "plan"]
    assert (row["used"], await has(soft, "overage", "available")) == (160, (10, 90))


async def test_one_call_draws_on_several(soft):
    await soft.add(10, "week", 7 * DAY)
    await soft.add(20, "pack")
    await soft.consume(135)
    assert await soft.windows("used", "from_credits", "overage") == [(135, 30, 5)]


async def test_credits_expire_at_their_moment_with_nothing_running(world, w):
    await w.add(50, "week", 7 * DAY)
    await w.add(5, "fortnight", 14 * DAY)
    assert await has(w, "next_expiry") == (START + 7 * DAY,)
    await world.wait(days=7, microseconds=-1)
    await w.consume(20)
    await world.wait(sync=False, microseconds=1)
    assert await has(w, "available", "credits", "next_expiry") == (105, 5, START + 14 * DAY)
    assert not await w.takes(106)
    await w.consume(5)
    assert await has(w, "included_left", "next_expiry") == (100, None)
    assert await w.lots("spent", "remaining") == [(20, 0), (5, 0)]


async def test_credits_outlast_a_change_of_plan_and_a_lapse_and_need_no_customer(world, w):
    await w.add(50, "pack")
    await world.wait(sync=False, days=4)
    assert ((await w.has())["reason"], await has(w, "available")) == ("stale", (60,))
    await w.change(w.subscriptions[0], "canceled")
    assert await w.drain() == 60
    nobody = await world.customer("nobody")
    await nobody.add(7, "welcome", quota="ever")
    assert await nobody.drain("ever") == 7


async def test_an_unlimited_plan_spends_no_credits_and_a_downgrade_bills_nothing(soft):
    await soft.add(50, "week", 7 * DAY)
    await soft.call("adjust", {"calls": "unlimited"}, "why")
    assert (await soft.consume(500))["stop_at"] is None
    await soft.call("unadjust")
    assert await has(soft, "available", "credits", "overage", "debt") == (50, 50, 0, 0)


async def test_a_key_adds_once_for_ever_and_only_with_the_same_arguments(world, w):
    arguments = ("calls", 50, "pack", "why", START + DAY)
    await w.call("add_credits", *arguments)
    for place, other, says in (
        (1, 51, "the amount 50"),
        (3, "another", "another reason"),
        (4, None, "the expiry 2031"),
    ):
        with key_conflict(says):
            await w.call("add_credits", *arguments[:place], other, *arguments[place + 1 :])
    await world.wait(days=1000)
    while await w.sql.fetchval("SELECT trueup.prune('30 days', 100)"):
        pass
    assert part((await w.call("add_credits", *arguments))[0], "credits", "repeated") == (0, True)
    assert (await w.add(5, "pack", quota="ever"))["credits"] == 5, "a key belongs to one quota"


async def test_spent_credits_that_are_taken_back_are_debt_which_only_credits_pay(world, soft):
    await soft.add(50, "pack")
    await soft.consume(130)
    assert [part(await soft.revoke("pack"), "credits", "debt", "repeated") for _ in range(2)] == [
        (0, 30, False),
        (0, 30, True),
    ]
    await world.go_to(RESET)
    assert await has(soft, "available", "included_left", "overage", "debt") == (200, 100, 0, 30)
    assert part(await soft.add(20, "second", DAY), "credits", "debt") == (0, 10)
    await world.wait(days=2)
    assert part(await soft.add(20, "third"), "credits", "debt") == (10, 0)
    assert await soft.lots("spent", "taken_back", "remaining") == [(0, 50, 0), (20, 0, 0), (10, 0, 10)]


async def test_a_debt_that_no_lot_has_takes_no_credits_and_hangs_no_call(world, w):
    await w.consume(1)
    await world.sql.execute("UPDATE trueup.counters SET owed = 30")
    async with asyncio.timeout(30):
        assert (await w.add(50, "pack"))["credits"] == 50


async def test_other_credits_pay_a_debt_at_once_and_get_it_back_if_the_work_is_refunded(w):
    await w.add(50, "first")
    await w.add(50, "second")
    await w.consume(100)
    await w.consume(30, "job")
    assert part(await w.revoke("first"), "credits", "debt") == (20, 0)
    assert part(await w.settle("job", 0), "credits", "included_left") == (50, 0)
    assert await w.lots("spent", "remaining") == [(0, 0), (0, 50)]


async def test_a_revocation_may_come_before_its_credits(w):
    await w.revoke("pack")
    assert await w.lots() == []
    assert part(await w.add(50, "pack"), "available", "debt", "repeated") == (100, 0, False)
    assert await w.lots("amount", "taken_back", "remaining") == [(50, 50, 0)]


async def test_overrun_is_paid_by_credits_that_come_before_its_window_ends(world, w):
    assert (await w.settle("job", 130))["debt"] == 30
    assert part(await w.add(20, "pack"), "available", "debt") == (0, 10)
    await world.go_to(RESET)
    assert part(await w.add(20, "second"), "available", "debt") == (120, 0)
    assert await w.windows("used", "from_credits", "overage") == [(130, 20, 0)]


async def test_units_go_back_to_where_they_came_from(world, w):
    await w.add(20, "week", 7 * DAY)
    await w.add(50, "pack")
    await w.consume(130, "first")
    await w.consume(30, "second")
    steps = [(125, (0, 15)), (100, (20, 20)), (10, (100, 30))]
    for amount, left in steps:
        assert part(await w.settle("first", amount), "included_left", "credits") == left
    await world.wait(days=0.5)
    assert await w.lots("spent") == [(10,), (30,)]


async def test_the_order_of_settling_does_not_decide_whether_credits_are_spent(world):
    for number, order in enumerate(itertools.permutations([("a", 20), ("b", 60), ("c", 15)])):
        w = await world.customer(f"w{number}")
        await w.subscribe()
        await w.add(50, "pack")
        await w.consume(80, "a")
        await w.consume(20, "b")
        await w.reserve(30, "c")
        for key, amount in order:
            await w.settle(key, amount)
        assert await has(w, "included_left", "credits") == (5, 50), order


async def test_credits_that_have_expired_do_not_come_back(world, w):
    await w.add(50, "day", timedelta(hours=1))
    await w.consume(50, "job")
    await world.wait(hours=2)
    assert part(await w.settle("job", 0), "available", "credits") == (100, 0)


async def test_credits_that_are_given_back_cancel_the_overage_that_came_after_them_and_no_other(soft):
    await soft.consume(130)
    await soft.add(50, "pack")
    await soft.consume(50, "job")
    await soft.consume(20)
    assert part(await soft.settle("job", 0), "overage", "credits") == (30, 30)


async def test_a_negative_amount_gives_back_the_dearest_first(soft):
    await soft.add(10, "week", 7 * DAY)
    await soft.add(20, "pack")
    await soft.consume(135)
    seen = []
    for amount in (10, 20, 100, 1000):
        await soft.consume(-amount)
        seen.append(await has(soft, "overage", "credits", "included_left"))
    assert seen == [(0, 5, 0), (0, 20, 5), (0, 25, 100), (0, 30, 100)]


async def test_a_rollback_takes_the_credits_and_their_spending_with_it(w):
    await w.add(50, "pack")
    await w.sql.execute("BEGIN")
    await w.add(5, "more")
    await w.consume(155)
    await w.sql.execute("ROLLBACK")
    assert (await has(w, "available"), await w.lots("key", "spent")) == ((150,), [("pack", 0)])


async def test_a_change_of_plan_counts_from_the_very_next_call(world, w):
    """Each step is of another table that the counter's allowance depends on."""
    stops = [(await w.consume(1))["stop_at"]]
    for change in (
        w.change(w.subscriptions[0], prices=[BUSINESS]),
        w.call("adjust", {"calls": 300}, "why", world.now + DAY),
        world.wait(sync=False, days=1),
        world.wait(sync=False, days=3),
        w.sql.execute("SELECT trueup.extend('infinity', 'why')"),
        w.sql.execute("SELECT trueup.extend(NULL, 'why')"),
        w.call("grant_plan", "team", "why"),
        w.sql.execute(
            "SELECT trueup.store_catalogue(replace(trueup.catalogue()::text, ': 100', ': 70')::jsonb, false)"
        ),
    ):
        await change
        stops.append((await w.consume(0))["stop_at"])
    assert stops == [100, 200, 300, 200, 10, 200, 10, 100, 70]


async def test_who_may_call_what_and_with_which_ids(stack):
    roles = {p: await stack.connect((await stack.role(p))[1]) for p in ("reader", "application", "cashier", "operator")}
    for id_, profile in (("'é''; --'", "cashier"), ("gen_random_uuid()", "operator"), ("7", "cashier")):
        (id_,) = await stack.sql.fetchrow(f"SELECT format('%L::%s', id, pg_typeof(id)) FROM (SELECT {id_}) AS t (id)")
        await roles[profile].execute(
            f"SELECT trueup.add_credits({id_}, 'ever', 9, 'a', 'why'), trueup.revoke_credits({id_}, 'ever', 'b', 'why')"
        )
        await roles["application"].execute(
            f"SELECT trueup.consume({id_}, 'ever', member => 'ann'),"
            f"trueup.reserve({id_}, 'ever', 2, 'k', member => 'ann'),"
            f"trueup.cap_overage({id_}, 'ever', 0), trueup.cap_member({id_}, 'ever', 'ann', 5)"
        )
        async with roles["reader"].transaction(readonly=True):
            query = f"SELECT remaining, m.* FROM trueup.credits({id_}), trueup.member_usage({id_}, 'ever') AS m"
            assert tuple(await roles["reader"].fetchrow(query)) == (8, "ann", 1, 2, 5)
    for profile, call in (
        ("application", "add_credits(7, 'ever', 1, 'b', 'why')"),
        ("application", "revoke_credits(7, 'ever', 'a', 'why')"),
        ("cashier", "grant_plan(7, 'team', 'why')"),
        ("reader", "reserve(7, 'ever', 1, 'b')"),
    ):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await roles[profile].execute(f"SELECT trueup.{call}")


async def test_bad_arguments_name_the_cause_and_count_nothing(stack):
    for call, says in (
        ("add_credits('w', 'cals', 1, 'k', 'why')", "no quota 'cals'. It has: calls, ever"),
        ("add_credits('w', NULL, 1, 'k', 'why')", "no quota NULL"),
        ("add_credits(NULL::text, 'calls', 1, 'k', 'why')", "a workspace id must have"),
        ("add_credits('w', 'calls', NULL, 'k', 'why')", "the amount is NULL"),
        ("add_credits('w', 'calls', 0, 'k', 'why')", "from 1"),
        ("add_credits('w', 'calls', -5, 'k', 'why')", "call trueup.revoke_credits"),
        ("add_credits('w', 'calls', 9007199254740992, 'k', 'why')", "up to 2^53 - 1"),
        ("add_credits('w', 'calls', 1, NULL, 'why')", "a key must have"),
        ("add_credits('w', 'calls', 1, 'k', ' ')", "a reason must have"),
        ("add_credits('w', 'calls', 1, 'k', NULL)", "a reason must have"),
        ("add_credits('w', 'calls', 1, 'k', 'why', now() - interval '1 s')", "is in the past"),
        ("add_credits('w', 'calls', 9007199254740991, n::text, 'why') FROM generate_series(1, 2) AS n", "more than"),
        ("revoke_credits('w', 'calls', '', 'why')", "a key must have"),
        ("revoke_credits('w', 'calls', 'k', NULL)", "a reason must have"),
        ("reserve('w', 'calls', -1, 'k')", "the amount is -1"),
        ("reserve('w', 'calls', NULL, 'k')", "the amount is NULL"),
        ("reserve('w', 'calls', 1, NULL)", "a key must have"),
        ("reserve('w', 'calls', 1, 'k', NULL)", "cannot last NULL"),
        ("reserve('w', 'calls', 1, 'k', '0')", "more than nothing"),
        ("reserve('w', 'calls', 1, 'k', '24 hours 1 second')", "up to 24 hours"),
        ("reserve('w', 'calls', 1, 'k', '1 month -30 days 1 second')", "up to 24 hours"),
        ("reserve('w', 'calls', 1, 'k', member => '')", "a member must have"),
        ("consume('w', 'calls', member => repeat('m', 256))", "a member must have"),
        ("settle('w', 'calls', 'k', 1, '')", "a member must have"),
        ("cap_overage('w', 'calls', -1)", "NULL for no cap"),
        ("cap_member('w', 'calls', NULL, 1)", "a member must have"),
        ("cap_member('w', 'calls', 'ann', -1)", "NULL for no cap"),
        ("member_usage('w', 'cals')", "no quota 'cals'"),
    ):
        assert says in await refused(stack.sql, call), call
    assert not await stack.sql.fetch("TABLE trueup.counters")
