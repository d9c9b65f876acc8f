"""What must hold for any sequence of events. None of it copies trueup's rules, so it can disagree with the code."""

import math
from datetime import UTC, datetime, timedelta

from dateutil.relativedelta import relativedelta
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.customers import BUSINESS, MONTHLY, START, YEARLY, World
from trueup.sandbox import periods

# The higher plan and the states are worse in places, as real ones are. No paid value is below the first plan's, but
# for `members`, where a customer may buy fewer seats.
CATALOGUE = """
[quotas]
calls = { resets = "billing_month" }
exports = { resets = "billing_period" }

[plans.free]
limits = { members = 3, projects = 3 }
quotas = { calls = 10, exports = 10 }
features = { sso = false, api = false }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
grace = "3d"
limits = { members = "seats", projects = "unlimited" }
quotas = { calls = 100, exports = 100 }
features = { api = true }
when.trialing = { quotas = { calls = 50, exports = 5 }, features = { api = false } }
when.past_due.limits = { projects = 10 }
when.collection_paused.quotas = { calls = 20 }

[plans.business]
extends = "team"
prices = ["price_business"]
trial = "45d"
statuses = ["active", "trialing", "past_due", "unpaid"]
limits = { members = { base = 5, per_seat = 1 }, projects = 50 }
quotas = { exports = 80 }
features = { sso = true }

[addons.pack]
prices = ["price_pack"]
plans = ["team"]
quotas = { calls = 7 }
"""
WITH_LESS_FOR_LEAVERS = CATALOGUE.replace("[plans.team]", "when.canceled.limits = { projects = 1 }\n[plans.team]")
QUOTAS = ("calls", "exports")
LIVING = ["active", "trialing", "past_due", "unpaid", "paused"]
PAYING = ("active", "past_due", "unpaid")
SHORTEST_WINDOW = timedelta(days=14)

plans = st.sampled_from(["team", "business"])
seats = st.sampled_from([1, 4, 50])
prices = st.sampled_from([[MONTHLY], [YEARLY], [BUSINESS], [MONTHLY, "price_pack"]])
statuses = st.sampled_from(["active", "active", "trialing", "incomplete", *LIVING])
which = st.integers(0, 3)
spans = st.sampled_from([timedelta(minutes=1), *(timedelta(days=n) for n in (1, 4, 13, 20, 31, 200))])


class Lives(RuleBasedStateMachine):
    """The same things happen to each of `self.customers`, in a transaction that is rolled back."""

    names = ("w",)

    def __init__(self, run, sql):
        super().__init__()
        self.run, self.transaction, self.world = run, sql.transaction(), World(sql)
        run(self.transaction.start())
        self.customers = [run(self.world.customer(name)) for name in self.names]
        self.shared = []  # For each subscription that all have, its id at each.

    def teardown(self):
        self.run(self.transaction.rollback())

    def living(self):
        return [ids for ids in self.shared if ids[0] in self.customers[0].living()]

    def one_of(self, number):
        living = self.living()
        return zip(self.customers, living[number % len(living)], strict=True)

    @initialize(day=st.sampled_from([0, 19, 21]))
    def begin(self, day):
        self.run(self.world.go_to(START + timedelta(days=day)))

    @precondition(lambda self: len(self.living()) < 3)
    @rule(prices=prices, status=statuses, seats=seats, days=st.sampled_from([14, 45]))
    def subscribe(self, prices, status, seats, days):
        self.shared.append([self.run(each.subscribe(prices, status, seats, days)) for each in self.customers])

    @precondition(lambda self: self.living())
    @rule(number=which, status=st.sampled_from([*LIVING, "active", "canceled"]))
    def change_status(self, number, status):
        for customer, subscription in self.one_of(number):
            self.run(customer.change(subscription, next_status(customer.status(subscription), status)))

    @precondition(lambda self: self.living())
    @rule(number=which, price=st.sampled_from([MONTHLY, YEARLY, BUSINESS]), ahead=st.sampled_from([0, 0, 2, 25]))
    def move_the_anchor(self, number, price, ahead):
        for customer, subscription in self.one_of(number):
            self.run(customer.change(subscription, prices=[price], anchor=customer.account.now() + ahead * 86400))

    @precondition(lambda self: self.living())
    @rule(number=which, paused=st.booleans())
    def pause_collection(self, number, paused):
        for customer, subscription in self.one_of(number):
            self.run(customer.change(subscription, pause_collection=paused))

    @rule(plan=plans)
    def start_trial(self, plan):
        for customer in self.customers:
            self.run(customer.call("start_trial", plan))

    @rule(plan=plans, seats=seats, span=st.none() | spans)
    def grant(self, plan, seats, span):
        for customer in self.customers:
            self.run(customer.call("grant_plan", plan, "why", span and self.world.now + span, seats))

    @rule(span=spans, sync=st.sampled_from([True, True, True, False]))
    def wait(self, span, sync):
        self.run(self.world.go_to(self.world.now + span, sync=sync))


