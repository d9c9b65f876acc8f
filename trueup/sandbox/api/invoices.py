"""Invoices. Subscriptions make them."""

from trueup.sandbox import billing, render_sales
from trueup.sandbox.api.call import Call, endpoint
from trueup.sandbox.errors import ApiError
from trueup.sandbox.params import CURSORS, PAGING
from trueup.sandbox.render import Json


@endpoint("GET /v1/invoices/{id}")
def get_invoice(call: Call) -> Json:
    return call.shown(call.account.invoices.get(call.id))


@endpoint("GET /v1/invoices", f"{PAGING} customer subscription status")
def list_invoices(call: Call) -> Json:
    call.params.choice("status", ("draft", "open", "paid", "uncollectible", "void"))
    return call.listed(
        "/v1/invoices",
        call.account.invoices,
        lambda each: call.matches(customer=each.customer, subscription=each.subscription, status=each.status),
    )


@endpoint("GET /v1/invoices/{id}/lines", CURSORS)
def list_invoice_lines(call: Call) -> Json:
    record = call.account.invoices.get(call.id)
    lines = [render_sales.invoice_line(record, place, call.account.livemode) for place in range(len(record.lines))]
    return call.parts(f"/v1/invoices/{record.id}/lines", lines)


@endpoint("POST /v1/invoices/{id}/pay", "payment_method")
def pay_invoice(call: Call) -> Json:
    record = call.account.invoices.get(call.id)
    if record.status not in ("open", "uncollectible"):
        raise ApiError(400, f"The invoice '{record.id}' is {record.status}, and cannot be paid.")
    billing.pay(call.account, record, call.params.text("payment_method"))
    return get_invoice(call)
