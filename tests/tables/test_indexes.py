"""Indexes that `migrate` adds to tables which are large by then."""

import asyncio

import pytest

from tables import indexes, migrate
from tests.harness import until
from tests.tables.test_installing import program

WAITING = "SELECT pid FROM pg_stat_progress_create_index WHERE datname = current_database() AND phase ~ '^waiting'"
IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('trueup.history_by_customer')"


@pytest.fixture
async def stack(stack):
    """As before an upgrade, with a long history."""
    await stack.sql.execute("""
        DROP INDEX trueup.history_by_customer, trueup.subscription_owners_by_customer;
        INSERT INTO trueup.history (workspace_id, customer_id, direction, cause)
        SELECT 'w' || n, 'cus_' || n, 'same', 'link' FROM generate_series(1, 10000) AS n;
        UPDATE trueup.definitions SET checksum = 'of another build'
    """)
    return stack


async def hold_a_snapshot(stack):
    """As a report on the application's own tables does. A concurrent build cannot end before it."""
    report = await stack.connect()
    await report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    return report


async def test_the_application_writes_during_a_build_and_a_second_runner_waits(stack):
    report, application = await hold_a_snapshot(stack), await stack.connect()
    first = stack.spawn_command("migrate")
    await stack.until(WAITING)
    assert await migrate.pending(stack.db) == []
    assert [index.name for index in await indexes.missing(stack.db)] == ["history_by_customer"]
    await application.execute("SET lock_timeout = '1s'; SELECT trueup.grant_plan('w', 'team', 'why')")

    second = stack.spawn_command("migrate")
    await until(lambda: "Waiting for another" in second.output() or not second.running or "Build" in second.output())
    await report.execute("COMMIT")
    assert [await asyncio.to_thread(each.wait, 60) for each in (first, second)] == [0, 0]
    assert ["Building the index" in each.output() for each in (first, second)] == [True, False]
    assert await stack.sql.fetchval(IS_VALID)


async def test_a_build_that_was_interrupted_is_reported_and_made_again(stack):
    report = await hold_a_snapshot(stack)
    migrating = stack.spawn_command("migrate")
    await stack.sql.execute("SELECT pg_cancel_backend($1)", await stack.until(WAITING))
    assert await asyncio.to_thread(migrating.wait, 60) == 1
    assert "history_by_customer was not built. Run `trueup migrate` again" in migrating.output()
    await report.execute("COMMIT")
    assert await stack.sql.fetchval(IS_VALID) is False
    assert "`trueup migrate` did not finish. Run it again." in (await stack.cli("doctor")).out
    assert (await stack.cli("migrate")).code == 0
    assert await stack.sql.fetchval(IS_VALID)


async def test_a_dry_run_prints_the_builds_too(stack):
    script = (await stack.cli("migrate", "--dry-run")).out
    await program("psql", "-v", "ON_ERROR_STOP=1", stack.url, given=script)
    assert await indexes.missing(stack.db) == []


async def test_the_installation_script_leaves_none_to_build(bare_stack):
    await bare_stack.sql.execute(migrate.installation_script(None))
    assert await indexes.missing(bare_stack.db) == []
