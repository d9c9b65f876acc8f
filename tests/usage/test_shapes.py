"""Sums, limits for each parent, pools and rolling windows. Free has 100 storage, 2 tasks, 3 members and 3 projects."""

import asyncio
import random

import asyncpg
import pytest

from tests.harness import PAYING
from tests.pricing.support import refused
from tests.usage.support import (
    ISOLATIONS,
    LAST_UNIT,
    POOL,
    every_shape,
    is_waiting,
    one_winner,
    over_limit,
    race,
    table,
    used,
)


@pytest.fixture
async def sql(stack, partitioned):
    await stack.sql.execute(every_shape(partitioned))
    return stack.sql


@pytest.mark.parametrize("isolation", ISOLATIONS)
async def test_16_racers_for_the_last_unit_of_each_shape_get_one(stack, sql, isolation):
    for resource, (before, inserts, limit) in LAST_UNIT.items():
        await sql.execute(f"INSERT INTO {before}")
        states = await race(
            stack, isolation, lambda c, n, each=inserts: c.execute(f"INSERT INTO {each[n % len(each)]}")
        )
        assert (states, await used(sql, resource)) == (one_winner(isolation), limit)


async def test_a_sum_refuses_a_row_that_grows_and_allows_one_that_shrinks_over_the_limit(stack, sql):
    await stack.store("w", PAYING)
    await sql.execute("INSERT INTO files VALUES ('w', 600), ('w', 300), ('v', 1)")
    with over_limit(resource="storage", limit=1000, attempted=1001):
        await sql.execute("UPDATE files SET bytes = 401 WHERE bytes = 300")
    await stack.store("w", ("canceled", PAYING[1]))
    for allowed in ("bytes = bytes - 100", "region = 'us'", "region = 'eu', bytes = bytes - 100"):
        await sql.execute(f"UPDATE files SET {allowed} WHERE w = 'w'")
    await sql.execute("INSERT INTO files VALUES ('w', 0), ('w', NULL), ('w', -1000)")
    assert await used(sql, "storage") == 500
    for growth in ("bytes = 101 WHERE bytes = 100", "bytes = 101, region = 'us' WHERE bytes = 100", "w = 'w'"):
        with over_limit(limit=100, attempted=501):
            await sql.execute(f"UPDATE files SET {growth}")
    with over_limit(attempted=2**63 - 1):
        await sql.execute("INSERT INTO files SELECT 'w', 9e18 FROM generate_series(1, 3)")


async def test_each_parent_gets_the_limit_and_rows_with_none_are_one_more(stack, sql):
    await sql.execute(
        "INSERT INTO tasks SELECT w, p FROM unnest('{w,v}'::text[]) w, unnest('{1,1,2,NULL,NULL}'::int[]) p"
    )
    for growth in ("('w', 1)", "('w', NULL)", "('w', 2), ('w', 2)", "('w', 3), ('w', 1)", "('w', 3), ('w', NULL)"):
        with over_limit(resource="tasks", attempted=3):
            await sql.execute(f"INSERT INTO tasks VALUES {growth}")
    with over_limit(attempted=3):
        await sql.execute("UPDATE tasks SET project = 1 WHERE project = 2")
    await sql.execute("SELECT trueup.suspend_limits(); INSERT INTO tasks VALUES ('w', 1), ('w', 1)")
    await sql.execute("INSERT INTO tasks VALUES ('w', 2), ('w', 3); UPDATE tasks SET region = 'us'")
    many = "INSERT INTO tasks SELECT 'w', generate_series(10, 40)"
    for full in ("2", "NULL"):
        with over_limit(attempted=3):
            await sql.execute(f"{many} UNION SELECT 'w', {full}")
    await sql.execute(many)
    assert (await used(sql, "tasks"), await used(sql, "tasks", "v"), await used(sql, "tasks", "none")) == (4, 2, 0)


async def test_eight_invitations_at_once_take_the_one_free_place(sql):
    await sql.execute("INSERT INTO members VALUES ('w'), ('w')")
    invitations = (sql.execute("INSERT INTO invitations VALUES ('w')") for _ in range(8))
    assert (await asyncio.gather(*invitations, return_exceptions=True)).count("INSERT 0 1") == 1
    await sql.execute("WITH accepted AS (DELETE FROM invitations RETURNING w) INSERT INTO members TABLE accepted")
    assert await used(sql, "members") == 3


