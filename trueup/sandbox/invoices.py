"""What a subscription is charged, and the steps of an invoice."""

from typing import TYPE_CHECKING

from trueup.sandbox import periods
from trueup.sandbox.records import Invoice, Item, Line, Subscription, new_id

if TYPE_CHECKING:
    from trueup.sandbox.account import Account

_WHILE_PAUSED = {"void": "void", "mark_uncollectible": "uncollectible"}
_CLOSING_EVENTS = {
    "paid": ("invoice.paid", "invoice.payment_succeeded"),
    "void": ("invoice.voided",),
    "uncollectible": ("invoice.marked_uncollectible",),
}


def debit(account: "Account", of: Subscription, item: Item, at: int) -> Line:
    """For the item, from that moment until its period ends."""
    end, name = periods.period(of, item, at)[1], f"{item.quantity} x {account.products.get(item.price.product).name}"
    if of.terms.status == "trialing":
        return Line(item, f"Free trial for {name}", 0, at, end, False)
    first, last = periods.around(at, periods.anchor(of), item.price)
    share = max(end - at, 0) / (last - first)
    amount = round(item.price.unit_amount * item.quantity * share)
    return Line(item, name if share == 1 else f"Remaining time on {name}", amount, at, end, share != 1)


def credit(account: "Account", of: Subscription, item: Item, at: int) -> Line:
    line = debit(account, of, item, at)
    description = f"Unused time on {line.description.removeprefix('Remaining time on ')}"
    return line._replace(description=description, amount=-line.amount, is_proration=True)


def draft(account: "Account", of: Subscription, reason: str, lines: tuple[Line, ...]) -> Invoice:
    """It is not in the account until it is issued."""
    owner, currency = account.customers.get(of.customer), of.terms.items[0].price.currency
    return Invoice(
        new_id("in"),
        account.position(),
        owner.id,
        of.id,
        reason,
        currency,
        lines,
        owner.balance,
        owner.profile,
        of.terms.metadata,
    )


def issue(account: "Account", invoice: Invoice, pause_collection: str | None = None) -> None:
    """Stripe waits an hour between creating a renewal's invoice and charging it. The sandbox does not."""
    account.invoices.add(invoice)
    account.announce("invoice.created", invoice)
    if pause_collection == "keep_as_draft":
        return
    owner = account.customers.get(invoice.customer)
    if (balance := min(invoice.total + invoice.starting_balance, 0)) != owner.balance:
        owner.balance = balance
        account.announce("customer.updated", owner)
    invoice.status = "open"
    account.announce("invoice.finalized", invoice)
    if pause_collection:
        close(account, invoice, _WHILE_PAUSED[pause_collection])
    elif not invoice.amount_due:
        close(account, invoice, "paid")


def attempt(account: "Account", invoice: Invoice, *, succeeds: bool) -> None:
    invoice.attempts += 1
    if succeeds:
        close(account, invoice, "paid")
    else:
        account.announce("invoice.payment_failed", invoice)


def close(account: "Account", invoice: Invoice, status: str) -> None:
    invoice.status, invoice.closed_at = status, account.now()
    for event in _CLOSING_EVENTS[status]:
        account.announce(event, invoice)


def unpaid(account: "Account", of: Subscription) -> list[Invoice]:
    return [each for each in account.invoices.ordered() if each.subscription == of.id and each.status == "open"]
