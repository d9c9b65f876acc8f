"""From what a ticket gives, an id or an email, to workspaces and customers."""

import asyncio
import re
from dataclasses import dataclass
from email.utils import parseaddr
from typing import TYPE_CHECKING

from runtime.errors import TrueupError
from tables import explanation, operators
from tables.database import Session
from tables.operators import Identity
from trueup.diagnosis.live import Read, Stripe, Unread

if TYPE_CHECKING:
    from billing.customers import Contact, Matches

EXACT_CASE = "Stripe's search did not answer, so a customer who spelled the address in other letter case is not shown."
HAS_MORE = "Stripe has more customers with this address than are shown. Its dashboard lists them all."

_is_email = re.compile(r"[^\s@]+@[^\s@]+\.[^\s@]+").fullmatch
_AT_ONCE = 4


@dataclass(frozen=True)
class Customer:
    customer_id: str
    email: str | None
    name: str | None
    is_deleted: bool
    workspace_id: str | None
    live: Read | Unread | None
    bought: list[str]  # The purchases that trueup has stored, or their prices.
    pays: bool | None  # For a subscription. None if Stripe could not be asked.

    @property
    def is_astray(self) -> bool:
        return not self.workspace_id and bool(self.pays or self.bought)

    @property
    def payment(self) -> str:
        if not isinstance(self.live, Read):
            return "Stripe could not be read"
        if self.live.reason == "unknown_price":
            return "pays a price that is in no plan"
        if self.pays:
            return f"{'is on a trial of' if self.live.status == 'trialing' else 'pays for'} {self.live.plan}"
        return f"its subscription is {self.live.status}" if self.live.status else "has no subscription"


def email_in(text: str) -> str | None:
    """Also as a mail program copies it, with the name before it."""
    address = parseaddr(text.strip().removeprefix("mailto:"))[1]
    return address if _is_email(address) else None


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


async def describe(db: Session, stripe: Stripe | None, found: "list[Contact] | list[str]") -> list[Customer]:
    """Customers, or their ids. Those who pay come first."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def one(each: "Contact | str") -> Customer:
        async with turns:
            return await _describe(db, stripe, each)

    return sorted(await asyncio.gather(*map(one, found)), key=lambda each: (not each.pays, not each.bought))


async def _describe(db: Session, stripe: Stripe | None, given: "Contact | str") -> Customer:
    from billing import customers
    from billing.reader import ReadError

    contact = customers.Contact(id=given) if isinstance(given, str) else given
    live = await stripe.read(db, contact.id) if stripe else None
    if stripe and isinstance(given, str) and isinstance(live, Read):
        try:
            await stripe.pay()
            contact = await customers.contact(stripe.reader, given)
        except ReadError as error:
            live = Unread(str(error), error.kind, error.request_id)
    who = await operators.link_of(db, customer_id=contact.id)
    sales = await explanation.sales(db, Identity(customer_id=contact.id))
    bought = [s.purchase or s.price_id or "a top-up" for s in sales if s.status == "paid" and s.returned < 1]
    pays = live.pays if isinstance(live, Read) else None
    return Customer(
        contact.id, contact.email, contact.name, contact.deleted, who.workspace_id, live, sorted(set(bought)), pays
    )