async def test_a_second_table_without_pooling_gives_a_warning_and_gets_the_whole_limit(stack):
    sql, warnings = await stack.connect(), []
    sql.add_log_listener(lambda _, message: warnings.append(f"{message.message}. {message.hint}"))
    await sql.execute(table("members", "w text", False) + table("invitations", "w text", False) + POOL)
    await sql.execute(table("guests", "w text", False) + "SELECT trueup.enforce_limit('guests', 'w', 'members')")
    await sql.execute("INSERT INTO members VALUES ('w'); INSERT INTO invitations VALUES ('w')")
    assert len(warnings) == 2
    assert all("public.guests and public." in text and "give both pooled => true" in text for text in warnings)
    assert await used(sql, "members") == 2
    await sql.execute("INSERT INTO guests VALUES ('w'), ('w'), ('w'); INSERT INTO members VALUES ('w')")
    assert await used(sql, "members") == 3


async def test_a_pool_may_mix_owners_id_types_sums_and_parents(stack):
    for name, columns, amount in (
        ("a", "w bigint, p uuid, n int", "'n'"),
        ("b", 'w text COLLATE "POSIX", p text COLLATE "POSIX"', "NULL"),
    ):
        role, url = await stack.role("migrations")
        await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {role}")
        await (await stack.connect(url)).execute(
            f"{table(name, columns, False)} GRANT ALL ON {name} TO trueup;"
            f"SELECT trueup.enforce_limit('{name}', 'w', 'members', NULL, {amount}, 'p', true)"
        )
    parent = "7b0e4f3a-52c1-4d8e-9a36-0f1c2d3e4a5b"
    await stack.sql.execute(f"INSERT INTO a VALUES (7, '{parent}', 2); INSERT INTO b VALUES ('7', '{parent}')")
    for other in (f"'007', '{parent}'", f"'seven', '{parent}'", "'7', 'no uuid'", f"'7', '{parent.upper()}'"):
        await stack.sql.execute(f"INSERT INTO b VALUES ({other}), ({other})")
    with over_limit(attempted=4):
        await stack.sql.execute(f"INSERT INTO b VALUES ('7', '{parent}')")
    reader = await stack.connect((await stack.role("reader"))[1])
    assert [await used(reader, "members", workspace) for workspace in ("7", "007", "seven")] == [3, 2, 2]


async def test_a_rolling_window_frees_places_as_time_passes(stack, partitioned):
    await stack.sql.execute(
        table("checks", "w text, at timestamptz DEFAULT now()", partitioned)
        + "SELECT trueup.enforce_limit('checks', 'w', 'projects', $$at > now() - interval '30 days'$$);"
        "INSERT INTO checks VALUES ('w', now() - interval '31 days'), ('w', now()), ('w', now())"
    )
    with over_limit(attempted=4):
        await stack.sql.execute(
            "INSERT INTO checks VALUES ('w', now() - interval '30 days' + '1 s'); INSERT INTO checks VALUES ('w')"
        )
    await stack.sql.execute("INSERT INTO checks VALUES ('w', now() - interval '30 days' + '1 s')")
    await stack.until("SELECT used = 2 FROM trueup.usage('w') WHERE name = 'projects'")
    await stack.sql.execute("INSERT INTO checks VALUES ('w')")


async def test_options_that_cannot_work_are_refused_with_the_reason(stack):
    await stack.sql.execute(
        "CREATE TYPE colour AS ENUM ('red'); CREATE TABLE a (w text, n numeric, c colour, at timestamptz);"
        "CREATE TABLE b (w text); SELECT trueup.enforce_limit('a', 'w', 'tasks', per => 'c', pooled => true)"
    )
    for arguments, reason in (
        ("'a', 'w', 'storage', amount => 'n'", "column n is of type numeric. Amounts must be integers"),
        ("'a', 'w', 'storage', amount => 'n * 2'", "no column 'n * 2'"),
        ("'a', 'w', 'tasks', per => 'at'", "of type timestamp with time zone"),
        ("'a', 'w', 'calls'", "A quota is counted by trueup.consume"),
        ("'b', 'w', 'tasks', pooled => true", "only one of them has `per`"),
    ):
        assert reason in await refused(stack.sql, f"enforce_limit({arguments})")
    with over_limit(attempted=3):
        await stack.sql.execute("INSERT INTO a (w, c) SELECT 'w', 'red' FROM generate_series(1, 3)")


async def test_on_an_unlimited_plan_inserters_do_not_queue(stack, sql):
    await stack.store("w", ("active", "price_max"))
    first, second = await stack.connect(), await stack.connect()
    for connection in (first, second):
        await connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL lock_timeout = '1s'")
        await connection.execute("INSERT INTO projects VALUES ('w')")
    for connection in (first, second):
        await connection.execute("COMMIT")
    assert await used(sql, "projects") == 2


