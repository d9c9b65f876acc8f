"""From a payload of any API version to the ids in it, and a hint of how urgent it is. Nothing else is taken."""

from pydantic import AwareDatetime, TypeAdapter, ValidationError

from billing.ids import is_name, is_stripe_id
from billing.subscriptions import Stored, Subscription
from tables.events import Event, EventOutcome

# The events to subscribe to, and those that catch-up polls.
NEEDED_TYPES = (
    "customer.subscription.created",
    "customer.subscription.updated",
    "customer.subscription.deleted",
    "customer.subscription.paused",
    "customer.subscription.resumed",
    "customer.subscription.pending_update_applied",
    "customer.deleted",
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
_NEWS_TYPES = frozenset(NEEDED_TYPES) - {"customer.subscription.updated"}
# Worth a look if they are sent. Their thin forms name neither customer nor subscription, and so are irrelevant.
_OPTIONAL_TYPES = frozenset(
    {
        "checkout.session.completed",
        "checkout.session.async_payment_succeeded",
        "checkout.session.async_payment_failed",
        "invoice.paid",
        "invoice.payment_failed",
        "invoice.payment_action_required",
        "invoice.marked_uncollectible",
        "invoice.voided",
    }
)
_MOMENT = TypeAdapter(AwareDatetime)  # Unix time in a snapshot, and text in a thin event.


def read_event(payload: object, account_id: str | None = None) -> Event | EventOutcome:
    """The event's ids, or else why there is nothing to do."""
    event_id, kind = _field(payload, "id"), _field(payload, "type")
    shape = _field(payload, "object")
    if shape not in (None, "event", "v2.core.event") or not is_stripe_id(event_id) or not isinstance(kind, str):
        return EventOutcome.MALFORMED
    thin = shape == "v2.core.event"
    if _field(payload, "account") or _is_elsewhere(_field(payload, "context"), account_id):
        return EventOutcome.CONNECTED_ACCOUNT

    kind = kind.removeprefix("v1.")
    subject = _field(payload, "related_object") if thin else _field(_field(payload, "data"), "object")
    customer = subscription = None
    if kind == "customer.deleted":
        customer = _id(subject)
    elif thin and kind.startswith("customer.subscription."):
        subscription = _id(subject)
    elif kind in _OPTIONAL_TYPES or kind.startswith(("customer.subscription.", "subscription_schedule.")):
        customer = _id(_field(subject, "customer"))
    if not (customer or subscription) or not is_stripe_id(kind):
        return EventOutcome.IRRELEVANT
    livemode = _field(payload, "livemode")
    hint = _hint(subject) if customer and kind.startswith("customer.subscription.") else None
    mode = livemode if isinstance(livemode, bool) else None
    if kind in SPECIFIC_TYPES:
        # By its own id. By that of the update behind it, it would be a duplicate of an event that is not urgent.
        return Event(event_id, kind, mode, customer, subscription, hint, is_news=True)
    # Catch-up lists snapshot events, so a thin one goes by its snapshot's id where it gives that.
    snapshot_id = _field(payload, "snapshot_event") if thin else event_id
    twin = None if is_stripe_id(snapshot_id) else twin_of(payload)
    event_id = snapshot_id if is_stripe_id(snapshot_id) else event_id
    return Event(event_id, kind, mode, customer, subscription, hint, kind in _NEWS_TYPES, twin)


def twin_of(payload: object) -> str | None:
    """What a thin event and its snapshot have in common besides their type: the object, and the second."""
    subject = _id(_field(payload, "related_object") or _field(_field(payload, "data"), "object"))
    try:
        return subject and f"{subject} {int(_MOMENT.validate_python(_field(payload, 'created')).timestamp())}"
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


def _field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, dict) else None


def _id(value: object) -> str | None:
    """A reference is an id, or the whole object when it is expanded."""
    found = _field(value, "id") or value
    return found if is_name(found) else None
