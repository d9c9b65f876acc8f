"""Events as Stripe's JSON objects, in their snapshot form and their thin one."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from trueup.sandbox import records, render, render_sales
from trueup.sandbox.records import Event, Snapshot, Subscription
from trueup.sandbox.render import API_VERSION, Json

_RENDERERS: dict[type, Callable[[Any, bool], Json]] = {
    records.Customer: render.customer,
    records.Price: render.price,
    records.Product: render.product,
    records.Invoice: render_sales.invoice,
    records.CheckoutSession: render_sales.checkout_session,
    records.PortalConfiguration: render_sales.portal_configuration,
    records.PortalSession: render_sales.portal_session,
}


def any_record(record: Snapshot, livemode: bool, now: int, items_page: int) -> Json:
    if isinstance(record, Subscription):
        return render.subscription(record, livemode, now, items_page)
    return _RENDERERS[type(record)](record, livemode)


def event(record: Event, livemode: bool, items_page: int) -> Json:
    subject = record.snapshot
    data = {"object": (after := any_record(subject, livemode, record.created, items_page))}
    if record.previous and isinstance(subject, Subscription):
        before = render.subscription(replace(subject, terms=record.previous), livemode, record.created, items_page)
        data["previous_attributes"] = {key: value for key, value in before.items() if value != after.get(key)}
    return {
        "id": record.id,
        "object": "event",
        "api_version": API_VERSION,
        "created": record.created,
        "data": data,
        "livemode": livemode,
        "pending_webhooks": 1,
        "request": {"id": None, "idempotency_key": None},
        "type": record.type,
    }


def thin_event(record: Event, livemode: bool, context: str | None, names_snapshot: bool) -> Json:
    is_subscription = isinstance(record.snapshot, Subscription)
    kind = "subscription" if is_subscription else record.type.rpartition(".")[0]
    url = f"/v1/{kind.replace('.', '/')}s/{record.snapshot.id}"
    return {
        "id": f"evt_thin_{record.id.removeprefix('evt_')}",
        "object": "v2.core.event",
        **({"snapshot_event": record.id} if names_snapshot else {}),
        "context": context,
        "created": datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z"),
        "livemode": livemode,
        "reason": None,
        "related_object": {"id": record.snapshot.id, "type": kind, "url": url},
        "type": f"v1.{record.type}",
    }
