"""Customers who buy packs and a lifetime deal, and get their money back in every way. Some changes send no event."""

import contextlib
import time
from collections import Counter, defaultdict

from tests.chaos.history import LotWrite, SaleState
from trueup.sandbox.errors import ApiError

# Each change of a told buyer's makes an event, and audit.sql leaves nothing else to find it.
BUYERS = [f"{kind}_{number}" for kind in ("buyer", "told_buyer") for number in range(6)]

_TOP_UP = "SELECT trueup.add_credits($1::text, 'tokens', $2, $3, 'a top-up', payment => $3)"
_SPEND = "SELECT trueup.consume($1::text, 'tokens', $2), pg_sleep($3)"
_AVAILABLE = "SELECT available FROM trueup.balance($1::text, 'tokens')"
_FINAL = """
    SELECT w, jsonb_build_object(
        'plan', (trueup.entitlement(w)).effective_plan,
        'balance', to_jsonb(trueup.balance(w, 'tokens')),
        'lots', (SELECT coalesce(jsonb_agg(c), '[]') FROM trueup.credits(w) AS c)
    ) FROM unnest($1::text[]) AS w
"""
# Each list of the scan, and the catch-up, have begun and ended since then, and what they found has been applied.
_ALL_FOUND = """
    SELECT (SELECT (state -> 'cursor')::float8 > $1 FROM trueup.timers WHERE name = 'catch_up')
        AND (
            SELECT count(*) = 5 FROM trueup.timers, jsonb_path_query(state, '$.*.cursor') AS cursor
            WHERE name = 'sales_scan' AND cursor::float8 > $1
        )
        AND NOT EXISTS (SELECT FROM trueup.unread WHERE kind <> 'payer') AND NOT EXISTS (SELECT FROM trueup.lot_changes)
"""


class Buyers:
    """Reading a sale takes several requests, which are no snapshot. So one sale's money goes back in only one way."""

    def __init__(self, cluster, application):
        self._cluster, self._account, self._sales = cluster, cluster.account, cluster.account.sales
        self._together = application.together
        self._bought = []  # Each is (its id, its workspace, how its money goes back).
        self._states = defaultdict(list)
        self._done = Counter()

    async def install(self):
        await self._cluster.add(*BUYERS, status=None)

    async def buy(self, chance):
        workspace, how = chance.choice(BUYERS), chance.choice(("session", "session", "both", "invoice", "top-up"))
        customer, later = f"cus_{workspace}", chance.random() < 0.25
        prices = {"price_pack": chance.randint(1, 3)} | ({"price_lifetime": 1} if chance.random() < 0.1 else {})
        with self._perhaps_quietly(chance, how, workspace):
            if how == "top-up":
                sale = self._sales.charge(customer, 100 * chance.randint(5, 30), delayed=later)
            elif how == "invoice":
                sale = self._sales.bill(customer, prices, pay=not later)
            else:
                sale = self._sales.buy(customer, prices, delayed=later, invoice=how == "both")
        self._bought.append(
            (sale, workspace, chance.choice(("refund", "dispute", *["note"] * (how in ("both", "invoice")))))
        )
        self._note(sale, workspace)
        self._done["purchases"] += 1
        if how == "top-up":
            await self._cluster.value(_TOP_UP, workspace, self._account.payment_intents.get(sale).amount // 100, sale)

    async def take_back(self, chance):
        """Often one of the latest, whose first read may be under way."""
        if not self._bought:
            return
        sale, workspace, way = chance.choice(self._bought[-chance.choice((3, 1000, 1000)) :])
        how = "top-up" if sale.startswith("pi_") else "other"
        with contextlib.suppress(ApiError), self._perhaps_quietly(chance, how, workspace):
            self._done[self._change(chance, sale, way)] += 1
        self._note(sale, workspace)

    async def spend(self, chance):
        """It holds the counter for a while, as changes of its lots arrive."""
        workspace = chance.choice(BUYERS)
        if available := await self._cluster.value(_AVAILABLE, workspace):
            call = _SPEND, workspace, chance.randint(1, available), chance.uniform(0, 0.3)
            await self._together(chance, [(chance.choice(("COMMIT", "COMMIT", "ROLLBACK")), *call)])

    def _change(self, chance, sale, way):
        sales, (intent, invoice, returns) = self._sales, self._records(sale)
        if intent.status != "succeeded":
            if sale.startswith("in_"):
                sales.pay_invoice(sale)
            else:
                sales.clear(intent.id, fail=chance.random() < 0.3)
            return "late payments"
        amount = chance.choice((None, chance.randint(1, intent.amount // 2)))
        earlier = chance.choice(returns[way]).id if returns[way] and chance.random() < 0.6 else None
        if way == "refund":
            sales.set_refund(earlier, "failed") if earlier else sales.refund(intent.id, amount)
        elif way == "dispute":
            status = chance.choice(("warning_needs_response", "needs_response", "lost", "won"))
            sales.set_dispute(earlier, status) if earlier else sales.dispute(intent.id, amount, status=status)
        elif earlier:
            sales.void_credit_note(earlier)
        else:
            sales.credit_note(invoice, amount or intent.amount, how="out_of_band")
        return f"{way}s {'changed' if earlier else 'made'}"

    def _perhaps_quietly(self, chance, how, workspace):
        """No list shows that a bare payment has cleared, and its own next read may be a minute away."""
        if how != "top-up" and not workspace.startswith("told") and chance.random() < 0.25:
            self._done["silent changes of sales"] += 1
            return self._account.quietly()
        return contextlib.nullcontext()

    def _records(self, sale):
        account = self._account
        intent = account.payment_intents.get(sale if sale.startswith("pi_") else self._sales.payment_of(sale))
        invoice = self._sales.invoice_of(sale) if sale.startswith("cs_") else sale
        returns = {
            "refund": [each for each in account.refunds.ordered() if each.payment_intent == intent.id],
            "dispute": [each for each in account.disputes.ordered() if each.payment_intent == intent.id],
            "note": [each for each in account.credit_notes.ordered() if each.invoice == invoice],
        }
        return intent, invoice, returns

    def _note(self, sale, workspace):
        """What the sandbox now has, as plain facts."""
        intent, _, returns = self._records(sale)
        session, invoice = self._account.checkout_sessions.find(sale), self._account.invoices.find(sale)
        items = session.terms.items if session else [line.item for line in invoice.lines] if invoice else ()
        self._states[sale].append(
            SaleState(
                time.time(),
                workspace,
                {item.price.id: item.quantity for item in items},
                intent.amount,
                intent.status,
                [(each.status, each.amount) for kind in returns.values() for each in kind],
            )
        )

    async def are_all_found(self, since):
        return await self._cluster.value(_ALL_FOUND, since)

    async def record(self, history):
        sql = self._cluster.sql
        history.sales = dict(self._states)
        history.lot_writes = [LotWrite(**row) for row in await sql.fetch("SELECT * FROM chaos.lot_writes ORDER BY at")]
        history.buyers = dict(await sql.fetch(_FINAL, BUYERS))
        ways = (f"{way}s {act}" for way in ("refund", "dispute", "note") for act in ("made", "changed"))
        counts = {name: self._done[name] for name in ("purchases", "late payments", *ways, "silent changes of sales")}
        return counts | {"lots written": len(history.lot_writes)}
