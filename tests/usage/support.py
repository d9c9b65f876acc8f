"""A catalogue with every shape of limit and quota, and ways to race for them."""

import asyncio
import contextlib
import json

import asyncpg
import pytest

ISOLATIONS = ["read_committed", "repeatable_read", "serializable"]

CATALOGUE = """
[quotas]
calls = { resets = "billing_month" }
daily = { resets = "day" }
monthly = { resets = "month" }
periodic = { resets = "billing_period" }
ever = { resets = "never" }

[plans.free]
limits = { members = 3, projects = 3, storage = 100, tasks = 2 }
quotas = { calls = 10, daily = 10, monthly = 10, periodic = 10, ever = 10 }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
limits = { members = 25, projects = 100, storage = 1000 }
quotas = { calls = { included = 50, stop_at = 100 }, daily = { included = 20 }, ever = "unlimited" }
when.trialing.quotas = { calls = 15 }

[plans.max]
extends = "team"
prices = ["price_max"]
limits = { projects = "unlimited" }
quotas = { monthly = { included = 600, resets = "billing_period" } }

[addons.pack]
prices = ["price_pack"]
quotas = { calls = 7 }
"""


def table(name, columns, partitioned):
    """With a column `region`, by which it may be partitioned."""
    create = f"CREATE TABLE {name} ({columns}, region text NOT NULL DEFAULT 'eu')"
    if partitioned:
        create += (
            f" PARTITION BY LIST (region); CREATE TABLE {name}_eu PARTITION OF {name} FOR VALUES IN ('eu');"
            f"CREATE TABLE {name}_rest PARTITION OF {name} DEFAULT"
        )
    return f"{create}; CREATE INDEX ON {name} (w);"


SUM = "SELECT trueup.enforce_limit('files', 'w', 'storage', amount => 'bytes');"
PER = "SELECT trueup.enforce_limit('tasks', 'w', 'tasks', per => 'project');"
POOL = """
    SELECT trueup.enforce_limit('members', 'w', 'members', pooled => true);
    SELECT trueup.enforce_limit('invitations', 'w', 'members', pooled => true);
"""
ROWS = "SELECT trueup.enforce_limit('projects', 'w', 'projects');"


def every_shape(partitioned):
    return (
        table("files", "w text, bytes bigint", partitioned)
        + table("tasks", "w text, project integer", partitioned)
        + table("members", "w text", partitioned)
        + table("invitations", "w text", False)
        + table("projects", "w text", partitioned)
        + (SUM + PER + POOL + ROWS)
    )


# What leaves one unit, and the inserts that race for it.
LAST_UNIT = {
    "storage": ("files VALUES ('w', 60), ('w', 39)", ["files VALUES ('w', 1)"], 100),
    "tasks": ("tasks VALUES ('w', 1), ('w', 2)", ["tasks VALUES ('w', 1)"], 2),
    "members": ("members VALUES ('w'), ('w')", ["members VALUES ('w')", "invitations VALUES ('w')"], 3),
}


@contextlib.contextmanager
def over_limit(**detail):
    with pytest.raises(asyncpg.PostgresError) as refusal:
        yield refusal
    assert refusal.value.sqlstate == "TU001", refusal.value
    assert detail.items() <= json.loads(refusal.value.detail).items()


async def race(stack, isolation, attempt):
    """Sixteen transactions, each with its snapshot taken before any writes. Returns their SQLSTATEs, sorted."""
    barrier = asyncio.Barrier(16)

    async def racer(number):
        connection = await stack.connect()
        try:
            async with connection.transaction(isolation=isolation):
                await connection.execute("SELECT 1")
                await barrier.wait()
                await attempt(connection, number)
        except asyncpg.PostgresError as error:
            return error.sqlstate
        finally:
            await connection.close()
        return "00000"

    return sorted(await asyncio.gather(*map(racer, range(16))))


def one_winner(isolation):
    return ["00000", *["TU001" if isolation == "read_committed" else "40001"] * 15]


async def usage(sql, workspace="w"):
    return {row["name"]: dict(row) for row in await sql.fetch("SELECT * FROM trueup.usage($1::text)", workspace)}


async def used(sql, name, workspace="w"):
    return (await usage(sql, workspace))[name]["used"]


async def consume(sql, quota, amount=1, key=None, workspace="w"):
    return dict(await sql.fetchrow("SELECT * FROM trueup.consume($1::text, $2, $3, $4)", workspace, quota, amount, key))


async def is_waiting(stack, connection):
    await stack.until("SELECT pg_blocking_pids($1) <> '{}'", connection.get_server_pid())
