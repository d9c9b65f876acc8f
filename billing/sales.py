"""One-off sales: the few fields of Stripe's answers that trueup reads, and what it stores of them."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AliasPath, BeforeValidator, Field, StrictBool

from billing.ids import Name
from billing.subscriptions import Count, Listed, Page, Price, Reference

_Money = Annotated[int, Field(strict=True, gt=-(2**53), lt=2**53)]
_Quantity = Annotated[Decimal, Field(gt=-(2**53), lt=2**53)]

# A chargeback in one of these has taken the buyer's money back. In the others it has not, or has returned it.
_CHARGED_BACK = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review", "lost")
_NOT_CHARGED_BACK = ("warning_needs_response", "warning_under_review", "warning_closed", "won")


class Kind(StrEnum):
    """What there can be to read, besides a customer's subscriptions."""

    # Sales. A payment is one only if add_credits has named it.
    SESSION = "session"
    INVOICE = "invoice"
    PAYMENT = "payment"
    # What a thin event names. Each is read only to find its payment, its invoice or its customer.
    CHARGE = "charge"
    REFUND = "refund"
    DISPUTE = "dispute"
    CREDIT_NOTE = "credit_note"
    SUBSCRIPTION = "subscription"
    # Of a subscription: whether its first debit has bounced.
    BOUNCE = "bounce"
    # Of a customer: the list of its sales.
    RECENT = "recent"
    HISTORY = "history"
    # Of a customer who has no workspace: whether it pays.
    PAYER = "payer"


@dataclass(frozen=True, slots=True)
class Subject:
    kind: Kind
    id: str
    # What an installation must do for it to matter: sell purchases, or follow any payment. It always matters if
    # trueup already knows it.
    need: Literal["always", "selling", "following", "known"] = "following"


def payment_lead(intent_id: str | None, charge_id: str | None) -> list[Subject]:
    """A charge that is older than PaymentIntents goes by its own id."""
    return [Subject(Kind.PAYMENT, intent_id)] if intent_id else [Subject(Kind.CHARGE, charge_id)] if charge_id else []


@dataclass(frozen=True, slots=True)
class Line:
    """A sale's one-time lines of one price. Numbers are text, since JSON would round them."""

    price: str
    product: str | None
    quantity: str
    returned: str  # The share that has gone back to the buyer is returned / out_of.
    out_of: str
    cause: str | None  # Of that, as the feed words it.


@dataclass(frozen=True, slots=True)
class Sale:
    id: str
    kind: Kind
    customer: str | None
    status: Literal["paid", "unpaid", "failed"]
    paid_at: int | None
    payment: str | None
    aliases: list[str]  # Its payments, their charges, and a Checkout Session's invoice.
    returns: list[str]  # The refunds, disputes and credit notes that take something.
    lines: list[Line]
    keys: dict[str, str] = field(default_factory=dict)  # Lookup keys, by price.


@dataclass(frozen=True, slots=True)
class ListedSale:
    """Enough to tell whether it is worth reading."""

    kind: Kind
    id: str
    customer: str | None
    is_paid: bool
    paid_by: int
    prices: dict[str, str | None]  # Each with its product.
    keys: dict[str, str]


@dataclass(frozen=True)
class ListedReturn:
    id: str
    of: str | None
    takes: bool


@dataclass
class Listing:
    """One page."""

    cursor: str | None  # None after the last.
    sales: list[ListedSale] = field(default_factory=list)
    returns: list[ListedReturn] = field(default_factory=list)


class Return(Listed):
    """Something that gives a buyer's money back."""

    status: Name
    charge: Reference | None = None
    payment_intent: Reference | None = None

    @property
    def of(self) -> str | None:
        return self.payment_intent or self.charge

    @property
    def takes(self) -> bool:
        raise NotImplementedError


class Refund(Return):
    amount: _Money
    customer: Reference | None = None

    @property
    def takes(self) -> bool:
        return self.status not in ("failed", "canceled")


class _Movement(Listed):
    amount: _Money


