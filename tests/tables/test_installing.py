"""Installing by a printed script, recovering empty tables, and uninstalling."""

import asyncio
import json
import subprocess
import sys

import asyncpg
import pytest

from tables import migrate, plans
from tests.harness import until
from trueup.local import programs
from trueup.local.service import environment

ODD = "'; $catalogue$ $script$ $install$ \\ %s :name é 😀"
CATALOGUE = f"[plans.free]\nlimits = {{ projects = 3 }}\nfeatures = {{ motto = {json.dumps(ODD, ensure_ascii=False)} }}"
GUARD = """
    CREATE TABLE projects (w text, region text) PARTITION BY LIST (region);
    CREATE TABLE rest PARTITION OF projects DEFAULT;
    CREATE TABLE members (w text);
    SELECT trueup.enforce_limit('projects', 'w', 'projects'), trueup.enforce_limit('members', 'w', 'members')
"""
FLOOD = "INSERT INTO projects SELECT 'w' FROM generate_series(1, 9); INSERT INTO members SELECT w FROM projects"


async def program(name, *args, given=None):
    command = [programs.find(name, "postgresql"), *args]
    ran = await asyncio.to_thread(subprocess.run, command, input=given, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout


async def structure(stack, *options):
    dump = await program("pg_dump", "--schema-only", *options, stack.url)
    return [line for line in dump.splitlines() if not line.startswith("\\")]


async def test_the_script_runs_in_one_call_within_a_transaction_and_migrate_carries_on(stack, bare_stack):
    (file := stack.folder / "plans.toml").write_text(CATALOGUE)
    script = (await stack.cli("schema", "--plans", file, DATABASE_URL="")).out
    assert script.isascii()
    sql = await bare_stack.connect()
    await sql.execute("BEGIN; SET LOCAL search_path = own, public")
    await sql.fetch(script)
    assert await sql.fetchval("SHOW search_path") == "own, public"
    await sql.execute("ROLLBACK")
    await sql.fetch(script)
    assert await bare_stack.details("w", "features") == {"motto": ODD}
    with pytest.raises(asyncpg.RaiseError, match="already installed"):
        await sql.execute(script)

    assert (await bare_stack.cli("migrate")).out == f"The schema is at version {migrate.LATEST}.\n"
    assert (await bare_stack.cli("plans", "apply", file)).out == "The catalogue is already as in the file.\n"
    assert await structure(bare_stack) == await structure(stack)


async def test_the_script_may_have_no_catalogue_and_a_bad_one_prints_nothing(bare_stack):
    await bare_stack.sql.execute((await bare_stack.cli("schema")).out)
    assert await plans.current(bare_stack.db) is None
    ran = await bare_stack.cli("schema", "--plans", bare_stack.folder / "missing.toml")
    assert (ran.code, ran.out, "missing.toml" in ran.err) == (1, "", True)


async def test_a_dry_run_prints_what_runs_on_an_empty_database(bare_stack):
    script = (await bare_stack.cli("migrate", "--dry-run")).out
    assert await bare_stack.sql.fetchval("SELECT to_regnamespace('trueup')") is None
    await program("psql", "-v", "ON_ERROR_STOP=1", bare_stack.url, given=script)
    assert await migrate.pending(bare_stack.db) == []
    assert (await bare_stack.cli("migrate", "--dry-run")).out == ""


async def counts(stack):
    tables = await stack.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'trueup'")
    return {name: await stack.sql.fetchval(f"SELECT count(*) FROM trueup.{name}") for (name,) in tables}


@pytest.mark.parametrize("release", ["this", 9, 15])
async def test_migrate_recovers_a_structure_with_no_rows(new_stack, bare_stack, release, request):
    async with new_stack(migrated=False) as source:
        python = None if release == "this" else request.getfixturevalue("released_python")(release)
        await source.cli("migrate", python=python)
        await program("psql", bare_stack.url, given=await program("pg_dump", "-s", "-x", "-O", source.url))
        await migrate.migrate(source.db)
        assert (await bare_stack.cli("migrate")).out.startswith("Applied the first rows of tables")
        assert await counts(bare_stack) == await counts(source)
        assert await migrate.pending(bare_stack.db) == []


async def test_a_later_releases_structure_is_left_to_that_release(stack):
    await stack.sql.execute(
        "DELETE FROM trueup.migrations; CREATE OR REPLACE FUNCTION trueup.structure_version() RETURNS int RETURN 9999"
    )
    assert "from a later release" in (await stack.cli("migrate")).err


async def answer(stack, typed):
    command = [sys.executable, "-m", "trueup", "uninstall"]
    return await asyncio.to_thread(
        subprocess.run, command, input=typed, capture_output=True, text=True, env=environment(stack.settings)
    )


async def test_uninstall_says_what_goes_and_asks_first(stack):
    name, url = await stack.role("migrations")
    await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {name}")
    application = await stack.connect(url)
    await application.execute(GUARD)
    for typed in ("n\n", "\n", ""):
        ran = await answer(stack, typed)
        assert (ran.returncode, "Nothing was changed" in ran.stderr) == (1, True)
    assert all(text in ran.stdout for text in ("schema trueup,", "trueup_limits", "guards on members", "on projects"))
    assert (await stack.cli("uninstall", "--dry-run", "--yes")).out.strip() == ran.stdout.strip()
    assert "must be owner" in (await stack.cli("uninstall", "--yes", DATABASE_URL=url)).err
    with pytest.raises(asyncpg.PostgresError, match="allows 3"):
        await application.execute(FLOOD)

    assert (await answer(stack, "y\n")).stdout.endswith("Removed.\n")
    await application.execute(FLOOD)
    assert not await stack.sql.fetch(
        "SELECT FROM pg_namespace WHERE nspname ^@ 'trueup' UNION ALL SELECT FROM pg_trigger"
    )
    assert "is not installed" in (await stack.cli("uninstall")).out
    assert (await stack.cli("migrate")).code == 0


async def test_uninstall_takes_nothing_of_the_applications(stack):
    await stack.sql.execute(f"""{GUARD};
        CREATE VIEW billing AS TABLE trueup.entitlements; CREATE TABLE kept (last trueup.usage_row);
        CREATE POLICY paid ON members AS RESTRICTIVE USING (trueup.has_feature(w, 'sso'))
    """)
    ran = await stack.cli("uninstall", "--yes")
    assert (ran.code, [line.strip() for line in ran.err.splitlines()[1:]]) == (
        1,
        ["column last of table kept", "policy paid on table members", "view billing"],
    )
    assert await migrate.pending(stack.db) == []


async def test_uninstall_under_traffic_makes_nobody_wait_or_fail(stack):
    await stack.sql.execute(GUARD)
    idler, inserter = await stack.connect(), await stack.connect()
    await idler.execute("BEGIN; INSERT INTO members VALUES ('w')")
    await inserter.execute("SET lock_timeout = '1s'")
    uninstalling = stack.spawn_command("uninstall", "--yes")

    async def insert():
        while uninstalling.running:
            await inserter.execute("INSERT INTO members VALUES (gen_random_uuid())")

    inserting = asyncio.create_task(insert())
    await until(lambda: f"process {idler.get_server_pid()}" in uninstalling.output())
    await idler.execute("COMMIT")
    await inserting
    assert uninstalling.wait() == 0


async def test_dropping_the_schema_by_hand_breaks_no_write_and_uninstall_clears_the_rest(stack):
    await stack.sql.execute(f"{GUARD}; DROP SCHEMA trueup CASCADE; {FLOOD}")
    assert "Run `trueup uninstall` first" in (await stack.cli("migrate")).err
    assert [(await stack.cli(*command)).code for command in (["uninstall", "--yes"], ["migrate"])] == [0, 0]
