"""Migrations, today's functions and views, and the legal states of a row."""

import asyncio
import re

import asyncpg
import pytest

from tables import migrate
from tests.docs.markdown import ROOT
from tests.harness import PAYING, until


async def test_migrations_are_safe_at_once_and_twice_without_a_superuser(bare_stack):
    stack = bare_stack
    assert not await stack.sql.fetchval("SELECT rolsuper FROM pg_roles WHERE rolname = current_user")
    applied = await asyncio.gather(*(migrate.migrate(stack.db) for _ in range(6)))
    assert sorted(len(each.applied) for each in applied) == [0] * 5 + [migrate.LATEST + 1]
    again = await stack.cli("migrate")
    assert (again.code, again.out) == (0, f"The schema is at version {migrate.LATEST}.\n")
    assert await stack.sql.fetchval("SELECT array_agg(extname::text) FROM pg_extension") == ["plpgsql"]


def test_migrations_are_numbered_without_gaps():
    assert [int(migration.name[:4]) for migration in migrate.MIGRATIONS] == list(range(1, migrate.LATEST + 1))


async def test_a_process_refuses_an_unready_database_and_names_the_fix(bare_stack):
    stack = bare_stack

    async def refusal(role, **settings):
        service = stack.spawn(role, **settings)
        assert await asyncio.to_thread(service.wait) == 1
        return service.output()

    await stack.sql.execute("CREATE SCHEMA trueup; CREATE TABLE trueup.migrations (version int, name text)")
    for version, step in enumerate(migrate.MIGRATIONS[:-1], 1):
        await stack.sql.execute(f"{step.sql}; INSERT INTO trueup.migrations VALUES ({version})")
    assert f"needs version {migrate.LATEST}. Run `trueup migrate`." in await refusal("gateway")
    assert migrate.MIGRATIONS[-1].sql in (printed := (await stack.cli("migrate", "--dry-run")).out)
    assert migrate.DEFINITIONS.sql in printed
    assert await migrate.version(stack.db) == migrate.LATEST - 1
    await migrate.migrate(stack.db)
    assert "Run `trueup plans apply FILE`" in await refusal("worker")
    serializable = f"{stack.url}?default_transaction_isolation=serializable"
    assert "SET default_transaction_isolation" in await refusal("gateway", DATABASE_URL=serializable)

    await stack.sql.execute("INSERT INTO trueup.migrations VALUES (9999, 'from a later release')")
    assert "is newer than this release's" in await refusal("gateway")


async def test_a_role_that_may_not_create_schemas_is_told_what_to_ask_for(bare_stack):
    name, url = await bare_stack.role()
    refused = await bare_stack.cli("migrate", DATABASE_URL=url)
    assert refused.code == 1
    await bare_stack.sql.execute(refused.err.partition("run: ")[2])
    assert (await bare_stack.cli("migrate", DATABASE_URL=url)).code == 0
    assert (
        await bare_stack.sql.fetchval("SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'trueup'")
        == name
    )


@pytest.mark.parametrize("statement", ["UPDATE {} SET cause = 'x'", "DELETE FROM {}", "TRUNCATE {}"])
async def test_history_is_append_only_even_for_its_owner(stack, statement):
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
        await stack.sql.execute(statement.format("trueup.history"))


STUCK_AFTER_5 = "CREATE OR REPLACE FUNCTION trueup.stuck_after() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 5"


async def test_functions_are_replaced_in_place_and_never_by_older_ones(stack):
    another_build = f"{STUCK_AFTER_5}; UPDATE trueup.definitions SET checksum = 'of another build'"
    await stack.sql.execute(another_build)
    assert "those of another build" in (await stack.cli("doctor")).out
    assert (await stack.cli("migrate")).out.startswith("Applied functions and views\n")
    assert await stack.sql.fetchval("SELECT trueup.stuck_after()") == 8

    await stack.sql.execute(f"{another_build}; INSERT INTO trueup.migrations VALUES (9999, 'from a later release')")
    assert "version 9999, which is newer" in (await stack.cli("migrate")).err
    assert await stack.sql.fetchval("SELECT trueup.stuck_after()") == 5


async def test_what_the_schema_folder_no_longer_defines_is_dropped_unless_the_application_uses_it(stack):
    await stack.sql.execute("""
        CREATE FUNCTION trueup.stuck_after(integer) RETURNS integer RETURN 1;
        CREATE VIEW trueup.gone AS SELECT trueup.stuck_after(1);
        CREATE FUNCTION trueup.needs_the_view() RETURNS SETOF trueup.gone LANGUAGE sql AS 'TABLE trueup.gone';
        CREATE VIEW mine AS TABLE trueup.gone;
        CREATE VIEW trueup.an_operators AS SELECT 2;
        CREATE FUNCTION trueup.an_operators() RETURNS integer RETURN 3;
        UPDATE trueup.definitions SET checksum = 'of another build', names = names || '{gone,needs_the_view}'
    """)
    ran = await stack.cli("migrate")
    assert (ran.code, "view public.mine depends on view trueup.gone" in ran.err) == (1, True)
    assert await stack.sql.fetchval("TABLE mine") == 1
    assert "did not finish" in (await stack.cli("doctor")).out

    await stack.sql.execute("DROP VIEW mine")
    assert (await stack.cli("migrate")).code == 0
    left = "SELECT to_regprocedure('trueup.stuck_after(int)'), to_regclass('trueup.gone'), trueup.stuck_after()"
    assert tuple(await stack.sql.fetchrow(left)) == (None, None, 8)
    assert await stack.sql.fetchval("SELECT (TABLE trueup.an_operators) * trueup.an_operators()") == 6