class Dispute(Return):
    amount: _Money
    balance_transactions: tuple[_Movement, ...] = ()

    @property
    def takes(self) -> bool:
        """Stripe adds statuses, and `prevented` may or may not have repaid the buyer. The money says."""
        if self.status in (*_CHARGED_BACK, *_NOT_CHARGED_BACK):
            return self.status in _CHARGED_BACK
        return sum(each.amount for each in self.balance_transactions) < 0


class CreditNoteLine(Listed):
    amount: _Money
    invoice_line_item: Name | None = None


@dataclass(frozen=True)
class NoteRefund:
    amount_refunded: _Money
    refund: Reference | None = None


class CreditNote(Return):
    invoice: Reference
    customer: Reference | None = None
    total: _Money
    lines: Page[CreditNoteLine]
    refunds: tuple[NoteRefund, ...] = ()

    @property
    def of(self) -> str:
        return self.invoice

    @property
    def takes(self) -> bool:
        return self.status != "void"


class Charge(Listed):
    created: Count
    customer: Reference | None = None
    payment_intent: Reference | None = None
    amount_captured: _Money
    disputed: StrictBool
    refunds: Page[Refund] | None = None


class PaymentIntent(Listed):
    status: Name
    customer: Reference | None = None
    latest_charge: Charge | Name | None = Field(union_mode="left_to_right")


class SessionLine(Listed):
    price: Price | None = None
    quantity: Count | None = None


class Session(Listed):
    mode: Name
    status: Name | None
    payment_status: Name
    created: Count
    customer: Reference | None = None
    invoice: Reference | None = None
    amount_total: _Money | None = None
    makes_invoice: bool = Field(False, validation_alias=AliasPath("invoice_creation", "enabled"))
    payment_intent: PaymentIntent | Name | None = Field(None, union_mode="left_to_right")
    line_items: Page[SessionLine] | None = None

    @property
    def is_paid(self) -> bool:
        return self.status == "complete" and self.payment_status in ("paid", "no_payment_required")


class InvoiceLine(Listed):
    amount: _Money
    quantity: _Quantity | None = None
    quantity_decimal: _Quantity | None = None
    price: Reference | None = Field(None, validation_alias=AliasPath("pricing", "price_details", "price"))
    product: Reference | None = Field(None, validation_alias=AliasPath("pricing", "price_details", "product"))
    parent: Annotated[dict[str, Any], BeforeValidator(lambda parent: parent or {})]

    @property
    def units(self) -> Decimal:
        return next((each for each in (self.quantity_decimal, self.quantity) if each is not None), Decimal(1))

    @property
    def is_one_off(self) -> bool:
        item = self.parent.get("invoice_item_details")
        return isinstance(item, dict) and not item.get("proration") and self.amount >= 0 and self.units > 0


class InvoicePayment(Listed):
    status: Name
    amount_paid: _Money | None = None
    payment_intent: Reference | None = Field(None, validation_alias=AliasPath("payment", "payment_intent"))
    charge: Reference | None = Field(None, validation_alias=AliasPath("payment", "charge"))


class Invoice(Listed):
    status: Name
    created: Count
    customer: Reference | None = None
    subscription: Reference | None = Field(
        None, validation_alias=AliasPath("parent", "subscription_details", "subscription")
    )
    billing_reason: Name | None = None
    collection_method: Name | None = None
    total: _Money
    paid_at: Count | None = Field(None, validation_alias=AliasPath("status_transitions", "paid_at"))
    pre_payment_credit_notes_amount: _Money = 0
    post_payment_credit_notes_amount: _Money = 0
    lines: Page[InvoiceLine]
    payments: Page[InvoicePayment] | None = None

    @property
    def is_bounced(self) -> bool:
        """An invoice that was sent is voided by the seller's choice, and not by the bank's."""
        is_first_debit = (self.billing_reason, self.collection_method) == (
            "subscription_create",
            "charge_automatically",
        )
        return self.status == "void" and is_first_debit

    @property
    def pays_for_subscription(self) -> bool:
        """A customer can bring about an invoice of nothing by changing plan."""
        return self.status == "paid" and (self.total > 0 or self.billing_reason == "subscription_cycle")
