"""Finding Stripe's customers for a person who asks. Nothing that is read here is stored or logged."""

from dataclasses import dataclass

from billing.reader import Pay, ReadError, StripeReader, path_of
from billing.sales import ListedSale
from billing.sales_lists import SALES
from billing.subscriptions import Customer, Listed, Page, Reference

# More than one page of customers with one address is a test account, or a shared mailbox.
MOST_FOUND = 100

_ENDPOINTS = {
    "sub": "subscriptions",
    "pi": "payment_intents",
    "ch": "charges",
    "py": "charges",
    "re": "refunds",
    "dp": "disputes",
    "du": "disputes",
    "in": "invoices",
    "cs": "checkout/sessions",
}


class Contact(Customer):
    email: str | None = None
    name: str | None = None


class _Owned(Listed):
    customer: Reference | None = None
    payment_intent: Reference | None = None


@dataclass(frozen=True)
class Matches:
    customer_ids: list[str]
    has_more: bool
    only_exact_case: bool  # Stripe's search failed. Some accounts do not have it.


def is_stripes(any_id: str) -> bool:
    kind, underscore, _ = any_id.partition("_")
    return bool(underscore) and kind in ("cus", *_ENDPOINTS)


async def contact(reader: StripeReader, customer_id: str) -> Contact:
    return (await reader.get(Contact, path_of("customers", customer_id)))[0]


async def latest_sales(reader: StripeReader, customer_id: str, pay: Pay) -> list[ListedSale]:
    """Among its last hundred Checkout Sessions, and its last hundred invoices."""
    found = []
    for source in SALES:
        await pay()
        found += (await source.page(reader, 0, None, customer=customer_id)).sales
    return found


async def owner_of(reader: StripeReader, stripe_id: str) -> str | None:
    """For an id that `is_stripes`. A guest's payment has no customer."""
    kind = stripe_id.partition("_")[0]
    if kind == "cus":
        return (await contact(reader, stripe_id)).id
    # What is pasted from a browser may be a client secret, which starts with the id.
    found, _ = await reader.get(_Owned, path_of(_ENDPOINTS[kind], stripe_id.partition("_secret_")[0]))
    if found.payment_intent and not found.customer:
        found, _ = await reader.get(_Owned, path_of("payment_intents", found.payment_intent))
    return found.customer


async def with_email(reader: StripeReader, email: str, pay: Pay) -> Matches:
    """Stripe's list minds letter case. Its search does not, but may be behind, and finds similar addresses too."""
    await pay()
    pages = [(await reader.list_page(Page[Contact], "customers", email=email))[0]]
    quoted = email.replace("\\", "\\\\").replace('"', '\\"')
    try:
        await pay()
        pages.append((await reader.list_page(Page[Contact], "customers/search", query=f'email:"{quoted}"'))[0])
    except ReadError:
        only_exact_case = True
    else:
        only_exact_case = False
    found = dict.fromkeys(c.id for page in pages for c in page.data if (c.email or "").casefold() == email.casefold())
    has_more = len(found) > MOST_FOUND or any(page.has_more for page in pages)
    return Matches(list(found)[:MOST_FOUND], has_more, only_exact_case)
