"""`reserve`, and `settle` for a hold."""

from datetime import timedelta

import pytest

from tests.credits.support import DAY, MINUTE, RESET, has, key_conflict
from tests.customers import part
from tests.usage.support import over_limit


@pytest.mark.parametrize(("cost", "left"), [(0, (100, 0, 0)), (25, (75, 25, 0)), (110, (0, 110, 10))])
async def test_a_hold_keeps_others_out_until_the_real_cost_is_known(w, cost, left):
    assert part(await w.reserve(60, "job"), "available", "used", "held", "repeated") == (40, 0, 60, False)
    with over_limit(available=40, attempted=160, limit=100) as refusal:
        await w.reserve(100, "other")
    assert "holds" in refusal.value.hint
    assert not await w.takes(41)
    assert part(await w.usage(), "used", "stop_at") == (0, 100)
    for repeated in (False, True):
        assert part(await w.settle("job", cost), "available", "used", "debt", "held", "repeated") == (
            *left,
            0,
            repeated,
        )


async def test_a_hold_ends_by_itself_and_its_work_can_still_be_settled(world, w):
    await w.reserve(60, "died")
    await w.reserve(30, "slow", 24 * 60 * MINUTE)
    await world.wait(sync=False, minutes=15, microseconds=-1)
    assert not await w.takes(11)
    await world.wait(sync=False, microseconds=1)
    assert await has(w, "available", "held") == (70, 30)
    assert await w.takes(70)
    assert part(await w.settle("died", 20), "used", "held") == (90, 30)
    await world.wait(sync=False, hours=24)
    assert await has(w, "available", "held") == (10, 0)


async def test_a_repeat_changes_nothing_until_a_day_after_the_holds_end(world, w):
    await w.reserve(60, "job", 20 * 60 * MINUTE, "ann")
    assert part(await w.reserve(60, "job", MINUTE, "ann"), "held", "repeated") == (60, True)
    for attempt, says in (
        (w.reserve(61, "job", member="ann"), "was used for 60 calls"),
        (w.reserve(60, "job", member="bob"), "member 'ann'"),
        (w.reserve(60, "job"), "member 'ann'"),
        (w.call("settle", "calls", "job", 5, "bob"), "member 'ann'"),
        (w.call("consume", "calls", 60, "job", "ann"), "has not been settled"),
    ):
        with key_conflict(says):
            await attempt
    await world.wait(hours=43)
    assert part(await w.reserve(60, "job", member="ann"), "held", "repeated") == (0, True)
    await world.wait(hours=24)
    assert part(await w.reserve(61, "job", member="ann"), "held", "repeated") == (61, False)


async def test_settling_for_nothing_frees_the_key(w):
    await w.reserve(60, "job")
    await w.settle("job", 0)
    assert part(await w.reserve(70, "job"), "held", "repeated") == (70, False)


async def test_an_estimate_spends_no_credits_and_causes_no_overage(soft):
    await soft.add(50, "pack")
    await soft.reserve(200, "job")
    await soft.consume(30)
    assert part(await soft.settle("job", 70), "included_left", "credits", "overage") == (0, 50, 0)


async def test_a_hold_belongs_to_its_window_and_keeps_it_open(world, soft):
    await world.go_to(RESET - MINUTE)
    await soft.consume(90)
    await soft.reserve(60, "job")
    await world.go_to(RESET)
    assert (await has(soft, "available", "held"), await soft.windows("closed")) == ((200, 0), [(False,)])
    assert part(await soft.settle("job", 40), "used", "available") == (0, 200)
    assert await soft.windows("used", "overage", "closed") == [(130, 30, True)]


async def test_credits_that_a_hold_needs_stay_held_in_the_next_window(world, w):
    await w.add(50, "soon", 40 * DAY)
    await world.go_to(RESET - MINUTE)
    await w.consume(80)
    await w.reserve(60, "job")
    await world.go_to(RESET)
    assert await has(w, "available", "held") == (110, 40)
    await w.consume(110)
    assert part(await w.settle("job", 60), "available", "credits", "held") == (0, 0, 0)
    assert await w.windows("used", "from_credits") == [(140, 40), (110, 10)]


async def test_credits_that_expire_during_the_work_still_pay_for_it(world, soft):
    await soft.consume(100)
    await soft.add(50, "hour", timedelta(hours=1))
    await world.wait(minutes=59)
    await soft.reserve(50, "job")
    await world.wait(minutes=5)
    assert part(await soft.settle("job", 45), "overage", "credits", "debt") == (0, 0, 0)
    assert (await soft.settle("later", 5))["overage"] == 5


async def test_a_stream_may_settle_as_it_goes(w):
    await w.add(500, "pack")
    await w.reserve(600, "stream")
    for so_far in range(50, 400, 50):
        await w.settle("stream", so_far)
    assert part(await w.settle("stream", 120), "used", "credits", "held") == (120, 480, 0)
