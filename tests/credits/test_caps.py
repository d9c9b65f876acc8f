"""The customer's own bounds: on overage, and on a member."""

from tests.credits.support import MINUTE, RESET, has
from tests.customers import part
from tests.usage.support import over_limit


async def members(customer):
    return [tuple(row.values()) for row in await customer.call("member_usage", "calls")]


async def test_a_cap_bounds_the_overage_of_each_window_until_it_is_removed(world, soft):
    await soft.add(5, "pack")
    assert (await soft.call("cap_overage", "calls", 30))[0]["available"] == 135
    with over_limit(bound="overage_cap", available=135, limit=135) as refusal:
        await soft.consume(136)
    assert refusal.value.message == "the workspace has capped its overage at 30 calls"
    assert await soft.drain() == 135
    await world.wait(days=1000)
    while await soft.sql.fetchval("SELECT trueup.prune('30 days', 100)"):
        pass
    assert await soft.drain() == 130
    await soft.call("cap_overage", "calls", None)
    assert await soft.drain() == 70


async def test_a_cap_can_only_lower_what_the_plan_allows(w, soft):
    for customer, available in ((w, 100), (soft, 200)):
        await customer.call("cap_overage", "calls", 1000)
        with over_limit(bound="plan", available=available):
            await customer.consume(available + 1)


async def test_a_cap_ends_a_quota_that_has_no_end_and_nothing_past_it_is_billed(soft):
    await soft.call("adjust", {"calls": {"included": 100}}, "why")
    await soft.call("cap_overage", "calls", 30)
    assert (await soft.usage())["stop_at"] == 130
    await soft.reserve(130, "job")
    assert part(await soft.settle("job", 170), "overage", "debt") == (30, 40)
    assert part(await soft.settle("job", 140), "overage", "debt") == (30, 10)


async def test_a_cap_that_is_set_during_the_work_does_not_make_it_free(soft):
    await soft.reserve(150, "job")
    await soft.call("cap_overage", "calls", 0)
    assert part(await soft.settle("job", 150), "overage", "debt", "available") == (50, 0, 0)


async def test_a_members_cap_bounds_what_they_use_and_hold_in_each_window(world, w):
    assert await w.call("cap_member", "calls", "ann", 30) == [{"member": "ann", "used": 0, "held": 0, "cap": 30}]
    await w.call("consume", "calls", 10, None, "ann")
    await w.reserve(15, "job", member="ann")
    await w.call("consume", "calls", 40, "bob's", "bob")
    with over_limit(bound="member_cap", member="ann", available=5, limit=30, attempted=31):
        await w.reserve(6, "more", member="ann")
    with over_limit(bound="plan", available=35):
        await w.call("consume", "calls", 36, None, "bob")
    assert await members(w) == [("ann", 10, 15, 30), ("bob", 40, 0, None)]

    await w.settle("job", 25)
    await w.settle("bob's", 0)
    assert await members(w) == [("ann", 35, 0, 30)]
    with over_limit(bound="member_cap", available=0):
        await w.call("consume", "calls", 1, None, "ann")
    await world.go_to(RESET)
    await w.call("consume", "calls", 30, None, "ann")
    await w.call("cap_member", "calls", "ann", None)
    await w.call("consume", "calls", 30, None, "ann")
    assert (await members(w), await has(w, "used")) == ([("ann", 60, 0, None)], (60,))


async def test_a_members_hold_ends_by_itself_and_a_late_settlement_counts_in_its_own_window(world, w):
    await w.call("cap_member", "calls", "ann", 30)
    await world.go_to(RESET - 20 * MINUTE)
    await w.reserve(30, "died", member="ann")
    await world.wait(minutes=15)
    await w.reserve(30, "late", member="ann")
    await world.go_to(RESET)
    await w.settle("late", 30)
    await w.consume(4, "nobody's")
    await w.call("settle", "calls", "nobody's", 5, "bob")
    assert await members(w) == [("ann", 0, 0, 30), ("bob", 5, 0, None)]
