"""When a grace begins, and what does and does not begin it again."""

from tables import reports
from tests.pricing.support import CATALOGUE, DAY, store
from tests.pricing.test_time import is_in


async def become(stack, status, **options):
    await store(stack, "w", (status, {"price_team_monthly": 1}), **options)
    return await stack.details("w", "grace_until")


async def test_it_begins_when_the_change_is_stored_and_only_active_clears_it(stack):
    await become(stack, "active")
    end = await become(stack, "past_due", began=20 * DAY)
    assert is_in(end, 7 * DAY)
    assert await become(stack, "past_due", began=DAY) == end, "a further invoice"
    await stack.sql.execute("SELECT trueup.unlink_customer('w')")
    assert await stack.details("w", "grace_until") is None
    assert await become(stack, "past_due") == end
    assert await become(stack, "unpaid") is None
    assert await become(stack, "past_due") == end
    await become(stack, "active")
    assert await become(stack, "past_due") > end


async def test_first_seen_so_it_begins_with_the_period(stack):
    assert is_in(await become(stack, "past_due", began=5 * DAY), 2 * DAY)
    await store(stack, "late", ("past_due", {"price_team_monthly": 1}), began=8 * DAY)
    assert (await stack.plan("late"), await stack.history("late")) == (("free", "inactive"), [])
    await store(stack, "test_clock", ("past_due", {"price_team_monthly": 1}), began=-90 * DAY)
    assert is_in(await stack.details("test_clock", "grace_until"), 7 * DAY)


async def test_a_new_length_counts_from_the_same_stamp(stack):
    await become(stack, "past_due", began=5 * DAY)
    shorter = CATALOGUE.replace('"7d"', '"3d"')
    assert (await stack.apply(shorter)).harms == [
        "1 paying workspace would get a lower plan or a lower limit",
        "1 paying workspace would lose a feature, or part of one",
    ]
    await stack.apply(shorter, force=True)
    assert await stack.plan("w") == ("free", "inactive")
    await stack.apply(CATALOGUE.replace('"7d"', '"30d"'))
    assert is_in(await stack.details("w", "grace_until"), 25 * DAY)


async def test_the_scan_brings_the_end_into_the_history_and_calls_it_no_drift(stack):
    await stack.apply(CATALOGUE.replace('"7d"', '"1s"'))
    await stack.add("w")
    await stack.start(TRUEUP_SCAN_SECONDS=0.5)
    await stack.settle()
    stack.account.renew_subscription("sub_w", fail=True)
    await stack.until("SELECT plan IS NULL FROM trueup.workspaces")
    assert [(row["cause"], row["new_plan"]) for row in await stack.history("w")] == [("link", "team"), ("scan", "free")]
    assert await stack.services[0].metric("trueup_drift_total", found_by="scan") == 0
    assert (await reports.status(stack.db)).figures["downgrades_last_hour"] == 1
