"""Each thing that ends with time, on both sides of its moment, with no process running."""

from datetime import UTC, datetime, timedelta

import pytest

from tables import operators
from tests.pricing.support import CATALOGUE, DAY, INSTANT, set_clock, store

TEAM = ("active", {"price_team_monthly": 1})
SOON = "now() + interval '2 days'"


async def both_sides(stack, *columns):
    """What `w` has just before `changes_at`, and from then on."""
    moment, sides = await stack.details("w", "changes_at"), []
    for at in (moment - INSTANT, moment):
        await set_clock(stack, at)
        row = await stack.details("w")
        assert (
            dict(await stack.sql.fetchrow("SELECT * FROM trueup.entitlement_details WHERE workspace_id = 'w'")) == row
        )
        assert (await stack.entitlement("w")).items() <= row.items()
        sides.append(tuple(row[column] for column in columns))
    return sides


def is_in(moment, duration):
    return abs(moment - datetime.now(UTC) - duration) < timedelta(minutes=10)


async def test_freshness(stack):
    await store(stack, "w", TEAM)
    assert is_in(await stack.details("w", "changes_at"), timedelta(hours=72))
    assert await both_sides(stack, "effective_plan", "reason") == [("team", "subscribed"), ("free", "stale")]
    assert await stack.details("w", "changes_at") is None


async def test_an_add_on_lapses_under_a_grant_that_stays(stack):
    await store(stack, "w", ("active", {"price_pack": 2}))
    await operators.grant_plan(stack.db, "w", "team", "for life", None, None)
    assert await both_sides(stack, "effective_plan", "reason", "limits", "addons") == [
        ("team", "granted", {"members": 25, "projects": 120}, {"pack": 2}),
        ("team", "stale", {"members": 25, "projects": 100}, {}),
    ]


async def test_a_grace_ends_in_the_next_best_subscription(stack):
    await store(stack, "w", ("past_due", {"price_business": 1}), TEAM, began=6 * DAY)
    end = await stack.details("w", "grace_until")
    assert is_in(end, DAY)
    assert await both_sides(stack, "effective_plan", "reason", "subscription_id", "price_id", "grace_until") == [
        ("business", "grace", "sub_w_0", "price_business", end),
        ("team", "subscribed", "sub_w_1", "price_team_monthly", None),
    ]


async def test_the_grace_of_an_add_ons_own_subscription(stack):
    await store(stack, "w", TEAM, ("past_due", {"price_pack": 1}), began=6 * DAY)
    assert is_in(await stack.details("w", "changes_at"), DAY)
    assert await both_sides(stack, "reason", "addons") == [("subscribed", {"pack": 1}), ("subscribed", {})]


async def test_a_trial(stack):
    end = await stack.sql.fetchval("SELECT trueup.start_trial('w', 'team')")
    assert is_in(end, 14 * DAY)
    assert await both_sides(stack, "effective_plan", "reason", "quotas", "trial_end") == [
        ("team", "trial", {"api_calls": 5000}, end),
        ("free", "unlinked", {"api_calls": 1000}, None),
    ]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (f"grant_plan('w', 'team', 'why', {SOON})", "granted"),
        (f"set_override('w', 'team', NULL, 'why', {SOON})", "override"),
    ],
)
async def test_a_grant_and_an_override(stack, call, reason):
    await stack.sql.execute(f"SELECT trueup.{call}")
    assert is_in(await stack.details("w", "changes_at"), 2 * DAY)
    assert await both_sides(stack, "effective_plan", "reason") == [("team", reason), ("free", "unlinked")]


async def test_an_adjustment(stack):
    await stack.sql.execute(f"SELECT trueup.adjust('w', $1, 'why', {SOON})", {"members": 9, "sso": True})
    assert await stack.sql.fetchval("SELECT trueup.has_feature('w', 'sso')")
    assert [limits["members"] for (limits,) in await both_sides(stack, "limits")] == [9, 3]
    assert not await stack.sql.fetchval("SELECT trueup.has_feature('w', 'sso')")


async def test_an_end_that_something_higher_hides_is_no_change(stack):
    await store(stack, "w", TEAM)
    await stack.sql.execute(
        f"SELECT trueup.grant_plan('w', 'business', 'why', seats => 1), trueup.grant_plan('w', 'team', 'why', {SOON}),"
        f"trueup.start_trial('w', 'team'), trueup.adjust('w', '{{\"members\": 9}}', 'why', {SOON}, 'team')"
    )
    assert await stack.details("w", "changes_at") is None


async def test_all_of_them_follow_the_real_clock_and_no_setting(stack):
    await stack.apply(CATALOGUE.replace('"14d"', '"1s"').replace('"7d"', '"1s"'))
    await store(stack, "grace", ("past_due", {"price_team_monthly": 1}), began=None)
    await stack.sql.execute(
        "SELECT trueup.start_trial('trial', 'team'), trueup.grant_plan('grant', 'team', 'why', now() + '1 s'),"
        "trueup.adjust('adjusted', '{\"members\": 9}', 'why', now() + '1 s')"
    )
    await stack.until("SELECT bool_and(limits -> 'members' = '3') AND count(*) = 4 FROM trueup.entitlements")
    application = await stack.connect((await stack.role("application"))[1])
    await application.execute("SET trueup.moment = '2020-01-01'")
    assert await application.fetchval("SELECT trueup.lock_limit('trial', 'members')") == 3
    assert await application.fetchval("SELECT effective_plan FROM trueup.entitlement_details('trial')") == "free"
