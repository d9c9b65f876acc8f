"""What the figures, and so the dashboards and alerts, make of add-ons, graces, trials and grants."""

from datetime import timedelta

import pytest

from tables import operators, reports
from tables.queue import Priority
from tests.pricing.support import CATALOGUE, DAY, store

TEAM = {"price_team_monthly": 1}


async def figures(stack, *names):
    found = (await reports.status(stack.db)).figures
    return [found[name] for name in names]


async def test_who_is_in_grace_and_in_trial(stack):
    await store(stack, "grace", ("past_due", TEAM))
    await store(stack, "grace_over", ("past_due", TEAM), began=8 * DAY)
    await store(stack, "trialing", ("trialing", TEAM))
    await store(stack, "bought", ("active", TEAM))
    await stack.sql.execute("SELECT trueup.start_trial(w, 'team') FROM unnest('{a,b,over,bought}'::text[]) AS w")
    await stack.sql.execute("UPDATE trueup.grants SET until = now() WHERE workspace_id = 'over'")
    gateway = await stack.start("gateway")
    assert await gateway.metric("trueup_grace_workspaces") == 1
    assert [await gateway.metric("trueup_trial_workspaces", source=s) for s in ("stripe", "application")] == [1, 2]


async def test_a_trial_that_ends_is_no_downgrade_to_page_for(stack):
    await stack.apply(CATALOGUE.replace('grace = "7d"', ""))
    await stack.add("payer")
    await stack.add("canceled", "paused", "declined", "deleted", status="trialing")
    await stack.start()
    await stack.settle()
    for status in ("canceled", "paused"):
        stack.account.update_subscription(f"sub_{status}", status=status)
    stack.account.renew_subscription("sub_declined", fail=True)
    stack.account.delete_customer("cus_deleted")
    stack.account.cancel_subscription("sub_payer")
    await stack.settle()
    assert (await stack.plans(), await figures(stack, "downgrades_last_hour")) == ({"free": 5}, [1])


async def test_nor_is_one_that_ends_through_a_grace_unless_it_was_once_paid_for(stack):
    await stack.add("never", "once", status="trialing")
    await stack.start()
    stack.account.renew_subscription("sub_once")
    for change in (lambda s: stack.account.renew_subscription(s, fail=True), stack.account.cancel_subscription):
        await stack.settle()
        change("sub_never")
        change("sub_once")
    await stack.settle()
    assert (await stack.plans(), await figures(stack, "downgrades_last_hour")) == ({"free": 2}, [1])
    assert (await stack.history("never"))[-1]["note"] == "after a trial, sub_never is canceled"


async def test_an_add_on_alone_is_swept_and_watched_like_a_paid_plan(stack):
    await store(stack, "w", ("active", {"price_sso": 1}))
    await stack.age(hours=70)
    assert await figures(stack, "paid_workspaces", "next_lapse_seconds") == [1, pytest.approx(7200, abs=300)]
    await stack.age(hours=3)
    assert (await stack.plan("w"), await figures(stack, "lapsed_workspaces")) == (("free", "stale"), [1])
    await stack.sql.execute("SELECT trueup.sweep($1, $2)", timedelta(hours=1), 10)
    assert (await stack.queued("w"))["priority"] == Priority.PAID
    await store(stack, "w", ("canceled", {"price_sso": 1}))
    assert (await figures(stack, "paid_workspaces"), await stack.history("w")) == ([0], [])


async def test_a_payer_whom_a_grant_covers_has_not_lapsed(stack):
    await store(stack, "w", ("active", TEAM))
    await stack.age(hours=80)
    await stack.sql.execute("SELECT trueup.grant_plan('w', 'team', 'why', now() + '5 hours')")
    assert await figures(stack, "lapsed_workspaces", "next_lapse_seconds") == [0, pytest.approx(5 * 3600, abs=300)]
    await operators.revoke_plan(stack.db, "w", "team")
    assert await figures(stack, "lapsed_workspaces") == [1]
