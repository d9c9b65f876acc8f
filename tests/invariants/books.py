"""The books balance, and the order of events does not matter. What was asked for is noted here, and nothing of how."""

from datetime import timedelta

import asyncpg
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from tests.customers import BUSINESS, MONTHLY
from tests.invariants.machines import Lives

CATALOGUE = """
[quotas]
calls = { resets = "billing_month", warn_below = 20 }

[plans.free]
quotas = { calls = 10 }

[plans.team]
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
grace = "3d"
quotas = { calls = { included = 100, stop_at = 100, rollover = 2 } }

[plans.business]
prices = ["price_business"]
trial = "45d"
quotas = { calls = { included = 60, stop_at = 160, per_seat = 1 } }
"""
DAY = timedelta(days=1)

amounts = st.sampled_from([1, 7, 30, 45, 80, 130])
lives = st.sampled_from([None, None, timedelta(hours=1), 3 * DAY, 45 * DAY, 400 * DAY])
members = st.sampled_from([None, "ann"])
moments = st.sampled_from([timedelta(minutes=5), timedelta(hours=2)])


class Spending(Lives):
    """Each workspace is given the same credits and does the same work."""

    def __init__(self, run, sql):
        super().__init__(run, sql)
        self.sql, self.names_given = sql, 0
        self.jobs = {}  # What each key counts, and when it is forgotten.
        self.used = 0
        self.added, self.revoked = {}, set()

    def new_name(self):
        self.names_given += 1
        return str(self.names_given)

    def open_jobs(self):
        return [key for key, (_, until) in self.jobs.items() if until > self.world.now]

    def all_call(self, *call):
        """Returns whether they were admitted."""
        (outcome,) = {self.run(_is_admitted(customer, call)) for customer in self.customers}
        return outcome

    @initialize(price=st.sampled_from([MONTHLY, BUSINESS]), lives=st.tuples(lives, lives), short_by=st.integers(0, 40))
    def begin_as_a_payer(self, price, lives, short_by):
        """With jobs that have used about all that is included, since that is where the sources meet."""
        self.subscribe([price], "active", 1, 14)
        for lasts in lives:
            self.add(45, lasts)
        self.work([("consume", 30, None), ("consume", 80 - short_by, "ann"), ("reserve", 30, None)])

    @rule(amount=amounts, lasts=lives)
    def add(self, amount, lasts):
        self.added[key := self.new_name()] = amount
        self.all_call("add_credits", "calls", amount, key, "why", lasts and self.world.now + lasts)

    @precondition(lambda self: self.added)
    @rule(number=st.integers(0, 5))
    def revoke(self, number):
        self.revoked.add(key := list(self.added)[number % len(self.added)])
        self.all_call("revoke_credits", "calls", key, "why")

    @rule(work=st.lists(st.tuples(st.sampled_from(["consume", "reserve"]), amounts, members), min_size=1, max_size=4))
    def work(self, work):
        for function, amount, member in work:
            key, lasts = self.new_name(), [timedelta(hours=1)] * (function == "reserve")
            if self.all_call(function, "calls", amount, key, *lasts, member):
                self.count(key, 0 if lasts else amount)

    def count(self, key, amount):
        self.used += amount - self.jobs.get(key, (0,))[0]
        self.jobs[key] = amount, self.world.now + DAY

    def costs(self, data, keys):
        keys = data.draw(st.lists(st.sampled_from(keys), min_size=min(len(keys), 2), unique=True))
        return [(key, data.draw(st.just(0) | amounts)) for key in keys]

    @rule(units=st.sampled_from([None, 0, 20]))
    def cap(self, units):
        self.all_call("cap_overage", "calls", units)

    @rule(span=moments)
    def wait_a_little(self, span):
        self.run(self.world.go_to(self.world.now + span, sync=False))

    @rule()
    def go_to_just_before_the_reset(self):
        end = self.run(self.customers[0].balance())["resets_at"]
        self.run(self.world.go_to(max(self.world.now, end - timedelta(minutes=1))))


async def _is_admitted(customer, call):
    try:
        async with customer.sql.transaction():
            await customer.call(*call)
    except asyncpg.PostgresError as error:
        if error.sqlstate != "TU001":
            raise
        return False
    return True


