"""Changes at Stripe. They reach more of the plan policy than the sandbox's own traffic, and some send no event."""

import contextlib

from trueup.sandbox.records import ENDED

# Busy customers change during reads. Calm ones rest for long enough to be swept, scanned, or left wrong.
BUSY = [f"busy_{number}" for number in range(100)]
CALM = [f"calm_{number}" for number in range(200)]

_PRICES = (
    ["price_team_monthly"],
    ["price_team_yearly"],
    ["price_business"],
    ["price_business", "price_team_monthly"],
    ["price_unlisted", "price_team_yearly"],
    ["price_unlisted"],
)
_STATUSES = ("active",) * 5 + ("trialing", "past_due", "unpaid", "paused", "incomplete", "not_yet_invented")


class Traffic:
    """The changes depend on the seed alone; only their timing varies between runs."""

    def __init__(self, account, chance):
        self.silent_changes = 0
        self._account = account
        self._chance = chance
        with account.quietly():
            account.create_price("price_business")
            account.create_price("price_unlisted")
            for name in BUSY + CALM:
                # Long ago, so that a listing of renewals shows only those that have renewed.
                customer, created = account.create_customer(f"cus_{name}"), account.now() - chance.randrange(10**7)
                account.create_subscription(customer, chance.choice(_PRICES), chance.choice(_STATUSES), created=created)

    def step(self):
        chance = self._chance
        calm = chance.random() < 0.12
        customer = f"cus_{chance.choice(CALM if calm else BUSY)}"
        if self._account.customers.get(customer).deleted:
            return
        silent = chance.random() < (0.3 if calm else 0.02)
        self.silent_changes += silent
        with self._account.quietly() if silent else contextlib.nullcontext():
            if calm and chance.random() < 0.01:
                self._account.delete_customer(customer)
            else:
                self._change(customer)

    def _change(self, customer):
        account, chance = self._account, self._chance
        live = [each.id for each in account.customers.get(customer).subscriptions if each.terms.status not in ENDED]
        roll = chance.random()
        if not live or (len(live) == 1 and roll < 0.04):
            account.create_subscription(customer, chance.choice(_PRICES), chance.choice(_STATUSES))
        elif roll < 0.1:
            account.cancel_subscription(chance.choice(live))
        elif roll < 0.4:
            account.update_subscription(chance.choice(live), status=chance.choice(_STATUSES))
        elif roll < 0.65:
            account.update_subscription(chance.choice(live), prices=chance.choice(_PRICES))
        elif roll < 0.95:
            account.update_subscription(chance.choice(live), quantity=chance.randint(1, 6))
        else:
            paused, ending = chance.random() < 0.5, chance.random() < 0.5
            account.update_subscription(chance.choice(live), pause_collection=paused, cancel_at_period_end=ending)
