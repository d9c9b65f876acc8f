"""Limits in the application's own transaction. Free allows 3 projects."""

from uuid import uuid4

import asyncpg
import pytest

from tests.harness import PAYING
from tests.usage.support import ISOLATIONS, one_winner, over_limit, race

COLUMNS = "id serial, workspace_id text, name text, archived boolean NOT NULL DEFAULT false"
PLAIN = f"CREATE TABLE projects ({COLUMNS}, UNIQUE (workspace_id, name))"
PARTITIONED = (
    f"CREATE TABLE projects ({COLUMNS}, UNIQUE (workspace_id, name)) PARTITION BY RANGE (name);"
    "CREATE TABLE early PARTITION OF projects FOR VALUES FROM (MINVALUE) TO ('m');"
    "CREATE TABLE late PARTITION OF projects DEFAULT"
)
ENFORCE = "SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects', 'NOT archived')"


@pytest.fixture(params=[PLAIN, PARTITIONED], ids=["plain", "partitioned"])
async def sql(stack, request):
    await stack.sql.execute(f"{request.param}; {ENFORCE}")
    return stack.sql


async def add(sql, workspace, count=1):
    query = "INSERT INTO projects (workspace_id, name) SELECT $1, 'a' || gen_random_uuid() FROM generate_series(1, $2)"
    await sql.execute(query, workspace, count)


async def count(sql, workspace="w"):
    return await sql.fetchval("SELECT count(*) FROM projects WHERE workspace_id = $1 AND NOT archived", workspace)


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("guard_exists", [True, False])
async def test_16_racers_for_the_last_place_add_one_row(stack, isolation, guard_exists):
    await stack.sql.execute(f"{PLAIN}; {ENFORCE}")
    await add(stack.sql, "w", 2)
    if not guard_exists:
        await stack.sql.execute("DELETE FROM trueup.guards")
    states = await race(stack, isolation, lambda connection, _: add(connection, "w"))
    assert states == one_winner(isolation)
    assert await count(stack.sql) == 3


@pytest.mark.parametrize("isolation", ISOLATIONS)
async def test_lock_limit_serves_an_application_that_counts_for_itself(stack, isolation):
    await stack.sql.execute(PLAIN)
    await add(stack.sql, "w", 2)

    async def attempt(connection, _):
        if await connection.fetchval("SELECT trueup.lock_limit('w', 'projects')") > await count(connection):
            await add(connection, "w")

    await race(stack, isolation, attempt)
    assert await count(stack.sql) == 3


async def test_multi_row_inserts_and_copy_are_all_or_nothing(sql):
    with over_limit(resource="projects", limit=3, plan="free", attempted=5):
        await add(sql, "w", 5)
    rows = [("other", "a"), *(("w", name) for name in "abyz")]
    with over_limit(attempted=4):
        await sql.copy_records_to_table("projects", records=rows, columns=["workspace_id", "name"])
    assert await sql.fetchval("SELECT count(*) FROM projects") == 0
    await sql.copy_records_to_table("projects", records=rows[:-1], columns=["workspace_id", "name"])
    assert await count(sql) == 3


async def test_an_upsert_is_refused_only_when_it_grows(sql):
    upsert = (
        "INSERT INTO projects (workspace_id, name, archived) VALUES ('w', $1, $2) "
        "ON CONFLICT (workspace_id, name) DO UPDATE SET archived = excluded.archived"
    )
    for name, archived in (("a", False), ("b", False), ("z", False), ("old", True), ("a", False)):
        await sql.execute(upsert, name, archived)
    await sql.execute("INSERT INTO projects (workspace_id, name) VALUES ('w', 'a') ON CONFLICT DO NOTHING")
    for name in ("new", "old"):
        with over_limit(attempted=4):
            await sql.execute(upsert, name, False)


async def test_moving_and_unarchiving_are_growth(sql):
    await add(sql, "w", 3)
    await sql.execute("INSERT INTO projects (workspace_id, name, archived) VALUES ('v', 'b', false), ('w', 'c', true)")
    for change in (
        "workspace_id = 'w' WHERE name = 'b'",
        "workspace_id = 'w', name = 'z' WHERE name = 'b'",
        "archived = false WHERE name = 'c'",
        "archived = false, name = 'z' WHERE name = 'c'",
    ):
        with over_limit(attempted=4):
            await sql.execute(f"UPDATE projects SET {change}")
    await sql.execute("UPDATE projects SET archived = NOT archived WHERE id = 1 OR name = 'c'")
    await add(sql, None, 5)
    assert await count(sql) == 3


@pytest.mark.parametrize("how", ["canceled", "stale"])
async def test_a_downgrade_deletes_nothing_and_refuses_only_growth(stack, sql, how):
    await stack.store("w", PAYING)
    await add(sql, "w", 100)
    with over_limit(plan="team", limit=100):
        await add(sql, "w")
    await (stack.age(hours=72) if how == "stale" else stack.store("w", ("canceled", PAYING[1])))
    assert await count(sql) == 100
    # In a partitioned table this moves every row.
    assert await sql.execute("UPDATE projects SET name = 'z' || name") == "UPDATE 100"
    await sql.execute("UPDATE projects SET archived = true WHERE id <= 10; DELETE FROM projects WHERE id > 90")
    async with sql.acquire() as connection:
        with over_limit(plan="free", limit=3, attempted=80):
            async with connection.transaction():
                await connection.execute("UPDATE projects SET name = 'a' || name; DELETE FROM projects WHERE id = 50")
                await add(connection, "w")


