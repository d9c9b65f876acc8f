"""The account, its customers, their cards, and the test clock."""

import re

from trueup.sandbox import cards, render
from trueup.sandbox.account import Account
from trueup.sandbox.api.call import Call, endpoint
from trueup.sandbox.errors import ApiError, missing
from trueup.sandbox.params import LATEST_TIME, PAGING, Params
from trueup.sandbox.records import TEST_CLOCK, Customer, Profile
from trueup.sandbox.render import Json

_DEFAULT_CARD = "invoice_settings[default_payment_method]"
_EMAIL_QUERY = re.compile(r'email:"((?:[^"\\]|\\.)+)"')
_PROFILE = f"email name description phone metadata[*] {_DEFAULT_CARD}"


@endpoint("GET /v1/account")
def get_account(call: Call) -> Json:
    return render.account(call.account.id, call.account.identity.created)


@endpoint("GET /v1/accounts", PAGING)
def list_connected_accounts(call: Call) -> Json:
    return render.listing("/v1/accounts", [])


@endpoint("POST /v1/customers", f"{_PROFILE} test_clock payment_method")
def create_customer(call: Call) -> Json:
    if clock := call.params.get("test_clock"):
        _frozen_time(call.account, clock, "test_clock")
    if method := call.params.get("payment_method"):
        cards.require_saveable(method)
    call.id = call.account.create_customer(profile=_edited_profile(call.params, Profile(test_clock=bool(clock))))
    return get_customer(call)


@endpoint("POST /v1/customers/{id}", _PROFILE)
def update_customer(call: Call) -> Json:
    record = call.account.living_customer(call.id)
    call.account.edit("customer.updated", record, profile=_edited_profile(call.params, record.profile))
    return get_customer(call)


def _edited_profile(params: Params, profile: Profile) -> Profile:
    return profile._replace(
        email=params.text("email", profile.email),
        name=params.text("name", profile.name),
        description=params.text("description", profile.description),
        phone=params.text("phone", profile.phone),
        metadata=params.metadata(profile.metadata),
        payment_method=params.text(_DEFAULT_CARD, profile.payment_method),
    )


@endpoint("GET /v1/customers/{id}")
def get_customer(call: Call) -> Json:
    return call.shown(call.account.customers.get(call.id))


@endpoint("GET /v1/customers", f"{PAGING} email test_clock")
def list_customers(call: Call) -> Json:
    def wanted(record: Customer) -> bool:
        # As at Stripe, the email's letter case counts.
        is_visible = not record.deleted and record.profile.test_clock == ("test_clock" in call.params)
        return is_visible and call.matches(email=record.profile.email)

    return call.listed("/v1/customers", call.account.customers, wanted)


@endpoint("GET /v1/customers/search", "query limit page")
def search_customers(call: Call) -> Json:
    """As at Stripe, letter case does not count, and a longer address that holds the given one is found too."""
    if not (asked := _EMAIL_QUERY.fullmatch(call.params.required("query"))):
        raise ApiError(400, 'The sandbox searches only for email:"ADDRESS".', param="query")
    wanted = re.sub(r"\\(.)", r"\1", asked[1]).casefold()
    found = [
        record
        for record in reversed(call.account.customers.ordered())
        if not (record.deleted or record.profile.test_clock) and wanted in (record.profile.email or "").casefold()
    ]
    first = call.params.integer("page", 0)
    end = first + call.params.limit()
    page = render.listing("/v1/customers/search", list(map(call.shown, found[first:end])), end < len(found))
    return page | {"object": "search_result", "next_page": str(end) if end < len(found) else None}


@endpoint("DELETE /v1/customers/{id}")
def delete_customer(call: Call) -> Json:
    call.account.delete_customer(call.id)
    return get_customer(call)


@endpoint("POST /v1/payment_methods/{id}/attach", "customer")
def attach_payment_method(call: Call) -> Json:
    owner = call.account.living_customer(call.params.required("customer"), "customer")
    cards.require_saveable(call.id)
    return render.payment_method(call.id, owner.id, call.account.livemode)


def _frozen_time(account: Account, clock: str, param: str = "id") -> int:
    if clock != TEST_CLOCK or account.identity.frozen_time is None:
        raise missing("test clock", clock, param)
    return account.identity.frozen_time


@endpoint("POST /v1/test_helpers/test_clocks", "frozen_time")
def create_test_clock(call: Call) -> Json:
    call.params.required("frozen_time")
    call.account.set_test_clock(frozen_time := call.params.integer("frozen_time", 0, high=LATEST_TIME))
    return render.test_clock(frozen_time)


@endpoint("GET /v1/test_helpers/test_clocks/{id}")
def get_test_clock(call: Call) -> Json:
    return render.test_clock(_frozen_time(call.account, call.id))


@endpoint("POST /v1/test_helpers/test_clocks/{id}/advance", "frozen_time")
def advance_test_clock(call: Call) -> Json:
    call.params.required("frozen_time")
    earliest = _frozen_time(call.account, call.id) + 1
    call.account.set_test_clock(call.params.integer("frozen_time", 0, earliest, LATEST_TIME))
    return get_test_clock(call)


@endpoint("DELETE /v1/test_helpers/test_clocks/{id}")
def delete_test_clock(call: Call) -> Json:
    answer, account = get_test_clock(call), call.account
    for customer in account.customers.ordered():
        if customer.profile.test_clock and not customer.deleted:
            account.delete_customer(customer.id)
    account.set_test_clock(None)
    return {"id": answer["id"], "object": answer["object"], "deleted": True}
