"""An application whose overage is billed through a meter, while its customers' windows end."""

from collections import defaultdict
from itertools import count

from tests.chaos.overage import METER
from tests.chaos.recording import log_entries

METERED = [f"metered_{number}" for number in range(10)]

# One row for each key, written in the call's own transaction.
_SCHEMA = "CREATE TABLE jobs (workspace text, key text, amount bigint, PRIMARY KEY (workspace, key))"
_ENTER = "INSERT INTO jobs SELECT $1, $2, $3 FROM trueup.{} ON CONFLICT (workspace, key) DO {}"
_CONSUME = _ENTER.format("consume($1::text, 'calls', $3, $2)", "NOTHING")
_SETTLE = _ENTER.format("settle($1::text, 'calls', $2, $3)", "UPDATE SET amount = $3")
_IS_PAYING = "SELECT effective_plan = 'team' FROM trueup.entitlement($1::text)"
_OWED_BACK = "SELECT coalesce(-sum(units), 0) FROM trueup.unreported_overage($1) WHERE reason = 'owed_back'"
_IS_SENT = """
    SELECT NOT EXISTS (SELECT FROM trueup.unreported_overage(NULL) WHERE reason IS NULL OR $1)
        AND NOT EXISTS (SELECT FROM trueup.meter_customers WHERE total_id IS NOT NULL)
"""
_BOOKS = """
    SELECT w, jsonb_build_object(
        'committed', (SELECT coalesce(sum(amount), 0) FROM jobs WHERE workspace = w),
        'windows', (SELECT coalesce(jsonb_agg(u), '[]') FROM trueup.usage_windows(w) AS u WHERE quota = 'calls'),
        'sending', (SELECT to_jsonb(c) FROM trueup.meter_customers AS c WHERE customer_id = 'cus_' || w)
    ) FROM unnest($1::text[]) AS w
"""


class Metering:
    def __init__(self, cluster, application):
        self._cluster, self._together = cluster, application.together
        self._numbers, self._keys = count(), defaultdict(list)

    async def install(self):
        await self._cluster.sql.execute(_SCHEMA)
        self._cluster.account.create_price(f"price_{METER}", meter=METER)
        await self._cluster.add(*METERED, prices=["price_team_monthly", f"price_{METER}"])

    async def use(self, chance):
        """Earlier keys are settled for more or less, also after their window has ended."""
        workspace = chance.choice(METERED)
        if not await self._cluster.value(_IS_PAYING, workspace):
            return
        keys, new = self._keys[workspace], (f"job {next(self._numbers)}", chance.randint(1, 9))
        calls = [(_CONSUME, workspace, *new)] * 2
        if keys:
            calls.append((_SETTLE, workspace, chance.choice(keys[-6:]), chance.randint(0, 12)))
        await self._together(chance, [(chance.choice(("COMMIT",) * 3 + ("ROLLBACK",)), *call) for call in calls])
        keys.append(new[0])

    async def end_a_window(self, chance):
        self._cluster.account.renew_subscription(f"sub_{chance.choice(METERED)}")

    async def is_all_sent(self):
        """What is owed back waits for overage to come off, so each such customer uses that much more."""
        cluster = self._cluster
        if await cluster.value(_IS_SENT, False):
            for workspace in METERED:
                if owed := int(await cluster.value(_OWED_BACK, workspace)):
                    await cluster.value(_CONSUME, workspace, f"job {next(self._numbers)}", owed)
        return await cluster.value(_IS_SENT, True)

    async def record(self, history):
        account = self._cluster.account
        history.metered = dict(await self._cluster.sql.fetch(_BOOKS, METERED))
        for workspace, books in history.metered.items():
            books["at_stripe"] = account.meters.total(f"cus_{workspace}", METER)
        events, posts = account.meters.events(), [r for r in self._cluster.stripe.requests if r.method == "POST"]
        return {
            "meter events": len(events),
            "negative meter events": sum(event.value < 0 for event in events),
            "meter events refused as duplicates": sum(request.status == 400 for request in posts),
            "summaries read for a doubt": sum(
                len(log_entries(service, "read a summary before sending")) for service in self._cluster.services
            ),
            "windows that ended with overage": sum(
                window["closed"] and window["overage"] > 0
                for books in history.metered.values()
                for window in books["windows"]
            ),
        }
