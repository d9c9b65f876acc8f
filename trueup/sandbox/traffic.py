"""Random billing activity, for demonstrations and fault runs."""

import asyncio
import random
from collections.abc import Sequence

from trueup.sandbox.account import Account
from trueup.sandbox.records import ENDED
from trueup.sandbox.server import Sandbox

PRICES = ("price_team_monthly", "price_team_yearly")


async def run_traffic(sandbox: Sandbox, customers: Sequence[str], per_second: float, seed: int = 0) -> None:
    """Changes these customers' subscriptions until cancelled. About five in six are paying at any time."""
    if not customers or per_second <= 0:
        raise ValueError("traffic needs at least one customer and a rate above zero")
    chance = random.Random(seed)
    loop = asyncio.get_running_loop()
    due = loop.time()
    while True:
        # Paced by a schedule, so that timer granularity does not lower the rate; at most a second is made up.
        due = max(due, loop.time() - 1) + chance.expovariate(per_second)
        await asyncio.sleep(due - loop.time())
        _change(sandbox.account, chance.choice(customers), chance)


def _change(account: Account, customer_id: str, chance: random.Random) -> None:
    customer = account.customers.get(customer_id)
    if customer.deleted:
        return
    current = next((each for each in reversed(customer.subscriptions) if each.terms.status not in ENDED), None)
    if current is None:
        status = chance.choices(("active", "trialing", "incomplete"), (7, 2, 1))[0]
        account.create_subscription(customer_id, [chance.choice(PRICES)], status)
        return

    terms, roll = current.terms, chance.random()
    if roll < 0.08:
        account.cancel_subscription(current.id)
    elif terms.status != "active":
        account.update_subscription(current.id, status="active")
    elif roll < 0.18:
        account.update_subscription(current.id, status=chance.choice(("past_due", "unpaid", "paused")))
    elif roll < 0.5:
        other_price = next(price for price in PRICES if price != terms.items[0].price.id)
        account.update_subscription(current.id, prices=[other_price])
    elif roll < 0.9:
        account.update_subscription(current.id, quantity=terms.items[0].quantity % 25 + 1)
    else:
        account.update_subscription(current.id, cancel_at_period_end=not terms.cancel_at_period_end)
