"""Stripe's test cards. A payment method keeps its test id, where Stripe would give it a new one."""

from typing import NamedTuple

from trueup.sandbox.errors import ApiError


class Card(NamedTuple):
    id: str
    number: str
    brand: str
    does: str
    decline_code: str | None = None
    can_be_saved: bool = True


CARDS = (
    Card("pm_card_visa", "4242424242424242", "visa", "Pays"),
    Card("pm_card_mastercard", "5555555555554444", "mastercard", "Pays"),
    Card("pm_card_chargeDeclined", "4000000000000002", "visa", "Is declined", "generic_decline", False),
    Card(
        "pm_card_chargeDeclinedInsufficientFunds",
        "4000000000009995",
        "visa",
        "Is declined for lack of funds",
        "insufficient_funds",
        False,
    ),
    Card(
        "pm_card_chargeCustomerFail", "4000000000000341", "visa", "Is saved, and every charge fails", "generic_decline"
    ),
)


def by_id(method: str | None) -> Card:
    """Any other payment method pays, and so does a customer with none."""
    return next((card for card in CARDS if card.id == method), CARDS[0])


def by_number(typed: str) -> Card:
    digits = "".join(filter(str.isdigit, typed))
    for card in CARDS:
        if card.number == digits:
            return card
    raise ApiError(402, "That is not one of the test cards below.", code="incorrect_number", kind="card_error")


def declined(card: Card) -> ApiError:
    why = "has insufficient funds" if card.decline_code == "insufficient_funds" else "was declined"
    return ApiError(402, f"Your card {why}.", code="card_declined", kind="card_error")


def require_saveable(method: str) -> None:
    if not (card := by_id(method)).can_be_saved:
        raise declined(card)