def next_status(now, wanted):
    """As at Stripe, an incomplete subscription is either paid or expires."""
    return wanted if now != "incomplete" or wanted == "active" else "incomplete_expired"


class MoreIsNeverLess(Lives):
    """Of two workspaces, one also gets trials, grants and subscriptions of its own."""

    names = ("plain", "more")

    def __init__(self, run, sql):
        super().__init__(run, sql)
        self.tried, self.grants = set(), 0

    def own(self):
        return [each for each in self.customers[1].living() if all(each not in ids for ids in self.shared)]

    @precondition(lambda self: len(self.own()) < 2)
    @rule(prices=prices, status=statuses, seats=seats)
    def one_subscribes(self, prices, status, seats):
        self.run(self.customers[1].subscribe(prices, status, seats))

    @precondition(lambda self: self.own())
    @rule(status=st.sampled_from([*LIVING, "canceled"]))
    def its_status_changes(self, status):
        more, subscription = self.customers[1], self.own()[0]
        self.run(more.change(subscription, next_status(more.status(subscription), status)))

    @rule(plan=plans)
    def one_starts_a_trial(self, plan):
        self.tried.add(plan)
        self.run(self.customers[1].call("start_trial", plan))

    @rule(plan=plans)
    def start_trial(self, plan):
        if plan not in self.tried:  # Or the plain one's trial would be the later to end.
            super().start_trial(plan)

    @rule(plan=plans, seats=seats, span=spans)
    def one_gets_a_grant(self, plan, seats, span):
        # An odd end, since a grant with the same end as another is a correction of that one.
        self.grants += 1
        until = self.world.now + span + timedelta(microseconds=self.grants)
        self.run(self.customers[1].call("grant_plan", plan, "why", until, seats))

    @invariant()
    def it_has_no_less(self):
        plain, more = (self.values(customer) for customer in self.customers)
        if self.bought_seats():
            more["members"] = max(more["members"], 3)  # Whoever buys fewer seats than are free has that many members.
        assert {name: more[name] for name in plain if more[name] < plain[name]} == {}, plain

    def bought_seats(self):
        more = self.customers[1]
        states = (state for _, state in self.world.account.history(more.id))
        return any(name in self.own() and status in PAYING for state in states for name, status, _ in state)

    def values(self, customer):
        found = self.run(customer.has())["features"]
        for row in self.run(customer.call("usage")):
            found[row["name"]] = math.inf if row["included"] is None else row["included"]
        return found


