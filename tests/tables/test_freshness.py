"""Every surface agrees on who has lapsed, and on who is next."""

from datetime import UTC, datetime, timedelta

import pytest

from tables import operators, reports
from tests.harness import PAYING
from tests.tables.test_plans import NOW

HOUR = 3600


def hours_ahead(hours):
    return datetime.now(UTC) + timedelta(hours=hours)


@pytest.fixture
async def stack(stack):
    for workspace, hours in (("fresh", 30), ("lapsed", 80), ("overridden", 80)):
        await stack.store(workspace, PAYING)
        await stack.age(workspace, hours=hours)
    await operators.set_override(stack.db, "overridden", "team", None, "a deal", None)
    return stack


async def figures(stack):
    return (await reports.status(stack.db)).figures


async def test_an_overridden_payer_has_not_lapsed_for_any_command(stack):
    assert (await stack.cli("extend", "--until", "1h", "--reason", "why", "--json")).json["past_freshness"] == 1
    assert (await figures(stack))["lapsed_workspaces"] == 0
    assert "Paid workspaces that have lapsed: 1." in (await stack.cli("extend", "--clear")).out
    assert (await figures(stack))["lapsed_workspaces"] == 1
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.entitlements WHERE reason = 'stale'") == 1


async def test_a_shorter_freshness_harms_only_those_who_would_lapse(stack):
    shorter = NOW.replace("72h", "24h")
    harm = "1 paying workspace would lapse at once under the shorter freshness"
    assert (await stack.apply(shorter)).harms == [harm]
    await operators.set_override(stack.db, "fresh", "team", None, "a deal", None)
    assert (await stack.apply(shorter, dry_run=True)).harms == []
    await operators.set_override(stack.db, "fresh", None, None, None, None)
    await operators.extend(stack.db, hours_ahead(5), "an outage")
    assert (await stack.apply(shorter)).applied
    assert await stack.plans() == {"team": 3}
    await operators.extend(stack.db, None, "it is over")
    assert await stack.plan("fresh") == ("free", "stale")


async def test_the_next_lapse_follows_overrides_and_extensions(stack):
    async def hours_to_next():
        return pytest.approx((await figures(stack))["next_lapse_seconds"] / HOUR, abs=0.1)

    assert await hours_to_next() == 42
    await operators.set_override(stack.db, "overridden", None, None, None, None)
    await operators.set_override(stack.db, "overridden", "team", None, "ends soon", hours_ahead(2))
    assert await hours_to_next() == 2
    await operators.set_override(stack.db, "overridden", "team", None, "a deal", None)
    await operators.set_override(stack.db, "fresh", "team", None, "ends after its freshness", hours_ahead(50))
    assert await hours_to_next() == 50
    await operators.extend(stack.db, hours_ahead(7), "an outage")
    assert await hours_to_next() == 7

    await stack.sql.execute(
        "UPDATE trueup.workspaces SET failures = 8, error_kind = 'timeout', due_at = now(), cause = 'sweep'"
    )
    stuck = (await reports.stuck(stack.db))["timeout"]
    assert [(row.workspace_id, row.lapses_at is None) for row in stuck] == [
        ("lapsed", False),
        ("fresh", False),
        ("overridden", True),
    ]


async def test_an_import_warns_of_a_lapse_only_if_there_is_one(stack):
    query = "SELECT 'w' AS workspace_id, 'cus_w' AS customer_id, 'team' AS plan, now() - interval '80 h' AS synced_at"
    assert len((await stack.cli("import", "--query", query, "--dry-run", "--json")).json["warnings"]) == 1
    await operators.extend(stack.db, hours_ahead(5), "an outage")
    assert (await stack.cli("import", "--query", query, "--json")).json["warnings"] == []
    assert await stack.plan("w") == ("team", "subscribed")


async def test_extend_does_not_wait_for_a_catalogue_that_is_being_prepared(stack):
    await stack.store("late", PAYING)
    await stack.age("late", hours=80)
    preparing = await stack.connect()
    await preparing.execute("BEGIN; SELECT trueup.store_catalogue(trueup.catalogue(), true)")
    assert (await stack.cli("extend", "--until", "1h", "--reason", "an outage")).code == 0
    assert await stack.plan("late") == ("team", "subscribed")


async def test_with_a_freshness_of_never_no_plan_lapses_and_a_cancellation_still_counts(stack):
    plans = "[plans.free]\n[plans.team]\nprices = ['price_team_monthly']"
    assert (await stack.apply(f"freshness = 'never'\n{plans}", force=True)).applied
    await stack.store("w", PAYING)
    await stack.age(days=4000)
    assert await stack.details("w", "effective_plan", "fresh_until", "changes_at") == ("team", None, None)
    assert list(await stack.plans()) == ["team"]
    for command in (["plans", "show"], ["explain", "w"], ["doctor"], ["status"]):
        ran = await stack.cli(*command)
        assert (ran.err, "None" in ran.out.replace("request None", ""), "lapses in" in ran.out) == ("", False, False), (
            ran.out
        )
    gateway = await stack.start("gateway")
    assert await gateway.metric("trueup_next_lapse_seconds") == float("inf")
    assert await gateway.metric("trueup_lapsed_workspaces") == 0

    assert not (await stack.apply(plans)).applied, "it would lapse at once"
    await stack.store("w", ("canceled", "price_team_monthly"))
    assert await stack.plan("w") == ("free", "inactive")
