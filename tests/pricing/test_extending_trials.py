"""Seven more trial days."""

from datetime import timedelta

import asyncpg
import pytest

from tests.console.support import CATALOGUE
from tests.customers import START, new_world, part

DAY = timedelta(days=1)


@pytest.fixture
async def w(stack):
    world = await new_world(stack, CATALOGUE.replace('lookup_keys = ["business"]', 'trial = "3d"'))
    return await world.customer()


async def extend(w, days):
    return (await w.call("extend_trial", days * DAY, "a ticket"))[0]["extend_trial"]


async def test_it_stays_the_same_trial_and_refills_nothing(w):
    await w.call("start_trial", "team")
    await w.drain("tokens")
    assert await extend(w, 7) == START + 21 * DAY
    await w.world.wait(days=20)
    assert part(await w.has(), "effective_plan", "reason", "trial_end") == ("team", "trial", START + 21 * DAY)
    assert not await w.takes(1, "tokens")
    assert (await w.call("start_trial", "team"))[0]["start_trial"] == START + 21 * DAY
    await w.world.wait(days=1)
    assert (await w.has())["effective_plan"] == "free"


async def test_after_its_end_the_days_count_from_now_and_what_was_used_stays_used(w):
    await w.call("start_trial", "team")
    await w.consume(9_000, quota="tokens")
    await w.world.wait(days=40)
    await w.consume(5, quota="tokens")
    assert await extend(w, 7) == START + 47 * DAY
    assert await w.drain("tokens") == 1_000


async def test_shortening_takes_no_time_that_has_passed(w):
    await w.call("start_trial", "team")
    await w.world.wait(days=5)
    assert await extend(w, -2) == START + 12 * DAY
    assert await extend(w, -30) == START + 5 * DAY
    assert (await w.has())["effective_plan"] == "free"
    await w.world.wait(days=5)
    assert await extend(w, -1) == START + 5 * DAY


async def test_of_two_it_is_the_one_that_gives_the_plan_or_the_last_to_end(w):
    await w.call("start_trial", "team")
    await w.call("start_trial", "business")
    assert await extend(w, 1) == START + 4 * DAY
    await w.world.wait(days=5)
    assert await extend(w, 1) == START + 15 * DAY
    await w.world.wait(days=30)
    await extend(w, 1)
    assert (await w.has())["effective_plan"] == "team"


async def test_each_refusal_says_what_to_do(w):
    with pytest.raises(asyncpg.NoDataFoundError, match="grant it the plan"):
        await extend(w, 7)
    subscription = await w.subscribe(status="trialing")
    with pytest.raises(asyncpg.NoDataFoundError, match=f"Its trial is Stripe's. Change that of {subscription} there"):
        await extend(w, 7)
    await w.call("start_trial", "team")
    for by, reason in ((None, "why"), (0 * DAY, "why"), (DAY, " ")):
        with pytest.raises(asyncpg.InvalidParameterValueError):
            await w.call("extend_trial", by, reason)


async def test_only_an_operator_may_and_the_history_and_the_feed_tell(stack):
    await stack.apply(CATALOGUE)
    await stack.sql.execute("SELECT trueup.start_trial(7, 'team'), trueup.write_feed(100)")
    call = "SELECT trueup.extend_trial(7, by => '7 days', reason => 'a ticket')"
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await (await stack.connect((await stack.role("cashier"))[1])).execute(call)
    role, url = await stack.role("operator")
    await (await stack.connect(url)).execute(call)
    assert (await stack.history("7"))[-1]["note"].startswith(f"team: a ticket (by {role}, until ")
    await stack.sql.execute("SELECT trueup.write_feed(100)")
    words = await stack.sql.fetch("SELECT trueup.what_happened(old, new) FROM trueup.changes(0)")
    assert [word for (word,) in words] == ["trial_started", "trial_changed"]
