"""Dates, grace and the catalogue's further keys, for what the last release stored and beside its processes."""

from tests.feed.support import Reader, view
from tests.upgrade.conftest import CATALOGUE

WITH_GRACE = CATALOGUE + 'grace = "7d"\n'


async def test_one_scan_fills_in_the_dates_and_changes_no_plan(released, old):
    stack = released
    await stack.add("late", status="past_due")
    await stack.add("trialing", status="trialing")
    worker = await stack.start("worker", python=old)
    await stack.settle()
    worker.stop()
    plans = "SELECT workspace_id, effective_plan, limits, reason FROM trueup.entitlements ORDER BY 1"
    before, reads = await stack.sql.fetch(plans), len(stack.reads())
    assert (await stack.cli("migrate")).code == 0
    assert await stack.details("payer", "price_id", "period_end") == ("price_team_monthly", None)

    await stack.start("worker", TRUEUP_SCAN_SECONDS=600)
    await stack.scanned()
    await stack.settle()
    assert [request.customer for request in stack.reads()[reads:]] == [None]
    assert await stack.sql.fetch(plans) == before
    assert all([await stack.details("payer", "period_end"), await stack.details("trialing", "trial_end")])
    await stack.apply(WITH_GRACE)
    start, end = await stack.details("late", "period_start", "grace_until")
    assert (end - start).total_seconds() == 7 * 86400


async def test_the_last_releases_worker_keeps_the_dates_and_starts_a_grace(released, old):
    stack = released
    await stack.cli("migrate")
    await stack.apply(WITH_GRACE)
    worker = await stack.start("worker", TRUEUP_SCAN_SECONDS=600)
    await stack.scanned()
    worker.stop()
    period_end = await stack.details("payer", "period_end")
    await stack.start(python=old, TRUEUP_SCAN_SECONDS=1)
    stack.account.update_subscription("sub_payer", status="past_due")
    await stack.until("SELECT reason = 'grace' FROM trueup.entitlement('payer')")
    synced = await stack.details("payer", "synced_at")
    await stack.until("SELECT synced_at > $1 FROM trueup.entitlement('payer')", synced)
    assert period_end
    assert await stack.details("payer", "reason", "period_end") == ("grace", period_end)


async def test_the_last_release_may_not_erase_keys_that_it_does_not_know(released, old):
    stack, file = released, released.folder / "plans.toml"
    await stack.cli("migrate")
    await stack.apply(WITH_GRACE)
    file.write_text(CATALOGUE.replace("members = 3", "members = 4"))
    ran = await stack.cli("plans", "apply", file, "--force", python=old)
    assert (ran.code, "would erase" in ran.err) == (1, True)
    assert await stack.sql.fetchval("SELECT trueup.catalogue() #> '{plans,1,grace}'") == 7 * 86400
    await stack.apply(CATALOGUE)
    assert (await stack.cli("plans", "apply", file, python=old)).code == 0


async def test_the_feed_starts_with_no_upgrade_and_tells_what_the_last_release_does(released, old):
    stack, file, reader = released, released.folder / "plans.toml", Reader(released)
    await stack.cli("migrate")
    assert ("payer", "same", "team") in await reader.news("effective_plan")
    assert {row["direction"] for row in reader.rows} == {"same"}
    await stack.start(python=old)
    stack.account.cancel_subscription("sub_payer")
    await stack.settle()
    assert ("payer", "downgrade") in await reader.news()
    file.write_text(CATALOGUE.replace("members = 3", "members = 4"))
    assert (await stack.cli("plans", "apply", file, python=old)).code == 0
    assert await reader.news()
    assert reader.copy == await view(stack)
