"""Rows read must grow no faster than the job, also on a connection that made its plans while the tables were small."""

from collections import Counter

import pytest

from tests.usage.support import table

READ = """
    SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class
    WHERE relnamespace = $1::text::regnamespace AND relkind IN ('r', 'i')
"""


async def rows_read(sql, schema, statement):
    async with sql.transaction():
        before = Counter(dict(await sql.fetch(READ, schema)))
        await sql.execute(statement)
        read = Counter(dict(await sql.fetch(READ, schema))) - before
    print(read)  # pytest shows this when a test has failed.
    return read.total()


@pytest.mark.parametrize(
    "call",
    [
        "grant_plan(n::text, 'team', 'why')",
        """adjust(n::text, '{"members": 9}', 'why')""",
        "set_override(n::text, 'team', NULL, 'why', NULL)",
        "start_trial(n::text, 'team')",
        "link_customer(n::text, 'cus_' || n)",
        "link_customer(n::text, 'cus_' || n) AS l, trueup.request_sync(n::text || left(l::text, 0))",
        "link_customer(n::text, 'cus_' || n) AS l, trueup.unlink_customer(n::text || left(l::text, 0))",
        "lock_limit(n::text, 'members')",
        "consume(n::text, 'calls', 1, 'job')",
        "settle(n::text, 'calls', 'job', 1)",
        "reserve(n::text, 'calls', 1, 'job', member => 'ann')",
        "add_credits(n::text, 'calls', 1, 'pack', 'why')",
        "revoke_credits(n::text, 'calls', 'pack', 'why')",
        "cap_member(n::text, 'calls', 'ann', 1)",
    ],
)
async def test_many_calls_in_one_statement(stack, call):
    await stack.sql.execute("UPDATE trueup.plans SET trial = '14 days' WHERE name = 'team'")
    sql, calls = await stack.connect(), f"SELECT count(*) FROM generate_series(%d, %d) AS n, trueup.{call} AS c".__mod__
    for statement in (calls((1, 60)), "ANALYZE", calls((61, 70))):
        await sql.execute(statement)
    assert 2000 <= await rows_read(sql, "trueup", calls((101, 2100))) <= 2000 * 100


@pytest.mark.parametrize("options", ["", ", per => 'region'", ", pooled => true"])
async def test_guarded_rows(stack, partitioned, options):
    sql = await stack.connect()
    await sql.execute(table("projects", "w text", partitioned))
    await sql.execute(f"SELECT trueup.enforce_limit('projects', 'w', 'projects'{options})")
    insert = "INSERT INTO projects SELECT n / 3 FROM generate_series(%d, %d) AS n".__mod__
    usage = "SELECT count(*) FROM generate_series(100, 199) AS n, trueup.usage(n)"
    for statement in (insert((0, 59)), "ANALYZE", usage, insert((60, 89))):
        await sql.execute(statement)
    assert 3000 <= await rows_read(sql, "public", insert((300, 3299))) <= 2 * 3000
    assert 300 <= await rows_read(sql, "public", usage) <= 2 * 300


async def test_interleaved_rows_of_very_many_workspaces_in_a_partitioned_table(stack):
    sql = await stack.connect()
    await sql.execute(table("projects", "w text", True) + "SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    insert = "INSERT INTO projects SELECT n % 8000 FROM generate_series(1, 24000) AS n"
    assert 24000 <= await rows_read(sql, "public", insert) <= 1.1 * 24000
