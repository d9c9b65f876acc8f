"""Checkout's page: pay, be declined, or go back."""

from dataclasses import replace
from typing import Any

from trueup.sandbox import billing, cards
from trueup.sandbox.account import Account
from trueup.sandbox.errors import ApiError
from trueup.sandbox.params import Params
from trueup.sandbox.records import DAY, CheckoutSession, Profile


def view(account: Account, session: CheckoutSession) -> dict[str, Any]:
    return {"email": _known_email(account, session), "needs_card": _needs_card(session), "onward": _onward(session)}


def submit(account: Account, session: CheckoutSession, form: Params) -> str:
    """Returns where the browser goes next. As at Stripe, nothing is created unless the payment succeeds."""
    if session.status == "complete":
        return _onward(session)  # The second half of a double click.
    if session.status == "expired":
        raise ApiError(410, "Nothing was charged.")
    email = _known_email(account, session) or form.get("email", "").strip()
    if "@" not in email:
        raise ApiError(400, "Enter an email address.")
    chosen = (
        item._replace(quantity=form.integer(f"quantity{item.number}", item.quantity, *item.adjustable), adjustable=None)
        if item.adjustable
        else item
        for item in session.terms.items
    )
    terms = session.terms._replace(items=tuple(item for item in chosen if item.quantity))
    billing.check_items(terms)
    if _needs_card(order := replace(session, terms=terms)):
        card = cards.by_number(form.get("card", ""))
        if not card.can_be_saved or (card.decline_code and order.amount):
            raise cards.declined(card)
        terms = terms._replace(payment_method=card.id)

    owner = account.customers.get(session.customer or account.create_customer(profile=Profile(email)))
    account.edit("customer.updated", owner, profile=owner.profile._replace(email=email))
    trial_end = billing.moment(account, terms) + session.trial_days * DAY if session.trial_days else terms.trial_end
    bought = billing.start(
        account, owner.id, terms._replace(status="trialing", trial_end=trial_end) if trial_end else terms
    )
    account.edit(
        "checkout.session.completed",
        session,
        status="complete",
        terms=terms,
        customer=owner.id,
        buyer=owner.profile,
        subscription=bought.id,
        invoice=bought.terms.latest_invoice,
    )
    return _onward(session)


def _known_email(account: Account, session: CheckoutSession) -> str | None:
    return account.customers.get(session.customer).profile.email if session.customer else session.customer_email


def _needs_card(session: CheckoutSession) -> bool:
    return session.card_collection == "always" or session.amount > 0


def _onward(session: CheckoutSession) -> str:
    return session.success_url.replace("{CHECKOUT_SESSION_ID}", session.id)
