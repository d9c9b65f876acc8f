"""Who may do what."""

import asyncio
import subprocess

import asyncpg
import pytest

from tables import access, migrate
from tables.access import Profile
from tables.errors import DatabaseError
from trueup.local import programs


async def test_nothing_is_public_and_every_definer_fixes_its_search_path(stack):
    await stack.sql.execute(
        "CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects');"
        "GRANT EXECUTE ON FUNCTION trueup.unlink_customer(text) TO PUBLIC"  # As after a restore without privileges.
    )
    await migrate.migrate(stack.db)
    functions = await stack.sql.fetch(
        "SELECT proname, prosecdef, proconfig, has_function_privilege('public', oid, 'EXECUTE') AS is_public "
        "FROM pg_proc WHERE pronamespace::regnamespace::text IN ('trueup', 'trueup_limits')"
    )
    assert {f["proname"] for f in functions if f["is_public"]} == {"for_views"}
    stranger = await stack.connect((await stack.role())[1])
    await assert_denied(stranger, "SELECT trueup_limits.for_views('w', true)")
    definers = [f for f in functions if f["prosecdef"]]
    assert len(definers) >= 8
    assert all("search_path=pg_catalog, pg_temp" in f["proconfig"] for f in definers)


async def test_a_count_that_trueup_may_not_call_is_mended(stack):
    await stack.sql.execute("CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    await stack.sql.execute("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA trueup_limits FROM trueup")
    assert await stack.sql.fetchval("SELECT used FROM trueup.usage('w') WHERE name = 'projects'") is None
    assert "Mended: trueup may not count for guards" in (await stack.cli("migrate")).out
    assert await stack.sql.fetchval("SELECT used FROM trueup.usage('w') WHERE name = 'projects'") == 0


async def test_the_views_are_mended_after_a_revoke_of_all_that_is_public(stack):
    reader = await stack.connect((await stack.role("reader"))[1])
    await stack.link("w")
    await stack.sql.execute("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA trueup_limits FROM PUBLIC")
    await assert_denied(reader, "TABLE trueup.entitlements")
    assert (await stack.cli("doctor")).code == 3
    await migrate.migrate(stack.db)
    assert await reader.fetchval("SELECT effective_plan FROM trueup.entitlements") == "free"


WRITES = (
    "UPDATE trueup.workspaces SET plan = 'team'",
    "UPDATE trueup.plans SET limits = '{}'",
    "UPDATE trueup.config SET freshness = '1 year'",
    "INSERT INTO trueup.inbox VALUES ('w', 1, 'x', true)",
    "DELETE FROM trueup.guards",
    "SELECT trueup.set_override('w', 'team', NULL, 'why', NULL)",
    "SELECT trueup.finish_claims('[]', '1 hour')",
    "SELECT trueup.extend(now(), 'why')",
    "SELECT trueup.settle_mode(true)",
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
    for command, code in ((["status"], 3), (["explain", "w"], 0), (["stuck"], 0), (["doctor"], 0)):
        ran = await stack.cli(*command, DATABASE_URL=url)
        assert (ran.code, ran.err) == (code, "")
    monitoring = await stack.connect(url)
    for statement in (*WRITES, "SELECT trueup.unlink_customer('w')"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await monitoring.execute(statement)


async def test_a_grant_to_an_unknown_role_says_so(stack):
    with pytest.raises(DatabaseError, match="there is no role"):
        await access.grant(stack.db, 'x"; DROP SCHEMA trueup; --', Profile.APPLICATION)


async def assert_denied(connection, *statements):
    for statement in statements:
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await connection.execute(statement)


async def test_python_and_postgres_know_the_same_profiles(stack):
    assert set(await stack.sql.fetchval("SELECT array_agg(profile) FROM trueup.rights()")) == set(Profile)
    with pytest.raises(asyncpg.InvalidParameterValueError, match="there is no profile 'admin'"):
        await stack.sql.execute("SELECT trueup.grant_access(current_user, 'admin')")


async def test_a_reader_can_only_read_entitlements(stack):
    await stack.link("w")
    reader = await stack.connect((await stack.role("reader"))[1])
    assert await reader.fetchval("SELECT count(*) FROM trueup.entitlements, trueup.entitlement(7)") == 1
    await assert_denied(reader, *WRITES[:-1], "SELECT trueup.request_sync('w')", "SELECT FROM trueup.history")


async def test_an_operator_can_override_extend_and_sync_and_write_no_table(stack):
    await stack.add("w")
    await stack.start("worker")
    name, url = await stack.role("operator")
    for command in (
        ["override", "friend", "team", "--reason", "a deal", "--yes"],
        ["extend", "--until", "1h", "--reason", "an outage"],
        ["sync", "cus_w", "--wait"],
        ["sync", "--all", "--wait"],
    ):
        ran = await stack.cli(*command, DATABASE_URL=url)
        assert ran.code == 0, ran
    assert await stack.plans() == {"team": 2}
    assert await stack.sql.fetchval("SELECT role FROM trueup.extensions") == name
    operator = await stack.connect(url)
    await operator.execute("SELECT trueup.unlink_customer('w')")
    await assert_denied(
        operator, *(write for write in WRITES[:-1] if "override" not in write and "extend(" not in write)
    )
    refused = await stack.cli("mode", "live", DATABASE_URL=url)
    assert (refused.code, "trueup grant --help" in refused.err) == (1, True)


async def test_a_gateway_can_take_in_events_and_nothing_else(stack):
    await stack.add("w")
    gateway = await stack.start("gateway")
    stack.account.cancel_subscription("sub_w")
    await stack.webhooks.idle()
    assert (await stack.row("w"))["cause"] == "webhook"
    assert await gateway.metric("trueup_figures_up") == 1
    query = "SELECT array_agg(DISTINCT usename::text) FROM pg_stat_activity WHERE datname = current_database()"
    assert "gateway" in await stack.sql.fetchval(query)

    connection = await stack.connect(stack.url.replace("//trueup:", "//gateway:"))
    reads = (f"SELECT FROM trueup.{name}" for name in ("entitlements", "entitlement('w')", "events", "workspaces"))
    await assert_denied(connection, *(write for write in WRITES[:-1] if "settle_mode" not in write), *reads)
    assert not await connection.fetchval("SELECT trueup.settle_mode(true)"), "the mode was decided at its start"
    await stack.sql.execute("UPDATE trueup.queue SET wake_at = now()")
    event = [{"id": "evt_1", "type": "any", "customer_id": "cus_w"}]
    await connection.execute("SELECT FROM trueup.accept_events($1, 'webhook', '100 years')", event)
    assert await stack.sql.fetchval("SELECT wake_at < now() + '11 minutes' FROM trueup.queue")


async def test_a_role_gets_what_its_profile_has_gained_until_it_is_revoked(stack):
    name, url = await stack.role("application")
    await access.grant(stack.db, name, Profile.READER)
    await stack.sql.execute(f"REVOKE ALL ON FUNCTION trueup.link_customer(text, text) FROM {name}")
    assert f"Mended: Role {name} lacks rights of the application profile." in (await stack.cli("migrate")).out
    connection = await stack.connect(url)
    await connection.execute("SELECT trueup.link_customer('w', 'cus_w')")

    assert [(await stack.cli("revoke", "application", name)).code for _ in range(2)] == [0, 1]
    await migrate.migrate(stack.db)
    await assert_denied(connection, "SELECT trueup.link_customer('w', 'cus_w')")
    await connection.execute("SELECT trueup.entitlement('w')")


async def test_a_dropped_roles_profile_does_not_pass_to_a_namesake(stack):
    name, _ = await stack.role("operator")
    await stack.sql.execute(f"GRANT {name} TO CURRENT_USER; DROP OWNED BY {name}; DROP ROLE {name}")
    assert f"role {name}, which was dropped or renamed" in (await stack.cli("migrate")).out
    await stack.sql.execute(f"CREATE ROLE {name}")
    await migrate.migrate(stack.db)
    assert not await stack.sql.fetchval("SELECT has_schema_privilege($1, 'trueup', 'USAGE')", name)


async def test_after_a_restore_without_privileges_migrate_mends_what_it_may_and_names_the_rest(stack, bare_stack):
    owner, owner_url = await stack.role("migrations")
    await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {owner}")
    await (await stack.connect(owner_url)).execute(
        "CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects')"
    )
    await stack.sql.execute("CREATE TABLE members (w text); SELECT trueup.enforce_limit('members', 'w', 'members')")
    source, target = (each.url.replace("//trueup:", "//postgres:") for each in (stack, bare_stack))
    dump = bare_stack.folder / "dump"
    for program, *options in (("pg_dump", "-Fc", "-f", dump, source), ("pg_restore", "-x", "-1", "-d", target, dump)):
        await asyncio.to_thread(subprocess.check_call, [programs.find(program, "postgresql"), *options])
    assert "PUBLIC may execute trueup's functions. Run `trueup migrate`." in (await bare_stack.cli("doctor")).out

    ran = await bare_stack.cli("migrate")
    assert ran.out.splitlines()[:-1] == [
        "Mended: PUBLIC may execute the functions of guards that belong to role trueup.",
        "Mended: PUBLIC may execute trueup's functions.",
        f"Mended: Role {owner} lacks rights of the migrations profile.",
    ]
    assert f"PUBLIC may execute the functions of guards that belong to role {owner}" in ran.err
    assert (await bare_stack.cli("doctor")).code == 3
    restored = await bare_stack.connect(
        bare_stack.url.replace(stack.url.rpartition("/")[0], owner_url.rpartition("/")[0])
    )
    await restored.execute(ran.err.partition("run: ")[2])
    assert await access.faults(bare_stack.db) == []
    with pytest.raises(asyncpg.PostgresError, match="the free plan allows 3 projects"):
        await restored.execute("INSERT INTO projects SELECT 'w' FROM generate_series(1, 4)")

    await access.revoke(bare_stack.db, owner, Profile.MIGRATIONS)
    assert f"Role {owner} owns guards and may not check a limit" in (await bare_stack.cli("migrate")).err
