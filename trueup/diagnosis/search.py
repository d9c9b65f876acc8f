"""From what a ticket gives, an id or an email, to workspaces and customers."""

import asyncio
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runtime.errors import TrueupError
from tables import explanation, operators, reports
from tables.database import Session
from tables.operators import Identity
from trueup.diagnosis.live import Read, Stripe, Unread

if TYPE_CHECKING:
    from billing.customers import Matches

EXACT_CASE = "Stripe's search did not answer, so a customer who spelled the address in other letter case is not shown."
HAS_MORE = "Stripe has more customers with this address than are shown. Its dashboard lists them all."

_find_email = re.compile(r"[^\s@<>,;:\"()]+@[\w-]+(?:\.[\w-]+)+").search
_AT_ONCE = 4


@dataclass(frozen=True)
class Customer:
    customer_id: str
    workspace_id: str | None
    live: Read | Unread | None
    bought: list[str]  # Its purchases, or their prices.
    pays: bool | None  # For a subscription. None if Stripe could not be asked.
    needs_sync: bool  # Its workspace lacks something that it has paid for.

    @property
    def is_astray(self) -> bool:
        return not self.workspace_id and bool(self.pays or self.bought)

    @property
    def payment(self) -> str:
        if not isinstance(self.live, Read):
            return "Stripe could not be read"
        if self.live.is_deleted:
            return "deleted at Stripe"
        if self.live.reason == "unknown_price":
            return "pays a price that is in no plan"
        if self.pays:
            return f"{'is on a trial of' if self.live.status == 'trialing' else 'pays for'} {self.live.plan}"
        return f"its subscription is {self.live.status}" if self.live.status else "has no subscription"


def email_in(text: str) -> str | None:
    """Also as it is copied from a ticket, with a name or a full stop."""
    found = _find_email(text)
    return found[0] if found else None


async def identify(db: Session, any_id: str, stripe: Stripe | None) -> Identity:
    """Stripe is asked only about an id that trueup does not know, such as that of a renewal's payment."""
    who = await operators.identify(db, any_id)
    if who != Identity() or not stripe:
        return who
    from billing import customers
    from billing.reader import ReadError

    if not customers.is_stripes(any_id):
        return who
    await stripe.require_mode(db)
    try:
        await stripe.pay()
        customer = await customers.owner_of(stripe.reader, any_id)
    except ReadError as error:
        if error.kind != "not_found":
            raise
        return who
    if not customer:
        raise TrueupError("Stripe has that, but it belongs to no customer: a guest made it. Find it in the dashboard.")
    return await operators.link_of(db, customer_id=customer)


async def by_email(db: Session, stripe: Stripe, email: str) -> "Matches":
    from billing import customers

    await stripe.require_mode(db)
    return await customers.with_email(stripe.reader, email, stripe.pay)


async def describe(db: Session, stripe: Stripe | None, customer_ids: list[str]) -> list[Customer]:
    """Those who pay come first."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def one(customer_id: str) -> Customer:
        async with turns:
            return await describe_one(db, stripe, customer_id)

    return sorted(await asyncio.gather(*map(one, customer_ids)), key=lambda each: (not each.pays, not each.bought))


async def describe_one(db: Session, stripe: Stripe | None, customer_id: str) -> Customer:
    live = await stripe.read(db, customer_id) if stripe else None
    read = live if isinstance(live, Read) else None
    workspace = (await operators.link_of(db, customer_id=customer_id)).workspace_id
    sales = await explanation.sales(db, Identity(customer_id=customer_id))
    bought = {s.purchase or s.price_id or "a top-up" for s in sales if s.status == "paid" and s.returned < 1}
    stored = await reports.entitlement(db, workspace) if workspace else None
    return Customer(
        customer_id,
        workspace,
        live,
        bought=sorted(bought.union(read.unstored if read else ())),
        pays=read.pays if read else None,
        needs_sync=bool(read and stored and (read.unstored or (read.pays and read.plan != stored.synced_plan))),
    )


def require_linkable(customer: Customer) -> None:
    """If Stripe cannot be asked, the link is allowed, and its sync will tell."""
    if isinstance(customer.live, Unread) and customer.live.error_kind == "not_found":
        raise TrueupError(
            f"Stripe has no customer {customer.customer_id}. Check the id, and that it is of this account and mode."
        )
    if isinstance(customer.live, Read) and customer.live.is_deleted:
        raise TrueupError(f"The customer {customer.customer_id} has been deleted at Stripe. Link another.")
