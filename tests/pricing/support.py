"""A catalogue with every key, and subscriptions as a worker would store them."""

import json
import time
from datetime import timedelta

import asyncpg
import pytest

DAY = timedelta(days=1)
INSTANT = timedelta(microseconds=1)

CATALOGUE = """
[quotas]
api_calls = { resets = "billing_month", warn_at = [80, 100] }

[plans.free]
limits = { members = 3, projects = 3 }
quotas = { api_calls = 1_000 }
features = { sso = false, retention_days = 30, regions = ["us"] }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
grace = "7d"
limits = { members = 25, projects = 100 }
quotas = { api_calls = { included = 50_000, stop_at = 100_000 } }
features = { retention_days = 365 }
when.trialing.quotas = { api_calls = 5_000 }

[plans.business]
extends = "team"
prices = ["price_business"]
limits = { members = { base = 30, per_seat = 2 }, projects = "unlimited" }
features = { sso = true, retention_days = "unlimited", regions = ["us", "eu"] }

[addons.pack]
prices = ["price_pack"]
limits = { projects = 10 }

[addons.sso]
prices = ["price_sso"]
plans = ["free", "team"]
features = { sso = true }
"""


async def store(stack, workspace, *subscriptions, began=DAY):
    """Each is (status, {price: quantity}) and perhaps more keys. Their periods began so long ago, unless None."""
    said, dates = [], {}
    for number, (status, prices, *more) in enumerate(subscriptions):
        items = [{"price": price, "product": f"prod_{price[6:]}", "quantity": n} for price, n in prices.items()]
        said.append({"id": f"sub_{workspace}_{number}", "status": status, "created": -number, "items": items})
        said[-1].update(*more)
        start = int(time.time() - (began or DAY).total_seconds())
        dates[said[-1]["id"]] = {"periods": {price: {"start": start, "end": start + 30 * 86400} for price in prices}}
    await stack.read(workspace, said, dates if began else None)


async def set_clock(stack, moment):
    """Readers see this moment from now on. Nothing that is stored is touched."""
    await stack.sql.execute(
        "CREATE OR REPLACE FUNCTION trueup.clock() RETURNS timestamptz LANGUAGE sql STABLE "
        f"RETURN '{moment.isoformat()}'::timestamptz"
    )


async def refused(connection, call, *args):
    """The message and the hint of a 22023."""
    with pytest.raises(asyncpg.InvalidParameterValueError) as raised:
        await connection.execute(f"SELECT trueup.{call}", *args)
    return f"{raised.value.message}. {raised.value.hint}"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)
