"""The feed's `credits` and `window` rows. Tokens warn below 30."""

from tests.credits.support import DAY, MINUTE, RESET, news, write_feed
from tests.customers import START

LOT = ("event", "key", "units", "available")
WINDOW = ("used", "overage")


async def warnings(world):
    return [available for event, available in await news(world, "credits", "event", "available") if event == "low"]


async def test_a_lots_life(world, w):
    await w.add(50, "week", 7 * DAY)
    await w.add(50, "week", 7 * DAY)
    await w.add(5, "spent", DAY)
    await w.add(30, "pack")
    await w.consume(25)
    await w.revoke("pack")
    assert await news(world, "credits", *LOT) == [
        ("added", "week", 50, 150),
        ("added", "spent", 5, 155),
        ("added", "pack", 30, 185),
        ("taken_back", "pack", 30, 130),
    ]
    await world.wait(days=6)
    assert await news(world, "credits") == []
    await world.wait(days=1)
    assert await news(world, "credits", *LOT, "expires_at") == [
        ("expired", "week", 30, 100, (START + 7 * DAY).isoformat())
    ]
    assert await news(world, "credits") == []


async def test_it_warns_once_for_each_fall(world, w):
    for amount in (70, 1, 1):
        await w.consume(amount, quota="tokens")
    assert await warnings(world) == [29]
    await w.add(1, "too few", quota="tokens")
    await w.consume(1, quota="tokens")
    assert await warnings(world) == []
    for key in "ab":
        await w.add(50, key, quota="tokens")
        await w.consume(50, quota="tokens")
    assert await warnings(world) == [28, 28]
    await world.go_to(RESET)
    await w.reserve(120, "job", quota="tokens")
    assert await warnings(world) == [8]


async def test_holds_near_the_threshold_warn_once_and_the_real_fall_once_more(world, w):
    for job in "abcdefgh":
        await w.reserve(20 if job == "h" else 30, job, quota="tokens")
        await w.settle(job, 10, "tokens")
    assert await warnings(world) == [20, 20]


async def test_a_workspace_that_was_never_above_is_not_warned(world):
    await (await world.customer()).consume(5, quota="tokens")
    assert await warnings(world) == []


async def test_a_fall_without_a_call_warns_once_whoever_sees_it_first(world, w, soft):
    for each in (w, soft):
        await each.consume(90, quota="tokens")
        await each.add(50, "day", DAY, "tokens")
    assert await warnings(world) == [10, 10]
    await world.wait(days=1)
    await soft.consume(1, quota="tokens")
    assert sorted(await warnings(world)) == [9, 10]
    await w.consume(1, quota="tokens")
    assert await warnings(world) == []

    await world.go_to(RESET)
    await w.consume(1, quota="tokens")
    await w.change(w.subscriptions[0], "canceled")
    assert await warnings(world) == [9]


async def test_a_window_with_overage_is_told_when_it_closes_and_when_it_changes(world, w, soft):
    await world.go_to(RESET - MINUTE)
    await w.consume(100)
    await soft.consume(150, "job")
    await soft.reserve(20, "slow")
    await world.go_to(RESET)
    assert await news(world, "window") == []
    await soft.settle("slow", 10)
    assert await news(world, "window", *WINDOW, "quota", "ends_at") == [(160, 60, "calls", RESET.isoformat())]
    await world.wait(hours=1)
    assert await news(world, "window") == []
    await soft.settle("job", 50)
    assert await news(world, "window", *WINDOW) == [(60, 0)]
    first, second = await w.sql.fetch("SELECT old, new FROM trueup.changes(0) WHERE kind = 'window'")
    assert (first["old"], second["old"], second["new"]["window_id"]) == (None, first["new"], first["new"]["window_id"])
    await world.wait(days=2)
    await write_feed(world)
    assert not await w.sql.fetch("TABLE trueup.reminders")


async def test_a_window_closes_when_its_last_hold_runs_out(world, soft):
    await world.go_to(RESET - MINUTE)
    await soft.consume(150)
    await soft.reserve(20, "died")
    await world.go_to(RESET + 13 * MINUTE)
    assert await news(world, "window") == []
    await world.wait(minutes=1)
    assert await news(world, "window", *WINDOW) == [(150, 50)]


async def test_a_window_that_stripe_ends_early_is_told_at_once(world, soft):
    await soft.consume(150)
    await write_feed(world)
    soft.account.renew_subscription(soft.subscriptions[0])
    await soft.sync()
    assert await news(world, "window", *WINDOW) == [(150, 50)]


async def test_a_call_that_commits_after_its_window_was_told_is_told_too(stack, world, soft):
    await world.go_to(RESET - MINUTE)
    await soft.consume(150)
    slow = await stack.connect()
    await slow.execute(f"BEGIN; SET test.now = '{world.now}'; SELECT trueup.consume('soft', 'calls', 7)")
    await world.go_to(RESET)
    assert await news(world, "window", *WINDOW) == [(150, 50)]
    await slow.execute("COMMIT")
    await world.wait(seconds=2)
    assert await news(world, "window", *WINDOW) == [(157, 57)]
