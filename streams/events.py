"""From a payload of any API version to the ids in it, and a hint of how urgent it is. Nothing else is taken."""

from pydantic import AwareDatetime, TypeAdapter, ValidationError

from billing.ids import is_stripe_id
from billing.subscriptions import Stored, Subscription
from streams.subjects import field_of, id_of, subjects_of
from tables.events import Event, EventOutcome
from tables.sales import Needs

# The events to subscribe to, and those that catch-up polls.
NEEDED_TYPES = (
    "customer.subscription.created",
    "customer.subscription.updated",
    "customer.subscription.deleted",
    "customer.subscription.paused",
    "customer.subscription.resumed",
    "customer.subscription.pending_update_applied",
    "customer.deleted",
    "invoice.voided",
)
# Those to add for purchases. With the others, they are the twenty that one poll can ask for.
PAYMENT_TYPES = (
    "payment_intent.succeeded",
    "refund.created",
    "refund.updated",
    "refund.failed",
    "charge.dispute.created",
    "charge.dispute.updated",
    "charge.dispute.closed",
)
SALE_TYPES = (
    "checkout.session.completed",
    "checkout.session.async_payment_succeeded",
    "invoice.paid",
    "credit_note.created",
    "credit_note.voided",
)
# Thin events that say what an update has changed. They have no snapshot form, and a renewal sends none of them.
SPECIFIC_TYPES = (
    "customer.subscription.active",
    "customer.subscription.past_due",
    "customer.subscription.unpaid",
    "customer.subscription.trialing",
    "customer.subscription.incomplete",
    "customer.subscription.incomplete_expired",
    "customer.subscription.cancel_at_changed",
    "customer.subscription.trial_end_changed",
    "customer.subscription.item_added",
    "customer.subscription.item_removed",
    "customer.subscription.item_price_changed",
    "customer.subscription.item_quantity_changed",
)
# All but the type that a renewal has say by themselves that something has changed.
_NEWS_TYPES = frozenset(NEEDED_TYPES) - {"customer.subscription.updated", "invoice.voided"}
# Each is a reason for a sync, if its payload names the customer.
_OPTIONAL_TYPES = frozenset(
    {
        "checkout.session.completed",
        "checkout.session.async_payment_succeeded",
        "checkout.session.async_payment_failed",
        "invoice.payment_failed",
        "invoice.payment_action_required",
        "invoice.marked_uncollectible",
        "invoice.voided",
    }
)
_MOMENT = TypeAdapter(AwareDatetime)  # Unix time in a snapshot, and text in a thin event.


def types_to_poll(needs: Needs) -> list[str]:
    """Every renewal has a paid invoice and a payment, so those are listed only where they can matter."""
    types = [*NEEDED_TYPES, *PAYMENT_TYPES * needs.follows_payments, *SALE_TYPES * needs.sells]
    return [*types, "invoice.paid"] if needs.has_bounces and not needs.sells else types


def read_event(payload: object, account_id: str | None = None) -> Event | EventOutcome:
    """The event's ids, or else why there is nothing to do."""
    event_id, kind = field_of(payload, "id"), field_of(payload, "type")
    shape = field_of(payload, "object")
    if shape not in (None, "event", "v2.core.event") or not is_stripe_id(event_id) or not isinstance(kind, str):
        return EventOutcome.MALFORMED
    thin = shape == "v2.core.event"
    if field_of(payload, "account") or _is_elsewhere(field_of(payload, "context"), account_id):
        return EventOutcome.CONNECTED_ACCOUNT

    kind = kind.removeprefix("v1.")
    subject = field_of(payload, "related_object") if thin else field_of(field_of(payload, "data"), "object")
    customer = subscription = None
    if kind == "customer.deleted":
        customer = id_of(subject)
    elif thin and kind.startswith("customer.subscription."):
        subscription = id_of(subject)
    elif kind in _OPTIONAL_TYPES or kind.startswith(("customer.subscription.", "subscription_schedule.")):
        customer = id_of(field_of(subject, "customer"))
    subjects = subjects_of(kind, subject, thin)
    if not (customer or subscription or subjects) or not is_stripe_id(kind):
        return EventOutcome.IRRELEVANT
    livemode = field_of(payload, "livemode")
    mode = livemode if isinstance(livemode, bool) else None
    if subjects:
        # A renewal has a thin invoice.paid too, which may be passed over. So it must not stand for its snapshot.
        may_be_renewal, snapshot_id = thin and kind == "invoice.paid", field_of(payload, "snapshot_event")
        event_id = snapshot_id if is_stripe_id(snapshot_id) and thin and not may_be_renewal else event_id
        buyer = id_of(field_of(subject, "customer"))
        return Event(
            event_id,
            kind,
            mode,
            buyer,
            is_news=thin and not may_be_renewal,
            subjects=subjects,
            needs_subject=not customer,
        )
    hint = _hint(subject) if customer and kind.startswith("customer.subscription.") else None
    is_past_due = kind == "customer.subscription.past_due" or (hint and hint["status"] == "past_due")
    past_due = id_of(subject) if is_past_due else None
    if kind in SPECIFIC_TYPES:
        # By its own id. By that of the update behind it, it would be a duplicate of an event that is not urgent.
        return Event(event_id, kind, mode, customer, subscription, hint, is_news=True, past_due=past_due)
    # Catch-up lists snapshot events, so a thin one goes by its snapshot's id where it gives that.
    snapshot_id = field_of(payload, "snapshot_event") if thin else event_id
    twin = None if is_stripe_id(snapshot_id) else twin_of(payload)
    event_id = snapshot_id if is_stripe_id(snapshot_id) else event_id
    return Event(event_id, kind, mode, customer, subscription, hint, kind in _NEWS_TYPES, twin, past_due)


def twin_of(payload: object) -> str | None:
    """What a thin event and its snapshot have in common besides their type: the object, and the second."""
    subject = id_of(field_of(payload, "related_object") or field_of(field_of(payload, "data"), "object"))
    try:
        return subject and f"{subject} {int(_MOMENT.validate_python(field_of(payload, 'created')).timestamp())}"
    except ValidationError:
        return None


def _is_elsewhere(context: object, account_id: str | None) -> bool:
    """A context is a path from the destination's owner. So one step is our own account in an organization's events,
    and a connected one in a platform's. Unless our id tells them apart, the event is a reason to look.
    """
    return bool(context) and (context != account_id if account_id else "/" in str(context))


def _hint(subject: object) -> Stored | None:
    try:
        return Subscription.model_validate(subject).stored()
    except ValidationError:
        return None