def test_the_contents_list_every_file_of_the_schema():
    folder = ROOT / "tables/schema"
    assert sorted(migrate.SCHEMA_FILES) == sorted(str(path.relative_to(folder)) for path in folder.rglob("*.sql"))


def test_the_public_files_hold_what_the_reference_names_and_no_more():
    def functions(files):
        texts = "".join((ROOT / "tables/schema" / name).read_text() for name in files)
        return set(re.findall(r"^CREATE OR REPLACE FUNCTION trueup\.(\w+)", texts, re.MULTILINE))

    named = set(re.findall(r"`(\w+)\(", (ROOT / "docs/sql.md").read_text()))
    assert functions(name for name in migrate.SCHEMA_FILES if "/public" in name) == named


def test_nothing_is_defined_twice():
    defined = re.findall(
        r"^CREATE OR REPLACE (?:FUNCTION|VIEW) (\S+?(?:\(.*?\)| AS))", migrate.DEFINITIONS.sql, re.M | re.S
    )
    assert len(defined) == len(set(defined)) > 100


async def test_a_migration_behind_an_open_reader_makes_nobody_wait_and_names_it(stack):
    await stack.sql.execute(
        "CREATE TABLE projects (w int); SELECT trueup.enforce_limit('projects', 'w', 'projects');"
        "UPDATE trueup.definitions SET checksum = 'of another build'"
    )
    reader, inserter = await stack.connect(f"{stack.url}?application_name=report"), await stack.connect()
    await reader.execute("BEGIN; SELECT trueup.entitlement(1)")
    await inserter.execute("SET lock_timeout = '1s'")
    named = f"process {reader.get_server_pid()} (role trueup, application report, in a transaction for"

    giving_up = asyncio.create_task(stack.cli("migrate", "--timeout", 2))
    for workspace in range(10**6):
        await inserter.execute("INSERT INTO projects VALUES ($1)", workspace)
        if (await asyncio.wait([giving_up], timeout=0.01))[0]:
            break
    assert giving_up.result().code == 1
    assert f"Gave up after 2 s, and changed nothing. Postgres: {named}" in giving_up.result().err

    migrating = stack.spawn_command("migrate")
    await until(lambda: f"Waiting for {named}" in migrating.output())
    await reader.execute("COMMIT")
    assert await asyncio.to_thread(migrating.wait) == 0
    assert await migrate.pending(stack.db) == []


async def test_with_nothing_to_apply_it_takes_no_lock(stack):
    await (await stack.connect()).execute("BEGIN; SELECT trueup.link_customer('w', 'cus_w'), trueup.entitlement('w')")
    ran = await stack.cli("migrate", "--timeout", 0)
    assert (ran.code, ran.err) == (0, "")


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ("customer_id = NULL", "only_a_linked_workspace_is_synced"),
        ("synced_at = NULL", "a_paid_plan_can_lapse"),
        ("due_at = now()", "due_work_has_a_cause"),
        ("failures = 1", "only_due_work_is_claimed_or_failing"),
        ("fence = gen_random_uuid(), lease_until = now()", "only_due_work_is_claimed_or_failing"),
        ("lease_until = now()", "a_claim_has_a_lease"),
    ],
)
async def test_an_illegal_state_is_refused_by_name(stack, change, rule):
    await stack.store("w", PAYING)
    with pytest.raises(asyncpg.CheckViolationError, match=rule):
        await stack.sql.execute(f"UPDATE trueup.workspaces SET {change}")


async def test_rows_that_break_a_new_rule_can_be_found(stack):
    await stack.store("w", PAYING)
    await stack.sql.execute("ALTER TABLE trueup.workspaces ADD CONSTRAINT new_rule CHECK (seats > 1) NOT VALID")
    ran = await stack.cli("migrate")
    assert (ran.code, "break the rule new_rule" in ran.err) == (1, True)
    assert await stack.sql.fetchval(ran.err.partition("They are: ")[2]) == "w"
    await stack.sql.execute("UPDATE trueup.workspaces SET seats = 2")
    assert (await stack.cli("migrate")).code == 0
    assert await stack.sql.fetchval("SELECT bool_and(convalidated) FROM pg_constraint")
