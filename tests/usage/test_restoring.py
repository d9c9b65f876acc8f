"""A guard is remembered until it is given up, so a migration that loses one is noticed and easily mended."""

import asyncpg
import pytest

from tables import guards
from tests.usage.support import LAST_UNIT, every_shape, over_limit, table, usage, used

ENFORCE = "SELECT trueup.enforce_limit('projects', 'w', 'projects', 'NOT archived');"
FLOOD = "INSERT INTO projects (w) SELECT 'w' FROM generate_series(1, 5)"
COLUMNS = "w text, archived boolean DEFAULT false"
RESTORE = "SELECT trueup.restore_limits()"
PRUNE = "SELECT trueup.prune('400 days', 100)"

COPY = "CREATE TABLE fresh (LIKE {0} INCLUDING ALL); INSERT INTO fresh TABLE {0};"
SWAP = "ALTER TABLE {0} RENAME TO stale; ALTER TABLE fresh RENAME TO {0};"
REBUILDS = {
    "swap and drop": COPY + SWAP + "DROP TABLE stale CASCADE",
    "swap and keep": COPY + SWAP,
    "drop and rename": COPY + "DROP TABLE {0} CASCADE; ALTER TABLE fresh RENAME TO {0}",
    "through another schema": "CREATE SCHEMA attic; ALTER TABLE {0} SET SCHEMA attic;"
    "CREATE TABLE {0} (LIKE attic.{0} INCLUDING ALL); INSERT INTO {0} TABLE attic.{0}; DROP SCHEMA attic CASCADE",
}


@pytest.fixture
async def owner(stack):
    """The application's own migration role."""
    name, url = await stack.role("migrations")
    database = await stack.sql.fetchval("SELECT current_database()")
    await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {name}; GRANT CREATE ON DATABASE {database} TO {name}")
    return await stack.connect(url)


@pytest.fixture
async def guarded(owner):
    await owner.execute(
        table("projects", COLUMNS, False) + ENFORCE + "INSERT INTO projects VALUES ('w', true), ('w', false)"
    )
    return owner


async def guards_check(stack):
    checks = (await stack.cli("doctor", "--json", DATABASE_URL=(await stack.role("monitoring"))[1])).json["checks"]
    return next(check for check in checks if check["name"] == "guards")


@pytest.mark.parametrize("rebuild", REBUILDS)
async def test_a_rebuilt_table_is_named_and_one_statement_guards_it_again(stack, guarded, rebuild):
    await guarded.execute(REBUILDS[rebuild].format("projects"))
    await stack.sql.execute(PRUNE)
    (broken,) = await guards.broken(stack.db)
    assert (broken.relation, broken.resource) == ("public.projects", "projects")
    assert (await stack.sql.fetchval("SELECT trueup.current_figures()"))["broken_guards"] == 1

    assert [await guarded.fetchval(RESTORE), await guarded.fetchval(RESTORE)] == [1, 0]
    with over_limit(attempted=6):
        await guarded.execute(FLOOD)
    assert await guards.examine(stack.db) == ([], [])
    assert await used(guarded, "projects") == 1


async def test_doctor_and_status_say_what_to_run(stack, guarded):
    await guarded.execute(REBUILDS["swap and drop"].format("projects"))
    monitoring = (await stack.role("monitoring"))[1]
    for command in ("doctor", "status"):
        ran = await stack.cli(command, DATABASE_URL=monitoring)
        assert ran.code == 3
        assert "public.projects was lost when the table was replaced" in ran.out
        assert RESTORE in ran.out


async def test_every_shape_comes_back_in_the_migration_that_lost_it(stack, owner, partitioned):
    await owner.execute(every_shape(partitioned))
    rebuilds = (REBUILDS["swap and drop"].format(name) for name in ("files", "tasks", "members", "invitations"))
    await owner.execute(";".join([*rebuilds, RESTORE]))
    for resource, (fill, inserts, limit) in LAST_UNIT.items():
        await owner.execute(f"INSERT INTO {fill}; INSERT INTO {inserts[-1]}")
        with over_limit(resource=resource, attempted=limit + 1):
            await owner.execute(f"INSERT INTO {inserts[0]}")
    await owner.execute("INSERT INTO tasks VALUES ('w', 2)")


