"""What the application's migrations can do to a guard."""

import pytest

from tables import guards
from tests.usage.support import over_limit, table, used

ENFORCE = "SELECT trueup.enforce_limit('projects', 'w', 'projects', 'NOT archived', pooled => true)"
FLOOD = "INSERT INTO projects (w) SELECT 'w' FROM generate_series(1, 5)"
COLUMNS = "spare int, w text, archived boolean DEFAULT false"
LEFT_OVER = """
    SELECT relname FROM pg_class WHERE relnamespace = 'trueup_limits'::regnamespace
    UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'trueup_limits'::regnamespace AND proname <> 'for_views'
"""


@pytest.fixture
async def sql(stack, partitioned):
    await stack.sql.execute(table("projects", COLUMNS, partitioned) + ENFORCE)
    return stack.sql


async def test_a_guard_that_went_with_its_column_stops_no_write_and_is_reported(stack, sql):
    await sql.execute(table("drafts", COLUMNS, False) + ENFORCE.replace("'projects', 'w'", "'drafts', 'w'"))
    await sql.execute(f"ALTER TABLE projects DROP COLUMN archived CASCADE; {FLOOD}; UPDATE projects SET region = 'us'")
    await sql.execute("INSERT INTO drafts (w) VALUES ('w')")
    assert await used(sql, "projects") == 1

    monitoring = (await stack.role("monitoring"))[1]
    for command in ("doctor", "status"):
        ran = await stack.cli(command, DATABASE_URL=monitoring)
        assert ran.code == 3
        assert "The guard for projects on public.projects was lost with a column that it used" in ran.out
    assert (await stack.cli("status", "--json")).json["figures"]["broken_guards"] == 1

    await sql.execute(ENFORCE.replace("'NOT archived'", "NULL"))
    assert await guards.broken(stack.db) == []
    with over_limit(attempted=11):
        await sql.execute(FLOOD)


async def test_a_lost_guard_can_be_given_up_and_leaves_nothing(stack, sql):
    await sql.execute("ALTER TABLE projects DROP COLUMN w CASCADE; INSERT INTO projects DEFAULT VALUES")
    (broken,) = await guards.broken(stack.db)
    assert await sql.fetchval(broken.remedy.partition("give it up: ")[2])
    assert (await guards.broken(stack.db), await sql.fetch(LEFT_OVER)) == ([], [])


async def test_other_columns_may_come_and_go_and_a_dropped_table_is_no_fault(stack, sql):
    connection = await stack.connect()
    await connection.execute("INSERT INTO projects (w) VALUES ('w'); UPDATE projects SET spare = 1")
    await sql.execute("ALTER TABLE projects DROP spare CASCADE, ADD more json DEFAULT '{}'")
    await connection.execute("INSERT INTO projects (w) VALUES ('w'); UPDATE projects SET region = 'us'")
    with over_limit(attempted=7):
        await connection.execute(FLOOD)
    assert "All 1 hold their limits" in (await stack.cli("doctor")).out
    await sql.execute("DROP TABLE projects CASCADE")
    assert (await guards.broken(stack.db), await used(sql, "projects")) == ([], None)


@pytest.mark.parametrize(
    ("partitioned", "change", "says"),
    [
        (False, "CREATE TABLE child () INHERITS (projects)", "bypassed by writes to public.child, which inherits"),
        (False, "CREATE TABLE up (w text); ALTER TABLE projects INHERIT up", "public.up, which has become its parent"),
        (
            False,
            "CREATE TABLE up (LIKE projects) PARTITION BY LIST (region);"
            "ALTER TABLE up ATTACH PARTITION projects DEFAULT",
            "call trueup.enforce_limit for public.up",
        ),
        (False, "ALTER TABLE projects DISABLE TRIGGER USER", "is disabled on public.projects"),
        (True, "ALTER TABLE projects_rest DISABLE TRIGGER USER", "is disabled on public.projects_rest"),
        (False, "DROP TRIGGER trueup_limit_projects ON projects", "has lost a trigger"),
        (True, "DROP TRIGGER trueup_edit_projects ON projects", "has lost a trigger"),
    ],
)
async def test_each_way_round_a_guard_is_reported(stack, sql, partitioned, change, says):
    assert await guards.broken(stack.db) == []
    await sql.execute(change)
    (broken,) = await guards.broken(stack.db)
    assert says in str(broken)


async def test_a_table_that_has_a_parent_is_guarded_against_writes_through_it(stack):
    await stack.sql.execute(
        f"CREATE TABLE up ({COLUMNS}); CREATE TABLE projects () INHERITS (up); {ENFORCE};"
        "INSERT INTO projects (w, archived) SELECT 'w', true FROM generate_series(1, 4)"
    )
    with over_limit(attempted=4):
        await stack.sql.execute("UPDATE up SET archived = false")
    assert await guards.broken(stack.db) == []


async def test_a_partition_may_order_its_columns_otherwise(stack):
    await stack.sql.execute(
        f"{table('projects', COLUMNS, True)} {ENFORCE};"
        "CREATE TABLE odd (region text NOT NULL, archived boolean DEFAULT false, w text, spare int);"
        "ALTER TABLE projects ATTACH PARTITION odd FOR VALUES IN ('odd');"
        "INSERT INTO projects (w) VALUES ('w'), ('w'), ('w'); UPDATE projects SET region = 'odd'"
    )
    with over_limit(attempted=4):
        await stack.sql.execute("INSERT INTO odd (region, w) VALUES ('odd', 'v'), ('odd', 'w')")


async def test_the_figures_do_not_wait_for_a_table_that_is_being_altered(stack, sql):
    await (await stack.connect()).execute("BEGIN; LOCK projects")
    assert (await sql.fetchval("SELECT trueup.cached_figures()"))["broken_guards"] == 0
