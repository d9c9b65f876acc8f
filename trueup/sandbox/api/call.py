"""One call of an endpoint: its route, its parameters, lists, and `expand`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trueup.sandbox import render, render_events, render_sales
from trueup.sandbox.account import Account
from trueup.sandbox.errors import ApiError, missing
from trueup.sandbox.faults import Faults
from trueup.sandbox.params import Params, pattern
from trueup.sandbox.records import CheckoutSession, Customer, Item, Record
from trueup.sandbox.render import Json
from trueup.sandbox.store import R, Store

_GROUPS = ("test_helpers", "checkout", "billing_portal", "billing")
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
    "payment_intent": "payment_intents",
    "charge": "charges",
    "latest_charge": "charges",
    "refund": "refunds",
}
_METHODS = ("default_payment_method", "payment_method")
# By the object and its field, the lists that are there only when they are expanded.
_ON_REQUEST = (("checkout.session", "line_items"), ("charge", "refunds"), ("invoice", "payments"))
_EXPANDABLE = {
    *_STORES,
    *_METHODS,
    *(field for _, field in _ON_REQUEST),
    "test_clock",
    # These are always null, or always there.
    *("default_source", "items", "lines", "data", "plan", "pending_setup_intent", "setup_intent", "products"),
    *("discounts", "schedule", "balance_transactions"),
}


@dataclass(slots=True)
class Call:
    account: Account
    faults: Faults
    params: Params
    id: str  # From the path; empty if it has none.
    origin: str  # The sandbox's address, as the caller knows it.

    def shown(self, record: Record) -> Json:
        if isinstance(record, Customer) and record.deleted:
            return render.deleted_customer(record)
        return render_events.any_record(record, self.account.livemode, self.account.now(), self.faults.items_page)

    def listed(self, url: str, store: Store[R], wanted: Callable[[R], bool], among: Sequence[R] | None = None) -> Json:
        found, has_more = self.params.window(store).page(store.ordered() if among is None else among, wanted)
        return render.listing(url, [self.shown(each) for each in found], has_more)

    def filtered(self, url: str, store: Store[R], indexed: str, wanted: Callable[[R], bool] = lambda _: True) -> Json:
        """A list with filters that are named as the `indexed` fields of its store. It reads no more than it must."""
        given = {name: self.params[name] for name in indexed.split() if name in self.params}
        if "customer" in given and not self.listed_customer(given["customer"]):
            return render.listing(url, [])
        among = min((store.having(*each) for each in given.items()), key=len, default=None)

        def passes(record: R) -> bool:
            return all(getattr(record, name) == value for name, value in given.items()) and wanted(record)

        return self.listed(url, store, passes, among)

    def listed_customer(self, customer_id: str) -> Customer | None:
        """The one that a list is filtered by. None if the list is to be empty."""
        customer = self.account.customers.find(customer_id)
        if customer and not (customer.deleted and self.faults.deleted_customer_is_unknown):
            return customer
        if self.faults.unknown_customer_lists_empty:
            return None
        raise missing("customer", customer_id, "customer")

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

    def line_item(self, session: CheckoutSession, item: Item) -> Json:
        name = self.account.products.get(item.price.product).name
        return render_sales.line_item(session, item, name, self.account.livemode)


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
    if f"{method} {path}" not in ENDPOINTS and len(parts) > 3 and len(parts) > (at := 4 if parts[2] in _GROUPS else 3):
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
    if field not in value and (value.get("object"), field) in _ON_REQUEST:
        inner: Any = _on_request(call, value["id"], field)
    elif field not in value:
        raise _not_expandable(field)
    elif not isinstance(inner := value[field], str):
        pass
    elif field in _METHODS:
        inner = render.payment_method(inner, value.get("customer"), account.livemode)
    elif field == "test_clock":
        inner = render.test_clock(account.identity.frozen_time or 0)
    elif field in _STORES:
        inner = call.shown(getattr(account, _STORES[field]).get(inner))
    return value | {field: _expanded(call, inner, rest)}


def _on_request(call: Call, owner: str, field: str) -> Json:
    account, most = call.account, call.faults.items_page
    if field == "refunds":
        newest_first = account.refunds.having("charge", owner)[::-1]
        return render.embedded(f"/v1/charges/{owner}/refunds", newest_first, call.shown, most)
    if field == "payments":
        payments = account.invoice_payments.having("invoice", owner)
        return render.embedded(f"/v1/invoice_payments?invoice={owner}", payments, call.shown, most)
    session, url = account.checkout_sessions.get(owner), f"/v1/checkout/sessions/{owner}/line_items"
    return render.embedded(url, session.terms.items, lambda item: call.line_item(session, item), most)


def _not_expandable(field: str) -> ApiError:
    return ApiError(400, f"This property cannot be expanded ({field}).", param="expand")