async def test_whoever_waited_for_the_guard_gets_the_plan_of_that_moment(stack, sql):
    holder, waiter = await stack.connect(), await stack.connect()
    await holder.execute("BEGIN; INSERT INTO projects VALUES ('w'), ('w'), ('w')")
    waiting = asyncio.create_task(waiter.execute("INSERT INTO projects VALUES ('w')"))
    await is_waiting(stack, waiter)
    await stack.store("w", PAYING)
    await holder.execute("COMMIT")
    assert await waiting == "INSERT 0 1"


async def test_over_the_limit_a_rivals_delete_lets_no_insert_through(stack, sql):
    await sql.execute(
        "SELECT trueup.suspend_limits(); INSERT INTO projects SELECT 'w', unnest('{eu,eu,eu,us}'::text[])"
    )
    holder, waiter = await stack.connect(), await stack.connect()
    await holder.execute("BEGIN; SELECT trueup.lock_limit('w', 'projects'); DELETE FROM projects WHERE region = 'us'")
    waiting = asyncio.create_task(waiter.execute("INSERT INTO projects VALUES ('w')"))
    await is_waiting(stack, waiter)
    await holder.execute("COMMIT")
    with over_limit(attempted=4):
        await waiting


@pytest.mark.parametrize("over", [False, True], ids=["within the limit", "over it"])
async def test_a_statement_reads_each_row_a_few_times_however_many_it_writes(stack, sql, over):
    """The work that Postgres counts, and not time. Three workspaces take turns, row by row."""
    await sql.execute("""SELECT trueup.adjust(n::text, '{"projects": 1000}', 'why') FROM generate_series(0, 2) AS n""")
    connection = await stack.connect()
    read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname ^@ 'projects'"
    await connection.execute("BEGIN; INSERT INTO projects SELECT n % 3 FROM generate_series(1, 3000) AS n")
    assert 3000 <= await connection.fetchval(read) <= 3 * 3000
    if over:
        await connection.execute("SELECT trueup.unadjust(n::text) FROM generate_series(0, 2) AS n")
    assert await connection.execute("UPDATE projects SET region = 'us'") == "UPDATE 3000"
    assert await connection.fetchval(read) <= 10 * 3000


async def test_random_statements_are_refused_exactly_when_they_grow_a_total_past_its_limit(stack, partitioned):
    chance, sql = random.Random(7), await stack.connect()
    columns = "w text, id serial, project int, bytes int, archived boolean"
    await sql.execute(
        f"{table('files', columns, partitioned)} {table('free', columns, False)}"
        "SELECT trueup.enforce_limit('files', 'w', 'storage', 'NOT archived', 'bytes', 'project')"
    )
    choices = {
        "w": ("'a'", "'b'", "NULL"),
        "project": (1, 2, "NULL"),
        "bytes": (0, 20, 45, 70, -5),
        "archived": ("false", "false", "true"),
        "region": ("'eu'", "'us'"),
    }
    sums = (
        "SELECT (w, project)::text, sum(bytes) FROM free WHERE w IS NOT NULL AND NOT archived AND bytes > 0 GROUP BY 1"
    )
    outcomes = []
    for number in range(600):
        values = [{column: str(chance.choice(each)) for column, each in choices.items()} for _ in range(3)]
        rows = ", ".join(f"({number * 3 + n}, {', '.join(row.values())})" for n, row in enumerate(values))
        changes = ", ".join(f"{column} = {values[0][column]}" for column in chance.sample(list(choices), 2))
        some = f"WHERE id % 5 = {chance.randrange(5)}"
        insert = f"INSERT INTO %s (id, {', '.join(choices)}) VALUES {rows}"
        statement = chance.choice((insert, *[f"UPDATE %s SET {changes} {some}"] * 2, f"DELETE FROM %s {some}"))
        before, is_backfill = dict(await sql.fetch(sums)), chance.random() < 0.1
        await sql.execute("BEGIN; SELECT trueup.suspend_limits()" if is_backfill else "BEGIN")
        await sql.execute(statement.replace("%s", "free"))
        grows = any(total > max(100, before.get(key, 0)) for key, total in await sql.fetch(sums)) and not is_backfill
        try:
            await sql.execute(statement.replace("%s", "files"))
            outcomes.append(None)
        except asyncpg.PostgresError as error:
            outcomes.append(error.sqlstate)
        await sql.execute("COMMIT")
        assert outcomes[-1] == ("TU001" if grows else None), statement
    assert 20 < outcomes.count("TU001") < 400
