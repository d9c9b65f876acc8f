"""Policy, freshness and links, with no trueup process running."""

import asyncio
from datetime import timedelta
from uuid import uuid4

import asyncpg
import pytest

from tests.harness import PAYING

TIERS = """
ignore = ["price_support"]
[plans.free]
limits = { members = 3 }
[plans.team]
prices = ["price_team_monthly"]
statuses = ["active", "trialing", "past_due"]
limits = { members = { per_seat = 2, base = 1 } }
[plans.enterprise]
products = ["prod_enterprise"]
limits = { members = "unlimited" }
"""


async def test_a_paid_plan_lapses_at_72_hours_exactly(stack):
    await stack.store("w", PAYING)
    # One message, so that statement_timestamp() is the same for the update and the read.
    at_age = (
        "DROP TABLE IF EXISTS seen; UPDATE trueup.workspaces SET synced_at = statement_timestamp() - interval '{}';"
        "CREATE TABLE seen AS SELECT * FROM trueup.entitlements UNION SELECT * FROM trueup.entitlement('w')"
    )
    await stack.sql.execute(at_age.format("71:59:59.999999"))
    (row,) = await stack.sql.fetch("SELECT * FROM seen")
    assert (row["effective_plan"], row["reason"], row["limits"]) == (
        "team",
        "subscribed",
        {"members": 25, "projects": 100},
    )
    assert row["fresh_until"] - row["synced_at"] == timedelta(hours=72)

    await stack.sql.execute(at_age.format("72:00:00"))
    (row,) = await stack.sql.fetch("SELECT * FROM seen")
    assert (row["effective_plan"], row["reason"], row["limits"]) == ("free", "stale", {"members": 3, "projects": 3})
    assert row["synced_plan"] == "team"
    await stack.store("w", PAYING)
    assert await stack.plan("w") == ("team", "subscribed")


async def test_the_window_is_72_hours_in_every_time_zone(stack):
    await stack.store("w", PAYING)
    await stack.apply('freshness = "3d"\n[plans.free]\n[plans.team]\nprices = ["price_team_monthly"]')
    await stack.sql.execute(
        "UPDATE trueup.workspaces SET synced_at = '2026-03-28 12:00Z'"
    )  # The day before summer time.
    connection = await stack.connect()
    await connection.execute("SET timezone = 'Europe/Berlin'")
    row = await connection.fetchrow("SELECT * FROM trueup.entitlement('w')")
    assert row["fresh_until"] - row["synced_at"] == timedelta(hours=72)


async def test_the_policy(stack):
    await stack.apply(TIERS)
    team, enterprise = "price_team_monthly", "price_enterprise_custom"
    for subscriptions, expected in (
        ([], ("free", "no_subscription", 3)),
        ([("trialing", team)], ("team", "subscribed", 3)),
        ([("past_due", team, 4)], ("team", "subscribed", 9)),
        ([("past_due", enterprise)], ("free", "inactive", 3)),
        ([("active", team, 2), ("active", team, 3), ("canceled", team, 50)], ("team", "subscribed", 11)),
        ([("active", team, None)], ("team", "subscribed", 3)),
        ([("active", enterprise), ("active", team)], ("enterprise", "subscribed", None)),
        ([("unpaid", enterprise), ("active", team)], ("team", "subscribed", 3)),
        ([("active", "price_new"), ("canceled", team)], ("free", "unknown_price", 3)),
        ([("canceled", "price_new")], ("free", "inactive", 3)),
        ([("active", "price_support")], ("free", "inactive", 3)),
    ):
        await stack.store("w", *subscriptions)
        row = await stack.entitlement("w")
        assert (row["effective_plan"], row["reason"], row["limits"]["members"]) == expected, subscriptions


async def test_ids_may_be_text_uuid_or_integers(stack):
    for number, (kind, value) in enumerate([("uuid", uuid4()), ("int", 7), ("bigint", 2**40), ("varchar", "it's; --")]):
        assert await stack.plan(str(value)) == ("free", "unlinked")
        revision = await stack.sql.fetchval(f"SELECT trueup.link_customer($1::{kind}, $2)", value, f"cus_{number}")
        row = await stack.sql.fetchrow(f"SELECT * FROM trueup.entitlement($1::{kind})", value)
        assert (row["workspace_id"], row["reason"], row["revision"]) == (str(value), "never_synced", revision)
        assert await stack.sql.fetchval(f"SELECT trueup.request_sync($1::{kind})", value) > revision
        await stack.sql.execute(f"SELECT trueup.unlink_customer($1::{kind})", value)
        assert await stack.plan(str(value)) == ("free", "unlinked")


async def test_a_link_is_repeatable_and_a_conflict_is_an_error(stack):
    first, second = await stack.link("w"), await stack.link("w")
    assert second > first
    for call, message in (
        ("link_customer('w', 'cus_other')", "already linked to cus_w"),
        ("link_customer('other', 'cus_w')", "already linked to workspace 'w'"),
        ("link_customer('other', 'sub_1')", "not a Stripe customer id"),
        ("link_customer('', 'cus_1')", "1 to 255 characters"),
        ("request_sync('other')", "linked to no customer"),
        ("lock_limit('w', 'gadgets')", "no resource 'gadgets'"),
    ):
        with pytest.raises(asyncpg.PostgresError, match=message):
            await stack.sql.execute(f"SELECT trueup.{call}")

    racers = await asyncio.gather(*(stack.link(f"w{n}", "cus_wanted") for n in range(8)), return_exceptions=True)
    assert sum(isinstance(result, asyncpg.UniqueViolationError) for result in racers) == 7


async def test_each_stored_change_is_announced(stack):
    heard = asyncio.Queue()
    await (await stack.connect()).add_listener("trueup_entitlements", lambda *notice: heard.put_nowait(notice[-1]))

    async def announced():
        await stack.sql.execute("NOTIFY trueup_entitlements, 'end'")
        payloads = set()
        while (payload := await heard.get()) != "end":
            payloads.add(payload)
        return payloads

    await stack.store("w", PAYING)
    assert await announced() == {"w"}
    await stack.store("w", PAYING)
    assert await announced() == set()
    await stack.age(hours=73)
    await stack.store("w", PAYING)
    assert await announced() == {"w"}, "a lapsed plan has come back"
    await stack.store("w")
    assert await announced() == {"w"}
    await stack.apply(TIERS)
    assert await announced() == {""}