class TheBooksBalance(Spending):
    def __init__(self, run, sql):
        super().__init__(run, sql)
        (self.customer,) = self.customers
        self.most_included = 0

    @rule(data=st.data(), is_refunded=st.booleans())
    def settle(self, data, is_refunded):
        if is_refunded:
            self.revoke(0)
        for key, amount in self.costs(data, [*self.open_jobs(), self.new_name()]):
            self.run(self.customer.settle(key, amount))
            self.count(key, amount)

    @rule()
    def the_feed_is_written(self):
        self.run(self.world.wait(sync=False, microseconds=1))
        self.run(self.sql.execute("SELECT trueup.write_feed(1000)"))

    @invariant()
    def each_lot_is_accounted_for(self):
        lots, balance = self.run(self.customer.call("credits")), self.run(self.customer.balance())
        debt = 0
        for lot in lots:
            rest = lot["amount"] - lot["spent"] - lot["taken_back"] - lot["remaining"]
            has_expired = lot["expires_at"] is not None and lot["expires_at"] <= self.world.now
            assert min(lot["spent"], lot["remaining"]) >= 0
            assert rest <= 0 or has_expired, "only a lot that has expired loses anything"
            assert rest >= 0 or lot["key"] in self.revoked, "only a lot that was taken back is in debt"
            assert not (has_expired and lot["remaining"])
            assert not (balance["debt"] and lot["remaining"] and lot["key"]), "credits pay debt at once"
            debt -= min(rest, 0)
        assert {lot["key"]: (lot["amount"], lot["taken_back"]) for lot in lots if lot["key"]} == {
            key: (amount, amount * (key in self.revoked)) for key, amount in self.added.items()
        }
        assert balance["credits"] == sum(lot["remaining"] for lot in lots)
        overrun = balance["debt"] - debt
        assert 0 <= overrun <= balance["used"] - balance["overage"]

        windows = self.run(self.customer.call("usage_windows"))
        assert sum(window["used"] for window in windows) == self.used
        assert sum(window["from_credits"] for window in windows) == sum(lot["spent"] for lot in lots)

    @invariant()
    def each_window_is_accounted_for(self):
        query = """
            SELECT used - from_credits - overage - overrun AS included_part, from_credits, overage, overrun, rolled,
                   (SELECT coalesce(sum(units), 0) FROM trueup.draws WHERE spender = w.id) AS drawn
            FROM trueup.windows AS w
        """
        self.most_included = max(self.most_included, self.run(self.customer.balance())["included"])
        for window in self.run(self.sql.fetch(query)):
            assert min(window) >= 0
            assert window["included_part"] + window["rolled"] <= self.most_included
            assert (window["overage"] <= 200, window["drawn"]) == (True, window["from_credits"])

    @invariant()
    def available_is_the_most_that_a_call_can_take(self):
        balance = self.run(self.customer.balance())
        self.run(self.sql.execute("SAVEPOINT trying"))
        assert not self.run(self.customer.takes(balance["available"] + 1))
        assert self.run(self.customer.takes(balance["available"]))
        assert self.run(self.customer.balance())["debt"] == balance["debt"]
        self.run(
            self.sql.execute("ROLLBACK TO trying; UPDATE trueup.counters SET inputs = 0, credits = NULL, held = NULL")
        )
        assert self.run(self.customer.balance()) == balance, "what the counter kept is what it would work out again"
        self.run(self.sql.execute("ROLLBACK TO trying; RELEASE trying"))


class OrderDoesNotMatter(Spending):
    """One workspace gets each batch of events in order and once, and the other in any order and repeatedly."""

    names = ("tidy", "messy")

    def __init__(self, run, sql):
        super().__init__(run, sql)
        self.terms = {}

    def count(self, key, amount):
        super().count(key, amount)
        self.terms.setdefault(key, self.terms_now())
        if not amount and self.run(
            self.sql.fetchval("SELECT NOT EXISTS (SELECT FROM trueup.holds WHERE key = $1)", key)
        ):
            del self.jobs[key], self.terms[key]

    def terms_now(self):
        query = """
            SELECT id, included, stop_at, overage_cap, (SELECT count(*) FROM trueup.lots WHERE expires_at <= test_now())
            FROM trueup.window_now('tidy', 'calls')
        """
        return str(self.run(self.sql.fetchrow(query)))

    def deliver(self, data, calls):
        tidy, messy = self.customers
        for call in calls:
            self.run(tidy.call(*call))
        for call in data.draw(st.permutations(calls * 2)):
            self.run(messy.call(*call))

    @rule(data=st.data())
    def settle(self, data):
        """Of jobs that began on the same terms. Those of two windows compete for credits, and the first gets them."""
        terms = {key: self.terms[key] for key in self.open_jobs()} | {self.new_name(): self.terms_now()}
        alike = data.draw(st.sampled_from(list(terms.values())))
        costs = self.costs(data, [key for key in terms if terms[key] == alike])
        self.deliver(data, [("settle", "calls", *each) for each in costs])
        for each in costs:
            self.count(*each)

    @precondition(lambda self: not self.run(self.customers[0].balance())["debt"])
    @rule(data=st.data(), amount=amounts)
    def a_sale_is_refunded(self, data, amount):
        """In debt, a sale that comes first pays some, and then it is that lot that owes it."""
        key = self.new_name()
        self.deliver(data, [("add_credits", "calls", amount, key, "why"), ("revoke_credits", "calls", key, "why")])

    @invariant()
    def both_have_the_same(self):
        tidy, messy = (
            [
                self.run(each.call(*call))
                for call in (["balance", "calls"], ["usage_windows"], ["member_usage", "calls"])
            ]
            + [self.run(each.lots("key", "amount", "spent", "remaining"))]
            for each in self.customers
        )
        assert messy == tidy
