"""An account with a whole pricing. Every tenth workspace has "everything": an add-on, a grant and an adjustment."""

import random

from benchmarks.scale import Filled, check
from billing.catalogue_file import parse_catalogue
from runtime.settings import Settings
from tables import plans
from tables.database import Database

_CATALOGUE = """
[quotas]
api_calls = { resets = "billing_month" }

[plans.free]
limits = { members = 3, projects = 3, storage = 1_000_000_000 }
quotas = { api_calls = 1_000 }
features = { sso = false, audit_log = false, retention_days = 30, regions = ["us"] }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
grace = "7d"
limits = { members = { base = 20, per_seat = 5 }, projects = 100 }
quotas = { api_calls = { included = 50_000, stop_at = 100_000_000 } }
when.trialing.quotas = { api_calls = 5_000 }

[plans.business]
extends = "team"
features = { sso = true, regions = ["us", "eu"] }

[addons.pack]
prices = ["price_pack"]
limits = { projects = 10 }
quotas = { api_calls = 1_000 }

[addons.audit]
prices = ["price_audit"]
features = { audit_log = true }
"""
# Every workspace gets its dates, and every tenth buys the add-on.
_BUY = """
    UPDATE trueup.workspaces SET
        dates = jsonb_build_object(subscription_id, '{"anchor": 1790000000, "periods": {"price_team_monthly":
            {"start": 1790000000, "end": 1792592000, "interval": "month", "count": 1}}}'::jsonb),
        subscriptions = CASE WHEN workspace_id NOT LIKE '%0' THEN subscriptions ELSE jsonb_set(
            subscriptions, '{0,items}', subscriptions #> '{0,items}' || '[
                {"price": "price_pack", "product": "prod_pack", "quantity": 3}]'
        ) END
"""
_GIVE = """
    SELECT count(trueup.grant_plan(workspace_id, 'business', 'a partner', now() + interval '30 days', 1)),
           count(trueup.adjust(workspace_id, '{"members": 400}', 'a contract', now() + interval '1 day'))
    FROM trueup.workspaces WHERE workspace_id LIKE '%0'
"""


async def install(system: Filled) -> None:
    sql = system.sql
    await sql.execute(_BUY)
    async with Database(Settings.model_validate({"DATABASE_URL": system.postgres.url})) as db:
        await plans.apply(db, parse_catalogue(_CATALOGUE))
        await plans.rederive(db)
    await sql.execute(_GIVE)
    await sql.execute("VACUUM ANALYZE")
    got = await sql.fetchval(
        "SELECT limits @> '{\"members\": 400, \"projects\": 130}' FROM trueup.entitlement('workspace_0')"
    )
    check(got, "A workspace lacks its add-on or its adjustment")


def some_workspace(chance: random.Random, size: int, has_everything: bool) -> str:
    return f"workspace_{chance.randrange(size // 10) * 10 + (0 if has_everything else chance.randrange(1, 10))}"
