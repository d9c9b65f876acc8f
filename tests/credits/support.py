"""Team includes 100 calls a month and stops there. Business goes on to 200. A month ends at RESET."""

import contextlib
import json
from datetime import timedelta

import asyncpg
import pytest

from tests.customers import at, part

CATALOGUE = """
[quotas]
calls = { resets = "billing_month" }
tokens = { resets = "billing_month", warn_below = 30 }
rolls = { resets = "billing_month" }
ever = { resets = "never" }

[plans.free]
quotas = { calls = 10, tokens = 10, rolls = 10, ever = 0 }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
quotas = { calls = 100, tokens = 100, rolls = { included = 100, stop_at = 100, rollover = 1 } }

[plans.business]
extends = "team"
prices = ["price_business"]
quotas = { calls = { included = 100, stop_at = 200 }, rolls = { included = 1000, stop_at = 1000, rollover = 2 } }
"""
RESET = at("2031-04-10T12:00")
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


async def has(customer, *columns, quota="calls"):
    return part(await customer.balance(quota), *columns)


@contextlib.contextmanager
def key_conflict(says):
    with pytest.raises(asyncpg.PostgresError) as refusal:
        yield
    assert (refusal.value.sqlstate, says in refusal.value.message) == ("TU002", True), refusal.value
    assert json.loads(refusal.value.detail).keys() == {"resource", "counted", "attempted"}


async def write_feed(world):
    """As a worker would, a moment later."""
    await world.wait(sync=False, microseconds=1)
    while await world.sql.fetchval("SELECT trueup.write_feed(1000)"):
        await world.wait(sync=False, microseconds=1)


async def news(world, kind, *columns):
    """The rows of this kind that are new since the last call."""
    await write_feed(world)
    rows = await world.sql.fetch("SELECT * FROM trueup.changes($1)", getattr(world, "cursor", 0))
    world.cursor = await world.sql.fetchval("SELECT trueup.newest_change()")
    return [part(row["new"], *columns) for row in rows if row["kind"] == kind]