async def test_an_insert_straight_into_a_partition_counts_even_one_added_later(stack):
    await stack.sql.execute(f"{PARTITIONED}; {ENFORCE}")
    await stack.sql.execute("CREATE TABLE middle PARTITION OF projects FOR VALUES FROM ('m') TO ('n')")
    await add(stack.sql, "w", 3)
    for partition, name in (("late", "z"), ("middle", "m")):
        with over_limit(attempted=4):
            await stack.sql.execute(f"INSERT INTO {partition} (workspace_id, name) VALUES ('w', '{name}')")


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
async def test_row_level_security_hides_nothing_from_the_count(stack, table):
    (owner, owner_url), (member, member_url) = await stack.role("migrations"), await stack.role("application")
    await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {owner}")
    migrations, application = await stack.connect(owner_url), await stack.connect(member_url)
    await migrations.execute(
        f"{table}; GRANT ALL ON projects, projects_id_seq TO {member}; ALTER TABLE projects ENABLE ROW LEVEL SECURITY;"
        f"CREATE POLICY blind ON projects USING (false) WITH CHECK (true); {ENFORCE}"
    )
    await add(application, "w", 3)
    assert await count(application) == 0
    with over_limit(attempted=4):
        await add(application, "w")

    await migrations.execute("ALTER TABLE projects FORCE ROW LEVEL SECURITY")
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="row-level security"):
        await add(application, "w")
    with pytest.raises(asyncpg.InvalidParameterValueError, match="row-level security would hide rows"):
        await migrations.execute(ENFORCE)


@pytest.mark.parametrize(
    ("kind", "value"),
    [("uuid", uuid4()), ("integer", 7), ("bigint", 2**40), ("varchar(9)", "é'"), ('text COLLATE "POSIX"', "w")],
)
async def test_any_id_type_and_odd_names_through_renames(stack, kind, value):
    table, column = '"My %s"."pro""jects; --$guard$"', "work space'%I"
    await stack.sql.execute(f'CREATE SCHEMA "My %s"; CREATE TABLE {table} ("{column}" {kind}, "end" date)')
    await stack.sql.execute(
        "SELECT trueup.enforce_limit($1::text::regclass, $2, 'members', $3)", table, column, '"end" IS NULL -- %s'
    )
    await stack.sql.execute(
        f'ALTER TABLE {table} RENAME "{column}" TO w; ALTER TABLE {table} RENAME "end" TO left_on;'
        f"ALTER TABLE {table} ADD extra text; ALTER TABLE {table} RENAME TO members"
    )
    await stack.store(str(value), PAYING)
    insert = f'INSERT INTO "My %s".members SELECT $1::{kind} FROM generate_series(1, $2)'
    await stack.sql.execute(insert, value, 25)
    with over_limit(resource="members", plan="team", attempted=26):
        await stack.sql.execute(insert, value, 1)


async def test_a_limit_follows_seats_or_is_unlimited(stack):
    await stack.apply(
        '[plans.free]\nlimits = { projects = 0 }\n[plans.team]\nprices = ["price_team_monthly"]\n'
        'limits = { projects = "seats" }\n[plans.max]\nprices = ["price_max"]\nlimits = { projects = "unlimited" }'
    )
    await stack.sql.execute(f"{PLAIN}; {ENFORCE}")
    with over_limit(limit=0):
        await add(stack.sql, "w")
    for seats in (1, 2):
        await stack.store("w", (*PAYING, seats))
        await add(stack.sql, "w")
        with over_limit(limit=seats):
            await add(stack.sql, "w")
    assert (await stack.history("w"))[-1]["note"] == "seats: 2"
    await stack.store("w", ("active", "price_max"))
    await add(stack.sql, "w", 500)
    assert await stack.sql.fetchval("SELECT trueup.lock_limit('w', 'projects')") is None


async def test_enforcing_is_repeatable_and_stopping_leaves_nothing(sql):
    await sql.execute(ENFORCE)
    assert await sql.fetchval("SELECT array_agg(relation || ' ' || resource) FROM trueup.enforced_limits") == [
        "projects projects"
    ]
    stop = "SELECT trueup.stop_enforcing_limit('projects')"
    assert [await sql.fetchval(stop), await sql.fetchval(stop)] == [True, False]
    await add(sql, "w", 4)
    assert not await sql.fetch("""
        SELECT relname FROM pg_class WHERE relnamespace = 'trueup_limits'::regnamespace
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'trueup_limits'::regnamespace
            AND proname <> 'for_views'
    """)
    await sql.execute("DROP TABLE projects")


async def test_what_cannot_be_enforced_is_refused_with_the_reason(stack):
    await stack.sql.execute(
        f"{PARTITIONED}; CREATE VIEW shown AS TABLE projects; CREATE TABLE parent (workspace_id text);"
        "CREATE TABLE child () INHERITS (parent)"
    )
    for arguments, reason in (
        ("'shown', 'workspace_id', 'projects'", "not a permanent table"),
        ("'early', 'workspace_id', 'projects'", "it is a partition"),
        ("'parent', 'workspace_id', 'projects'", "other tables inherit from it"),
        ("'projects', 'workspace', 'projects'", "no column 'workspace'"),
        ("'projects', 'archived', 'projects'", "of type boolean"),
        ("'projects', 'workspace_id', 'project'", "no resource 'project'"),
        ("'projects', 'workspace_id', 'projects', 'EXISTS (TABLE child)'", "reads another table"),
        ("'projects', 'workspace_id', 'projects', 'deleted'", '"deleted" does not exist'),
    ):
        with pytest.raises(asyncpg.PostgresError, match=reason):
            await stack.sql.execute(f"SELECT trueup.enforce_limit({arguments})")
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.enforced_limits") == 0