class AnUnpaidAttemptChangesNothing(Lives):
    """Of two workspaces that use the same, one also opens payment forms and never pays."""

    names = ("plain", "tries")
    shown_status = frozenset(
        {"workspace_id", "customer_id", "reason", "subscription_id", "status", "price_id", "period_start", "period_end"}
        | {"synced_at", "fresh_until", "revision", "synced_revision", "cancel_at"}
    )

    @rule(prices=prices, seats=seats, times=st.sampled_from([1, 1, 6]), expires=st.booleans())
    def attempt(self, prices, seats, times, expires):
        plain, tries = self.customers
        for _ in range(times):
            attempt = self.run(tries.subscribe(prices, "incomplete", seats))
            if expires:
                self.run(tries.change(attempt, "incomplete_expired"))
        self.run(plain.sync())  # An attempt is also a reason to read Stripe, which ends a lapse.

    @rule(quota=st.sampled_from(QUOTAS), amount=st.sampled_from([1, 10, 60]))
    def consume(self, quota, amount):
        assert len({self.run(customer.takes(amount, quota)) for customer in self.customers}) == 1

    @rule(span=spans)
    def wait(self, span):
        self.run(self.world.go_to(self.world.now + span))

    @invariant()
    def both_have_the_same(self):
        plain, tries = (
            {key: value for key, value in self.run(customer.has()).items() if key not in self.shown_status}
            | {"usage": self.run(customer.call("usage"))}
            for customer in self.customers
        )
        assert tries == plain


class UseIsBoundedByWindows(Lives):
    """After each event the workspace uses all that it can. That is at most one allowance for each window that it has
    been in: a trial, a month of a subscription that has given it a plan, or else a calendar month."""

    def __init__(self, run, sql):
        super().__init__(run, sql)
        self.taken = dict.fromkeys(QUOTAS, 0)
        self.allowances = {quota: {} for quota in QUOTAS}  # The largest in each window.
        self.trials, self.billing = {}, {}

    @rule(plan=plans)
    def start_trial(self, plan):
        self.trials[plan] = self.run(self.customers[0].call("start_trial", plan))[0]["start_trial"]

    @invariant()
    def it_has_used_no_more(self):
        (customer,) = self.customers
        windows = self.windows(customer)
        for quota, allowances in self.allowances.items():
            included = self.run(customer.usage(quota))["included"]
            allowances |= {window: max(included, allowances.get(window, 0)) for window in windows}
            self.taken[quota] += self.run(customer.drain(quota))
            assert self.taken[quota] <= sum(allowances.values()), (quota, allowances)

    def windows(self, customer):
        """Those that it may be counting in now. Where the rules leave a choice, all are allowed."""
        now, has = self.world.now, self.run(customer.has())
        for name in customer.subscriptions:
            record = customer.account.subscriptions.get(name)
            if name in self.billing or record.terms.status in ("trialing", *PAYING):
                self.billing.setdefault(name, Billing()).follow(record, now)
        months = [(name, billing.window(now)) for name, billing in self.billing.items()]
        pays = [name for name in self.billing if customer.status(name) == "active"]
        if pays:
            return [month for month in months if month[0] in customer.living()]
        trials = [plan for plan, end in self.trials.items() if now < end]
        is_on_trial = has["reason"] == "trial" or (has["reason"], has["status"]) == ("subscribed", "trialing")
        return [*months, *trials, *([] if is_on_trial else [(now.year, now.month)])]


class Billing:
    """One subscription's windows. A trial's start and its end each begin a new run of them."""

    def __init__(self):
        self.run, self.status, self.anchor, self.held_until, self.on_trial = 0, None, None, None, False

    def follow(self, record, now):
        status, anchor = record.terms.status, datetime.fromtimestamp(periods.anchor(record), UTC)
        on_trial = status == "trialing" and (self.on_trial or self.status not in ("active", "trialing"))
        if on_trial != self.on_trial or (status == "active" and self.run % 2):
            # An odd run follows a trial and is not yet paid for.
            self.run += 1 if self.on_trial and status != "active" else 2 - self.run % 2
            self.held_until = None
        elif self.anchor not in (None, anchor) and not self.held_until:
            self.held_until = self.anchor + relativedelta(months=months_between(self.anchor, now) + 1)
        self.status, self.anchor, self.on_trial = status, anchor, on_trial
        if not self.held_until:
            self.month = months_between(anchor, now)

    def window(self, now):
        if self.on_trial:
            return self.run, "trial"
        if self.held_until and now >= self.held_until:
            return self.run, "after a move", (now - self.held_until) // SHORTEST_WINDOW
        return self.run, self.month


def months_between(anchor, moment):
    months = (moment.year - anchor.year) * 12 + moment.month - anchor.month
    return months - (anchor + relativedelta(months=months) > moment)
