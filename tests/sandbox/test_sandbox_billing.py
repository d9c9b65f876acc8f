"""Anchors, cancellation dates, pauses and items, as Stripe's documentation describes them."""

from datetime import UTC, datetime

import pytest
import stripe

MONTHLY, YEARLY = "price_team_monthly", "price_team_yearly"


def on(date):
    return int(datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp())


def period(subscription):
    item = subscription["items"].data[0]
    return item.current_period_start, item.current_period_end


@pytest.fixture
def subscribe(sb, api):
    """On 1 April, after which it is the 16th: half-way through the month."""

    async def create(mode="flexible", prices=(MONTHLY,), **more):
        sb.account.clock = lambda: on("2027-04-01")
        params = {"customer": sb.account.create_customer(), "items": [{"price": each} for each in prices]}
        created = await api.subscriptions.create_async(params | {"billing_mode": {"type": mode}} | more)
        sb.account.clock = lambda: on("2027-04-16")
        return created

    return create


async def totals(api):
    return [each.total for each in reversed((await api.invoices.list_async()).data)]


@pytest.mark.parametrize(("mode", "anchor"), [("classic", "2027-04-16"), ("flexible", "2027-04-01")])
@pytest.mark.parametrize(("old", "new"), [(MONTHLY, YEARLY), ("price_free", MONTHLY)])
async def test_only_classic_mode_moves_the_anchor_by_itself(sb, api, subscribe, mode, anchor, old, new):
    sb.account.create_price("price_free", unit_amount=0)
    sold = await subscribe(mode, [old])
    changed = await api.subscriptions.update_async(sold.id, {"items": [{"id": sold["items"].data[0].id, "price": new}]})
    assert changed.billing_cycle_anchor == period(changed)[0] == on(anchor)


@pytest.mark.parametrize("mode", ["classic", "flexible"])
async def test_the_anchor_moves_when_it_is_told_to(api, subscribe, mode):
    sold = await subscribe(mode)
    params = {"billing_cycle_anchor": {"type": "now"}, "proration_behavior": "always_invoice"}
    assert period(await api.subscriptions.update_async(sold.id, params)) == (on("2027-04-16"), on("2027-05-16"))
    assert await totals(api) == [2000, 2000 - 1000]


async def test_a_date_to_cancel_cuts_its_period_short_and_ends_the_subscription(sb, api, subscribe):
    sold = await subscribe()
    ending = await api.subscriptions.update_async(sold.id, {"cancel_at": on("2027-06-16")})
    assert (period(ending), ending.cancel_at_period_end) == (period(sold), False)
    for date, status, end in (("2027-06-02", "active", "2027-06-16"), ("2027-08-01", "canceled", "2027-06-16")):
        sb.account.clock = lambda date=date: on(date)
        sb.account.pass_time()
        now = await api.subscriptions.retrieve_async(sold.id)
        assert (now.status, period(now)[1]) == (status, on(end))
    assert (now.ended_at, await totals(api)) == (on("2027-06-16"), [2000, 2000, 1000])


async def test_paused_collection_keeps_the_status_and_a_pause_stops_the_invoices(sb, api, subscribe):
    sold = await subscribe()
    await api.subscriptions.update_async(sold.id, {"pause_collection": {"behavior": "void"}})
    sb.account.renew_subscription(sold.id)
    renewed = await api.subscriptions.retrieve_async(sold.id, {"expand": ["latest_invoice"]})
    assert (renewed.status, renewed.latest_invoice.status) == ("active", "void")

    await api.subscriptions.update_async(sold.id, {"pause_collection": ""})
    assert (await api.subscriptions.pause_async(sold.id, {"type": "subscription"})).status == "paused"
    sb.account.clock = lambda: on("2027-09-10")
    sb.account.pass_time()
    assert len(await totals(api)) == 2
    resumed = await api.subscriptions.resume_async(sold.id)
    assert (resumed.status, period(resumed)[0]) == ("active", on("2027-09-10"))
    assert {"customer.subscription.paused", "customer.subscription.resumed"} <= {e.type for e in sb.account.events}


@pytest.mark.parametrize(("behaviour", "status"), [("cancel", "canceled"), ("pause", "paused")])
async def test_a_trial_without_a_card_ends_as_it_was_told_to(sb, api, subscribe, behaviour, status):
    sold = await subscribe(trial_period_days=7, trial_settings={"end_behavior": {"missing_payment_method": behaviour}})
    sb.account.pass_time()
    assert (await api.subscriptions.retrieve_async(sold.id)).status == status


@pytest.mark.parametrize(("mode", "most"), [("classic", 20), ("flexible", 100)])
async def test_a_subscription_has_so_many_items_and_no_more(sb, api, subscribe, mode, most):
    *prices, extra = (sb.account.create_price(f"price_{number}") for number in range(most + 1))
    sold = await subscribe(mode, prices[:20])
    for start in range(20, most, 20):
        await api.subscriptions.update_async(sold.id, {"items": [{"price": p} for p in prices[start : start + 20]]})
    with pytest.raises(stripe.InvalidRequestError, match=f"at most {most} items"):
        await api.subscriptions.update_async(sold.id, {"items": [{"price": extra}]})
    assert len((await api.subscription_items.list_async({"subscription": sold.id, "limit": 100})).data) == most


async def test_a_first_payment_that_fails_can_be_paid_or_else_expires(sb, api, subscribe):
    paid, left = [await subscribe(default_payment_method="pm_card_chargeCustomerFail") for _ in range(2)]
    assert paid.status == left.status == "incomplete"
    await api.invoices.pay_async(paid.latest_invoice, {"payment_method": "pm_card_visa"})
    sb.account.pass_time()
    assert [each.status for each in (await api.subscriptions.list_async()).data] == ["incomplete_expired", "active"]
    with pytest.raises(stripe.CardError):
        await subscribe(default_payment_method="pm_card_chargeCustomerFail", payment_behavior="error_if_incomplete")
