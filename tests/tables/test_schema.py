"""Migrations, and who may do what."""

import asyncio

import asyncpg
import pytest

from tables import schema
from tables.database import DatabaseError


async def test_migrations_are_safe_at_once_and_twice_without_a_superuser(bare_stack):
    stack = bare_stack
    assert not await stack.sql.fetchval("SELECT rolsuper FROM pg_roles WHERE rolname = current_user")
    applied = await asyncio.gather(*(schema.migrate(stack.db) for _ in range(6)))
    assert sorted(map(len, applied)) == [0] * 5 + [schema.LATEST]
    again = await stack.cli("migrate")
    assert (again.code, again.out) == (0, f"The schema is at version {schema.LATEST}.\n")
    assert await stack.sql.fetchval("SELECT array_agg(extname::text) FROM pg_extension") == ["plpgsql"]


def test_migrations_are_numbered_without_gaps():
    assert [migration.version for migration in schema.MIGRATIONS] == list(range(1, schema.LATEST + 1))


async def test_a_process_refuses_an_unready_database_and_names_the_fix(bare_stack):
    stack = bare_stack

    async def refusal(role, **settings):
        service = stack.spawn(role, **settings)
        assert await asyncio.to_thread(service.wait) == 1
        return service.output()

    await schema.migrate(stack.db, up_to=schema.LATEST - 1)
    assert f"needs version {schema.LATEST}. Run `trueup migrate`." in await refusal("gateway")
    assert schema.MIGRATIONS[-1].sql in (await stack.cli("migrate", "--dry-run")).out
    assert await schema.version(stack.db) == schema.LATEST - 1
    await schema.migrate(stack.db)
    assert "Run `trueup plans apply FILE`" in await refusal("worker")
    serializable = f"{stack.url}?default_transaction_isolation=serializable"
    assert "SET default_transaction_isolation" in await refusal("gateway", DATABASE_URL=serializable)

    await stack.sql.execute("INSERT INTO trueup.migrations VALUES (9999, 'from a later release')")
    await stack.start("gateway")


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


async def test_nothing_is_public_and_every_definer_fixes_its_search_path(stack):
    await stack.sql.execute(
        "CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects');"
        "GRANT EXECUTE ON FUNCTION trueup.unlink_customer(text) TO PUBLIC"  # As after a restore without privileges.
    )
    await schema.migrate(stack.db)
    functions = await stack.sql.fetch(
        "SELECT proname, prosecdef, proconfig, has_function_privilege('public', oid, 'EXECUTE') AS is_public "
        "FROM pg_proc WHERE pronamespace::regnamespace::text IN ('trueup', 'trueup_limits')"
    )
    assert [f["proname"] for f in functions if f["is_public"]] == []
    definers = [f for f in functions if f["prosecdef"]]
    assert len(definers) >= 8
    assert all("search_path=pg_catalog, pg_temp" in f["proconfig"] for f in definers)


WRITES = (
    "UPDATE trueup.workspaces SET plan = 'team'",
    "UPDATE trueup.plans SET limits = '{}'",
    "UPDATE trueup.config SET extended_until = 'infinity'",
    "INSERT INTO trueup.inbox VALUES ('w', 1, 'x', true)",
    "DELETE FROM trueup.guards",
    "SELECT trueup.set_override('w', 'team', NULL, 'why', NULL)",
    "SELECT trueup.finish('[]', '1 hour')",
    "SELECT trueup.grant_access(current_user, 'migrations')",
    "SELECT trueup.stop_enforcing_limit('projects')",
)


async def test_the_application_can_link_request_read_and_be_limited_and_no_more(stack):
    name, url = await stack.role()
    assert (await stack.cli("grant", "application", name)).code == 0
    await stack.sql.execute(
        f"CREATE TABLE projects (w text); GRANT INSERT ON projects TO {name};"
        "SELECT trueup.enforce_limit('projects', 'w', 'projects')"
    )
    application = await stack.connect(url)
    await application.execute("SELECT trueup.link_customer('w', 'cus_w'), trueup.link_customer(7, 'cus_7')")
    await application.execute("SELECT trueup.request_sync('w'), trueup.unlink_customer(7)")
    assert await application.fetchval("SELECT count(*) FROM trueup.entitlements") == 2
    assert await application.fetchval("SELECT trueup.lock_limit('w', 'members')") == 3
    await application.execute("INSERT INTO projects VALUES ('w'), ('w'), ('w')")
    with pytest.raises(asyncpg.PostgresError, match="the free plan allows 3 projects"):
        await application.execute("INSERT INTO projects VALUES ('w')")
    for statement in (*WRITES, "SELECT FROM trueup.events"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await application.execute(statement)


async def test_monitoring_can_diagnose_and_cannot_write(stack):
    await stack.sql.execute("CREATE TABLE projects (w text); SELECT trueup.link_customer('w', 'cus_w')")
    _, url = await stack.role("monitoring")
    for command, code in ((["status"], 3), (["explain", "w"], 0), (["stuck"], 0)):
        ran = await stack.cli(*command, DATABASE_URL=url)
        assert (ran.code, ran.err) == (code, "")
    monitoring = await stack.connect(url)
    for statement in (*WRITES, "SELECT trueup.unlink_customer('w')"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await monitoring.execute(statement)


async def test_a_grant_to_an_unknown_role_says_so(stack):
    with pytest.raises(DatabaseError, match="there is no role"):
        await stack.db.fetch("grant_access", 'x"; DROP SCHEMA trueup; --', "application")


@pytest.mark.parametrize("statement", ["UPDATE {} SET cause = 'x'", "DELETE FROM {}", "TRUNCATE {}"])
async def test_history_is_append_only_even_for_its_owner(stack, statement):
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
        await stack.sql.execute(statement.format("trueup.history"))
