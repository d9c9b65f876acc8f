"""A seller whose workspace `w` is linked and has 100 calls a month. Every one-time price is $10."""

from collections import Counter

from tests.customers import part

PLANS = """
[quotas]
calls = { resets = "month" }
images = { resets = "month" }

[plans.free]
limits = { members = 1 }
quotas = { calls = 100, images = 0 }

[plans.team]
extends = "free"
prices = ["price_team_monthly"]
limits = { members = "seats" }
"""
CATALOGUE = (
    PLANS
    + """
[purchases.pack]
prices = ["price_pack"]
credits = { calls = 500 }

[purchases.small]
prices = ["price_small"]
credits = { calls = 100, images = 7 }
lasts = "30d"

[purchases.lifetime]
prices = ["price_lifetime"]
plan = "team"
seats = 3
"""
)
PACK, SMALL, LIFETIME, TEAM = ["price_pack"], ["price_small"], ["price_lifetime"], ["price_team_monthly"]
DAY = 86400

_AS_IF_12_HOURS_LATER = """
    UPDATE trueup.timers SET started_at = NULL, succeeded_at = NULL, state = state || coalesce((
        SELECT jsonb_object_agg(key, value || jsonb_build_object('cursor', (value -> 'cursor')::float8 - 43200))
        FROM jsonb_each(state) WHERE value -> 'cursor' IS NOT NULL
    ), '{}')
    WHERE name = $1
"""


class Shop:
    def __init__(self, stack):
        self.stack, self.sql, self.account, self.sales = stack, stack.sql, stack.account, stack.account.sales
        self.faults, self.webhooks = stack.faults, stack.webhooks

    async def open(self, catalogue=CATALOGUE, **settings):
        assert (await self.stack.apply(catalogue, force=True)).applied
        await self.stack.add("w", status=None)
        self.service = await self.stack.start(**settings)
        await self.stack.settle()
        return self

    def buy(self, prices=PACK, customer="cus_w", **how):
        """Returns the payment."""
        return self.sales.payment_of(self.sales.buy(customer, prices, **how))

    async def call(self, function, *args, workspace="w", on=None):
        places = "".join(f", ${number}" for number, _ in enumerate(args, 2))
        rows = await (on or self.sql).fetch(f"SELECT * FROM trueup.{function}($1::text{places})", workspace, *args)
        return list(map(dict, rows))

    async def has(self, *columns, quota="calls", workspace="w"):
        """The balance as it is, without waiting."""
        (row,) = await self.call("balance", quota, workspace=workspace)
        return part(row, *columns) if columns else row["credits"]

    async def credits(self, *columns, **which):
        """Once all work is done."""
        await self.stack.settle()
        return await self.has(*columns, **which)

    async def lots(self, *columns):
        await self.stack.settle()
        return [part(row, *columns) for row in await self.call("credits")]

    async def plan(self, workspace="w"):
        await self.stack.settle()
        return await self.stack.plan(workspace)

    async def request_sync(self):
        revision = await self.sql.fetchval("SELECT trueup.request_sync('w')")
        await self.stack.until("SELECT synced_revision >= $1 FROM trueup.entitlement('w')", revision)

    async def news(self, *columns):
        await self.stack.settle()
        rows = await self.sql.fetch("SELECT new FROM trueup.changes(0) WHERE kind = 'credits'")
        return [part(row["new"], *columns) for row in rows]

    async def reads(self):
        """By endpoint, since the last call."""
        await self.stack.settle()
        requests, self.seen = self.stack.reads()[getattr(self, "seen", 0) :], len(self.stack.reads())
        return dict(Counter(request.path.split("/")[2] for request in requests))

    async def run(self, timer):
        """Makes a periodic job due, and waits for its end and for the work that it found."""
        await self.stack.until(
            "SELECT fence IS NULL AND succeeded_at IS NOT NULL FROM trueup.timers WHERE name = $1", timer
        )
        await self.sql.execute(_AS_IF_12_HOURS_LATER, timer)
        await self.stack.until("SELECT succeeded_at FROM trueup.timers WHERE name = $1", timer)

    async def failed(self):
        """Waits for a read that has failed, and returns its error."""
        return await self.stack.until("SELECT max(error) FROM trueup.unread")

    async def retry(self):
        """As if the pause after a failure had ended."""
        await self.stack.until("SELECT NOT EXISTS (SELECT FROM trueup.workspaces WHERE due_at IS NOT NULL)")
        await self.sql.execute("UPDATE trueup.unread SET due_at = now()")
