"""An application that sells tokens: it adds, revokes, reserves and settles, all at once and through crashes."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import count

from tests.chaos.books import HOLD_SECONDS
from tests.chaos.history import Entry
from tests.chaos.traffic import BUSY, CALM

_WORKSPACES = BUSY[:3] + CALM[:3]

# An entry commits with its call, and gets its number while the call still holds its lock.
_SCHEMA = """
    CREATE TABLE journal (
        number bigint GENERATED ALWAYS AS IDENTITY, workspace text, call text, key text, amount bigint, at float8,
        available bigint, used bigint, included_left bigint, credits bigint, held bigint, debt bigint
    )
"""
_ENTER = """
    INSERT INTO journal (workspace, call, key, amount, at, available, used, included_left, credits, held, debt)
    SELECT $1, '{name}', $2, $3::bigint, date_part('epoch', statement_timestamp()),
           available, used, included_left, credits, held, debt
    FROM trueup.{name}($1::text, 'tokens', {arguments})
"""
_CALLS = {
    name: _ENTER.format(name=name, arguments=arguments)
    for name, arguments in (
        ("reserve", f"$3, $2, '{timedelta(seconds=HOLD_SECONDS)}'"),
        ("settle", "$2, $3"),
        ("add_credits", "$3, $2, 'bought'"),
        ("revoke_credits", "$2, 'refunded'"),
    )
}
_AVAILABLE = "SELECT available FROM trueup.balance($1::text, 'tokens')"
_BOOKS = """
    SELECT w, jsonb_build_object(
        'lots', (SELECT coalesce(jsonb_agg(c), '[]') FROM trueup.credits(w) AS c),
        'from_credits', (SELECT coalesce(sum(from_credits), 0) FROM trueup.usage_windows(w) WHERE quota = 'tokens')
    ) FROM unnest($1::text[]) AS w
"""


class Shop:
    def __init__(self, cluster, application):
        self._sql, self._value, self._together = cluster.sql, cluster.value, application.together
        self._numbers, self._refused = count(), 0
        self._jobs, self._packs = defaultdict(list), defaultdict(list)

    async def install(self):
        await self._sql.execute(_SCHEMA)

    async def trade(self, chance):
        """Keys are picked from the latest, whatever became of them. So calls are repeated, and come out of order."""
        workspace, calls = chance.choice(_WORKSPACES), []
        jobs, packs = self._jobs[workspace], self._packs[workspace]
        jobs += [(f"job {next(self._numbers)}", chance.randint(1, 12)) for _ in range(2)]
        # Only when little is left, so that it is always near refusals and debt.
        if not packs or await self._value(_AVAILABLE, workspace) < 10:
            packs.append((f"pack {next(self._numbers)}", chance.randint(5, 20)))
        for name in chance.choices(list(_CALLS), (4, 4, 2.5, 0.8), k=4):
            key, amount = chance.choice((packs if "credits" in name else jobs)[-4:])
            if name == "settle":
                # It pays for less than it reserved, or more, or is refunded.
                amount = chance.choice((0, amount // 2, amount, amount + 3))
            calls.append((chance.choice(("COMMIT",) * 4 + ("ROLLBACK",)), _CALLS[name], workspace, key, amount))
        self._refused += await self._together(chance, calls)

    async def record(self, history):
        rows = await self._sql.fetch("SELECT * FROM journal ORDER BY number")
        history.journal = [Entry(**row) for row in rows]
        history.books = dict(await self._sql.fetch(_BOOKS, _WORKSPACES))
        calls = Counter(entry.call for entry in history.journal)
        return {f"calls of {name}": calls[name] for name in _CALLS} | {
            "holds refused": self._refused,
            "balances in debt": sum(entry.debt > 0 for entry in history.journal),
        }
