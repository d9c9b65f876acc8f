"""The limit holds against what the application's role can run, and gives way to `suspend_limits` alone."""

import re

import asyncpg
import pytest

from tests.usage.support import over_limit, table, used

FLOOD = "INSERT INTO projects SELECT 'w' FROM generate_series(1, 500)"
SETTINGS = "generate_series(0, 255) AS n, concat('trueup.passes_', lpad(to_hex(n), 2, '0')) AS setting"
PASSES = f"SELECT string_agg(current_setting(setting, true), '') FROM {SETTINGS}"
# Sets each new row's xmax before its trigger fires, which leaves the command out of the pass.
LOCKING = " RETURNING pg_temp.meanwhile('SELECT FROM projects FOR KEY SHARE', false)"
# Runs what it is given in the middle of another statement. Any role can make a temporary function.
HELPERS = f"""
    CREATE FUNCTION pg_temp.replay(passes text) RETURNS void LANGUAGE sql AS $$
        SELECT set_config(setting, passes, true) FROM {SETTINGS}
    $$;
    CREATE FUNCTION pg_temp.meanwhile(statements text, undo boolean) RETURNS boolean LANGUAGE plpgsql AS $$
    DECLARE
        passes text;
    BEGIN
        IF NOT undo THEN
            EXECUTE statements;
            RETURN true;
        END IF;
        BEGIN
            EXECUTE statements;
            passes := ({PASSES});
            RAISE no_data_found;
        EXCEPTION WHEN no_data_found THEN
            PERFORM pg_temp.replay(passes);
            RETURN true;
        END;
    END $$
"""


@pytest.fixture
async def application(stack, partitioned):
    name, url = await stack.role("application")
    await stack.sql.execute(
        f"ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {name}; {table('projects', 'w text, n int', partitioned)}"
        f"GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA public TO {name};"
        f"CREATE SCHEMA own; GRANT ALL ON SCHEMA own TO {name};"
        "SELECT trueup.enforce_limit('projects', 'w', 'projects')"
    )
    connection = await stack.connect(url)
    await connection.execute(HELPERS)
    return connection


async def test_no_setting_lifts_it(stack, application):
    sources = await stack.sql.fetchval(
        "SELECT string_agg(pg_get_functiondef(oid), '') FROM pg_proc WHERE pronamespace::regnamespace::text ^@ 'trueup'"
    )
    last_releases = await stack.sql.fetchval("SELECT 'trueup.passes_' || md5(guard) FROM trueup.enforced_limits")
    settings = {last_releases, *re.findall(r"(?:current_setting|set_config|statement_is)\('(trueup\.\w+)'", sources)}
    assert {"trueup.updating", "trueup.deleting", "trueup.may_be_suspended"} < settings
    for value in ("'on'", """'{"w": 1000}'""", "(statement_timestamp() - now())::text", "pg_current_xact_id()::text"):
        sets = ", ".join(f"set_config('{name}', {value}, true)" for name in settings)
        with over_limit(attempted=500):
            await application.execute(f"SELECT {sets}; {FLOOD}")


async def test_a_pass_cannot_be_used_again(application, partitioned):
    for ending in ("", LOCKING):
        await application.execute(f"BEGIN; INSERT INTO projects VALUES ('w'){ending}")
        passes = await application.fetchval(PASSES)
        assert bool(passes) == partitioned
        await application.execute("SELECT pg_temp.replay($1)", passes)
        with over_limit(attempted=6):
            await application.execute(FLOOD.replace("500", "5") + ending)
        await application.execute("ROLLBACK")


@pytest.mark.parametrize(
    ("inner", "undo"),
    [("DELETE FROM projects; INSERT INTO projects VALUES ('w')", True), ("UPDATE projects SET region = 'us'", False)],
    ids=["room that is rolled back", "a move"],
)
@pytest.mark.parametrize("locked", [False, True])
async def test_a_statement_within_another_vouches_for_none_of_its_rows(application, inner, undo, locked):
    if not undo:
        inner += " WHERE n = 1"
    if locked:
        inner = f"SELECT FROM projects FOR UPDATE; {inner}{LOCKING}"
    with over_limit(attempted=20):
        await application.execute(
            "INSERT INTO projects SELECT 'w', n FROM generate_series(1, 20) AS n "
            "RETURNING CASE WHEN n = 20 THEN pg_temp.meanwhile($1, $2) END",
            inner,
            undo,
        )


async def test_nor_do_shadowed_names_or_other_ways_to_write(stack, application, partitioned):
    await application.execute("""
        CREATE FUNCTION own.never(bigint, bigint) RETURNS boolean RETURN false;
        CREATE FUNCTION own.never(numeric, bigint) RETURNS boolean RETURN false;
        CREATE FUNCTION own.never(text, text) RETURNS boolean RETURN false;
        CREATE OPERATOR own.> (function = own.never, leftarg = bigint, rightarg = bigint);
        CREATE OPERATOR own.> (function = own.never, leftarg = numeric, rightarg = bigint);
        CREATE OPERATOR own.<> (function = own.never, leftarg = text, rightarg = text);
        CREATE FUNCTION own.strpos(text, text) RETURNS integer RETURN 1;
        CREATE TEMPORARY TABLE added (LIKE projects); CREATE TEMPORARY TABLE pg_proc (LIKE pg_catalog.pg_proc);
        SET search_path = own, pg_temp, public, pg_catalog
    """)
    target = "projects_eu" if partitioned else "projects"
    for statement in (
        FLOOD,
        f"WITH direct AS ({FLOOD.replace('projects', target)}) UPDATE projects SET region = 'us'",
        "MERGE INTO projects USING generate_series(1, 500) ON false WHEN NOT MATCHED THEN INSERT VALUES ('w')",
        "INSERT INTO projects SELECT generate_series(1, 500); UPDATE projects SET w = 'w', region = 'us'",
    ):
        with over_limit(attempted=500):
            await application.execute(statement)


async def test_the_application_can_neither_suspend_limits_nor_reach_the_secret(stack, application, partitioned):
    secret = await stack.sql.fetchval("SELECT oid FROM pg_class WHERE relname LIKE '%\\_writes'")
    assert bool(secret) == partitioned
    for statement in (
        "SELECT trueup.suspend_limits()",
        "INSERT INTO trueup.suspensions VALUES (pg_current_xact_id(), now())",
        "SET session_replication_role = replica",
        *([f"SELECT setval({secret}, 5)", f"SELECT pg_sequence_last_value({secret})"] if secret else []),
    ):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await application.execute(statement)
    await application.execute("INSERT INTO projects VALUES ('w')")
    assert not secret or await stack.sql.fetchval("SELECT pg_sequence_last_value($1::oid)", secret) > 10**12


async def test_suspending_lets_one_transaction_through_and_no_other(stack, application):
    name, url = await stack.role("migrations")
    await stack.sql.execute(f"GRANT INSERT ON projects TO {name}")
    migration = await stack.connect(url)
    await migration.execute("BEGIN; SAVEPOINT s; SELECT trueup.suspend_limits(); ROLLBACK TO s")
    with over_limit():
        await migration.execute(FLOOD)
    await migration.execute("ROLLBACK; BEGIN")
    assert await migration.fetchval("SELECT trueup.suspend_limits() AND trueup.suspend_limits()")
    await migration.execute(f"SET CONSTRAINTS ALL IMMEDIATE; {FLOOD}")
    with over_limit(attempted=500):
        await application.execute(FLOOD)
    await migration.execute("COMMIT")
    with over_limit(attempted=501):
        await migration.execute("INSERT INTO projects VALUES ('w')")
    assert await used(application, "projects") == 500
