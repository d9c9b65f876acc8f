"""One call of an endpoint: its route, its parameters, lists, and `expand`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from trueup.sandbox import render, render_events, render_sales
from trueup.sandbox.account import Account
from trueup.sandbox.errors import ApiError, missing
from trueup.sandbox.faults import Faults
from trueup.sandbox.params import Params, pattern
from trueup.sandbox.records import CheckoutSession, Customer, Snapshot
from trueup.sandbox.render import Json
from trueup.sandbox.store import Store

S = TypeVar("S", bound=Snapshot)

_GROUPS = ("test_helpers", "checkout", "billing_portal")
_MOST_LEVELS = 4
# Each field that holds an id which can be expanded, with the account's store for it.
_STORES = {
    "customer": "customers",
    "product": "products",
    "price": "prices",
    "default_price": "prices",
    "subscription": "subscriptions",
    "invoice": "invoices",
    "latest_invoice": "invoices",
    "configuration": "portal_configurations",
}
# The others are always null, or always there.
_EXPANDABLE = {
    *_STORES,
    *("default_payment_method", "default_source", "test_clock", "line_items", "items", "lines", "data", "plan"),
    *("payment_intent", "pending_setup_intent", "setup_intent", "products", "discounts", "schedule"),
}


@dataclass(slots=True)
class Call:
    account: Account
    faults: Faults
    params: Params
    id: str  # From the path; empty if it has none.
    origin: str  # The sandbox's address, as the caller knows it.

    def shown(self, record: Snapshot) -> Json:
        if isinstance(record, Customer) and record.deleted:
            return render.deleted_customer(record)
        return render_events.any_record(record, self.account.livemode, self.account.now(), self.faults.items_page)

    def listed(self, url: str, store: Store[S], wanted: Callable[[S], bool], among: Sequence[S] | None = None) -> Json:
        found, has_more = self.params.window(store).page(store.ordered() if among is None else among, wanted)
        return render.listing(url, [self.shown(each) for each in found], has_more)

    def matches(self, **values: object) -> bool:
        """Whether each of these filters is either not given, or given as this value."""
        return all(self.params.get(name, value) == value for name, value in values.items())

    def parts(self, url: str, all_of_them: list[Json]) -> Json:
        """A page of one object's items or lines. Unlike other lists, these are oldest first."""
        ids, limit = [part["id"] for part in all_of_them], self.params.limit()
        after, before = self.params.cursors()
        if (cursor := after or before) and cursor not in ids:
            raise missing("item", cursor, "starting_after" if after else "ending_before")
        if before:
            rest = all_of_them[: ids.index(before)]
            return render.listing(url, rest[-limit:], len(rest) > limit)
        rest = all_of_them[ids.index(after) + 1 :] if after else all_of_them
        return render.listing(url, rest[:limit], len(rest) > limit)

    def line_items(self, session: CheckoutSession) -> list[Json]:
        products, livemode = self.account.products, self.account.livemode
        return [
            render_sales.line_item(session, item, products.get(item.price.product).name, livemode)
            for item in session.terms.items
        ]


Handler = Callable[[Call], Json]
ENDPOINTS: dict[str, Handler] = {}


def endpoint(name: str, takes: str = "") -> Callable[[Handler], Handler]:
    """`takes` names every parameter that the handler models. Any other is refused before it runs."""
    allowed = pattern(f"{takes} expand[]")

    def register(handler: Handler) -> Handler:
        def checked(call: Call) -> Json:
            call.params.allow(allowed)
            paths = [path.split(".") for path in call.params.array("expand")]
            for path in paths:
                if len(path) > _MOST_LEVELS:
                    raise ApiError(
                        400, f"You cannot expand more than {_MOST_LEVELS} levels: {'.'.join(path)}", param="expand"
                    )
                if path[-1] not in _EXPANDABLE:
                    raise _not_expandable(path[-1])
            answer = handler(call)
            for path in paths:
                answer = _expanded(call, answer, path)
            return answer

        ENDPOINTS[name] = checked
        return handler

    return register


def route(method: str, path: str) -> tuple[str, str]:
    """The endpoint's name, and the id in the path. It follows the resource: `/v1/customers/{id}`."""
    parts, object_id = path.split("/"), ""
    if len(parts) > 3 and len(parts) > (at := 4 if parts[2] in _GROUPS else 3):
        object_id, parts[at] = parts[at], "{id}"
    return f"{method} {'/'.join(parts)}", object_id


def _expanded(call: Call, value: Any, path: list[str]) -> Any:
    """A copy, since rendered objects share parts."""
    if not path or value is None or (isinstance(value, dict) and value.get("deleted")):
        return value
    if isinstance(value, list):
        return [_expanded(call, each, path) for each in value]
    account, (field, *rest) = call.account, path
    if not isinstance(value, dict):
        raise _not_expandable(field)
    if field == "line_items" and field not in value and value.get("object") == "checkout.session":
        items, most = call.line_items(account.checkout_sessions.get(value["id"])), render_sales.EMBEDDED_LINES
        inner: Any = render.listing(f"/v1/checkout/sessions/{value['id']}/line_items", items[:most], len(items) > most)
    elif field not in value:
        raise _not_expandable(field)
    elif not isinstance(inner := value[field], str):
        pass
    elif field == "default_payment_method":
        inner = render.payment_method(inner, value.get("customer"), account.livemode)
    elif field == "test_clock":
        inner = render.test_clock(account.identity.frozen_time or 0)
    elif field in _STORES:
        inner = call.shown(getattr(account, _STORES[field]).get(inner))
    return value | {field: _expanded(call, inner, rest)}


def _not_expandable(field: str) -> ApiError:
    return ApiError(400, f"This property cannot be expanded ({field}).", param="expand")