@pytest.mark.parametrize("noticed_by", [PRUNE, RESTORE])
async def test_a_rename_is_no_loss_and_is_remembered(stack, guarded, noticed_by):
    await guarded.execute("ALTER TABLE projects RENAME TO boards; ALTER TABLE boards RENAME archived TO gone")
    assert await guards.examine(stack.db) == ([], [])
    await (stack.sql if noticed_by == PRUNE else guarded).execute(noticed_by)
    await guarded.execute(REBUILDS["swap and drop"].format("boards"))
    assert await guarded.fetchval(RESTORE) == 1
    with over_limit(attempted=6):
        await guarded.execute(FLOOD.replace("projects", "boards"))


@pytest.mark.parametrize(
    "damage",
    [
        "ALTER TABLE projects DISABLE TRIGGER USER",
        "DROP TRIGGER trueup_limit_projects ON projects",
        "ALTER TABLE projects DROP archived CASCADE, ADD archived boolean DEFAULT false; DELETE FROM projects",
    ],
)
async def test_it_mends_a_damaged_guard_too(stack, guarded, damage):
    await guarded.execute(damage)
    assert await guarded.fetchval(RESTORE) == 1
    with over_limit():
        await guarded.execute(FLOOD)


async def test_a_guard_that_no_longer_fits_fails_the_migration_with_the_way_out(stack, guarded):
    await guarded.execute("DROP TABLE projects CASCADE; CREATE TABLE projects (w text)")
    with pytest.raises(asyncpg.InvalidParameterValueError, match=r"public\.projects.*archived") as refusal:
        await guarded.execute(RESTORE)
    assert await guarded.fetchval(refusal.value.hint.partition("give it up: ")[2])
    assert (await guarded.fetchval(RESTORE), await guards.examine(stack.db)) == (0, ([], []))


async def test_one_that_was_given_up_stays_away(stack, guarded):
    await guarded.execute(
        "SELECT trueup.stop_enforcing_limit('projects');" + REBUILDS["swap and drop"].format("projects")
    )
    assert await guarded.fetchval(RESTORE) == 0
    await guarded.execute(FLOOD)


async def test_a_dropped_table_is_a_warning_until_it_is_given_up_or_comes_back(stack, guarded):
    await guarded.execute("DROP TABLE projects CASCADE")
    assert (await guards_check(stack))["result"] == "warning"
    await guarded.execute(f"BEGIN; {table('projects', COLUMNS, True)}")
    assert await guarded.fetchval(RESTORE) == 1
    await guarded.execute("ROLLBACK")
    assert await guarded.fetchval("SELECT trueup.stop_enforcing_limit('projects')")
    assert await guards.examine(stack.db) == ([], [])


async def test_another_role_can_neither_restore_nor_forget_it(stack, guarded):
    await guarded.execute(REBUILDS["swap and drop"].format("projects"))
    other = await stack.connect((await stack.role("migrations"))[1])
    assert await other.fetchval(RESTORE) == 0
    for attempt in ("SELECT trueup.stop_enforcing_limit('projects')", "DELETE FROM trueup.remembered_guards"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await other.execute(attempt)
    assert len(await guards.broken(stack.db)) == 1


async def test_forced_row_security_fails_doctor_with_the_fix_and_usage_gives_the_rest(stack, guarded):
    await guarded.execute("SELECT trueup.consume('w', 'calls', 4)")
    await guarded.execute("ALTER TABLE projects ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert (await guards_check(stack))["result"] == "failed"
    rows = await usage(guarded)
    assert (rows["projects"]["used"], rows["projects"]["included"], rows["calls"]["used"]) == (None, 3, 4)

    (broken,) = await guards.broken(stack.db)
    await guarded.execute(broken.remedy.removeprefix("Run ").partition(",")[0])
    assert (await guards.examine(stack.db), await used(guarded, "projects")) == (([], []), 1)


async def test_doctor_runs_each_count(stack, guarded):
    await guarded.execute(
        "CREATE FUNCTION counts() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN true; END';"
        "SELECT trueup.enforce_limit('projects', 'w', 'projects', 'counts()');"
        "CREATE OR REPLACE FUNCTION counts() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN gone(); END'"
    )
    ((fault,), _) = await guards.examine(stack.db)
    assert "public.projects cannot count: function gone() does not exist" in fault
