"""`enforce_limit` runs in a deploy, beside the application, which must never fail for it."""

import asyncio
import itertools

import pytest

from tests.usage.support import POOL, ROWS, every_shape, is_waiting, over_limit, usage

CHANGES = {
    "another condition": "SELECT trueup.enforce_limit('members', 'w', 'members', 'w <> '''' ', pooled => true)",
    "stop": "SELECT trueup.stop_enforcing_limit('members')",
    "the pool's other table": "SELECT trueup.stop_enforcing_limit('invitations')",
}
LOCKED = """
    SELECT array_agg(relname) FROM pg_locks JOIN pg_class ON oid = relation
    WHERE pid = pg_backend_pid() AND relnamespace = 'public'::regnamespace
"""


@pytest.fixture
async def sql(stack, partitioned):
    await stack.sql.execute(every_shape(partitioned))
    return await stack.connect()


async def test_a_repeat_takes_no_lock(stack, sql):
    holder = await stack.connect()
    await holder.execute("BEGIN; LOCK projects, members, invitations")
    await sql.execute(f"BEGIN; SET LOCAL lock_timeout = '2s'; {ROWS} {POOL} SELECT trueup.restore_limits()")
    assert await sql.fetchval(LOCKED) is None


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("first", ["TABLE members", "INSERT INTO members VALUES ('v')", "SELECT trueup.usage('w')"])
async def test_a_transaction_that_has_begun_goes_on_and_the_change_follows(stack, sql, change, first):
    deploy = await stack.connect()
    await sql.execute(f"BEGIN; {first}")
    changing = asyncio.create_task(deploy.execute(CHANGES[change]))
    if (first, change) != ("TABLE members", "the pool's other table"):
        await is_waiting(stack, deploy)
    await sql.execute("INSERT INTO members VALUES ('w'); INSERT INTO invitations VALUES ('w'); COMMIT")
    await changing


@pytest.mark.parametrize("change", CHANGES)
async def test_an_older_snapshot_does_not_look_for_what_is_gone(stack, sql, change):
    await sql.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    await stack.sql.execute(CHANGES[change])
    await sql.execute("INSERT INTO members VALUES ('w'); INSERT INTO invitations VALUES ('w')")
    assert (await usage(sql))["members"]["used"] == (2 if change == "another condition" else 1)


async def test_a_busy_application_never_fails_and_never_gets_past_the_limit(stack, sql):
    await sql.execute("INSERT INTO members VALUES ('full'), ('full'); INSERT INTO invitations VALUES ('full')")
    names, is_deployed = itertools.count(), asyncio.Event()

    async def application(tables):
        connection = await stack.connect()
        while not is_deployed.is_set():
            async with connection.transaction():
                await connection.execute(f"TABLE {tables[0]} LIMIT 1")
                await connection.execute(f"INSERT INTO {tables[1]} VALUES ('{next(names)}')")
            with over_limit(attempted=4):
                await connection.execute(f"INSERT INTO {tables[0]} VALUES ('full')")
            assert (await usage(connection, "full"))["members"]["used"] == 3

    async with asyncio.TaskGroup() as group:
        for tables in itertools.product(("members", "invitations"), repeat=2):
            group.create_task(application(tables))
        for number in range(8):
            await sql.execute(POOL.replace("pooled", f"'w <> ''nobody {number}''', pooled"))
        is_deployed.set()
    assert next(names) > 4
