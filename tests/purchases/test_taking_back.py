"""Refunds, disputes and credit notes."""

from itertools import permutations

import pytest

from tests.purchases.support import LIFETIME, PACK, PLANS, SMALL, TEAM


async def test_partial_refunds_take_their_share_whatever_the_order_of_their_events(either):
    shop = either
    await shop.call("consume", "calls", 100)  # First, since early in a long month the pack would be spent before them.
    payment = shop.buy(SMALL)
    await shop.stack.settle()
    await shop.call("consume", "calls", 10)
    assert await shop.credits() == 90
    shop.webhooks.hold()
    shop.sales.refund(payment, 300)
    first = shop.webhooks.take()
    await shop.webhooks.deliver(first[0], thin=shop.webhooks.thin)
    assert await shop.credits() == 60
    shop.sales.refund(payment, 200)
    for event in (*shop.webhooks.take(), *first):
        await shop.webhooks.deliver(event, thin=shop.webhooks.thin)
        assert await shop.credits() == 40
    assert await shop.credits(quota="images") == 4  # Half of 7, in the customer's favour.


async def test_a_refunds_event_may_come_before_the_purchases(either):
    shop = either
    shop.webhooks.hold()
    for order in permutations(range(2)):
        shop.sales.refund(shop.buy())
        events = [event for event in shop.webhooks.take() if event.type.startswith(("checkout", "refund.created"))]
        for place in order:
            await shop.webhooks.deliver(events[place], thin=shop.webhooks.thin)
            assert await shop.credits() == 0
    assert await shop.lots("amount", "taken_back") == [(500, 500)] * 2


async def test_a_refund_that_fails_restores(either):
    shop = either
    payment = shop.buy([*PACK, *LIFETIME])
    refund = shop.sales.refund(payment, status="pending")
    assert (await shop.credits(), await shop.plan()) == (0, ("free", "no_subscription"))
    shop.sales.set_refund(refund, "succeeded")
    shop.sales.set_refund(refund, "failed")
    assert (await shop.credits(), await shop.plan()) == (500, ("team", "purchased"))


async def test_a_chargeback_takes_back_until_it_is_won_and_an_inquiry_takes_nothing(either):
    shop = either
    dispute = shop.sales.dispute(shop.buy(), status="warning_needs_response")
    assert await shop.credits() == 500
    for status, credits_ in (
        ("warning_under_review", 500),
        ("needs_response", 0),
        ("under_review", 0),
        ("lost", 0),
        ("won", 500),
        ("prevented", 0),
    ):
        shop.sales.set_dispute(dispute, status)
        assert await shop.credits() == credits_, status


async def test_refunds_and_disputes_together_take_no_more_than_all(shop):
    shop.faults.items_page = 2
    payment = shop.buy()
    for _ in range(3):
        shop.sales.refund(payment, 100)
    shop.sales.dispute(payment, 200)
    assert await shop.credits() == 250
    shop.sales.dispute(payment, 1000)
    assert await shop.credits("credits", "debt") == (0, 0)


async def test_what_was_spent_becomes_debt_and_a_win_repays_the_credits_that_paid_it(shop):
    payment = shop.buy()
    await shop.stack.settle()
    await shop.call("consume", "calls", 300)
    dispute = shop.sales.dispute(payment)
    assert await shop.credits("credits", "debt") == (0, 200)
    shop.buy(SMALL)
    assert await shop.credits("credits", "debt") == (0, 100)
    shop.sales.set_dispute(dispute, "won")
    lots = await shop.lots("quota", "reason", "spent", "remaining")
    assert sorted(lots)[:2] == [("calls", "pack", 200, 300), ("calls", "small", 0, 100)]


@pytest.mark.parametrize("how", ["refund", "balance", "out_of_band"])
async def test_a_credit_note_takes_back_the_lines_that_it_names_once(shop, how):
    invoice = shop.sales.invoice_of(shop.sales.subscribe("cus_w", TEAM, once=[*PACK, *SMALL]))
    shop.faults.items_page = 1
    shop.sales.credit_note(invoice, lines={"price_team_monthly": 2000}, how=how)
    assert await shop.credits() == 600
    shop.sales.credit_note(invoice, lines={"price_pack": 500, "price_small": 1000}, how=how)
    assert await shop.credits() == 250
    shop.sales.refund(shop.sales.payment_of(invoice), 500)  # All that has not been credited.
    assert await shop.credits() == 0


async def test_a_credit_note_for_an_amount_is_spread_and_undone_by_a_void_or_a_failed_refund(either):
    shop = either
    for invoice in (shop.sales.bill("cus_w", PACK), shop.sales.invoice_of(shop.sales.buy("cus_w", PACK, invoice=True))):
        had = await shop.credits()
        note = shop.sales.credit_note(invoice, 200, how="out_of_band")
        refunded = shop.account.credit_notes.get(shop.sales.credit_note(invoice, 400))
        assert await shop.credits() == had - 300
        shop.sales.void_credit_note(note)
        assert await shop.credits() == had - 200
        shop.sales.set_refund(refunded.refunds[0][0], "failed")
        assert await shop.credits() == had


async def test_an_invoice_that_is_credited_in_place_of_being_paid_gives_nothing(shop):
    invoice = shop.sales.bill("cus_w", [*PACK, *LIFETIME], pay=False)
    shop.sales.credit_note(invoice)
    assert shop.account.invoices.get(invoice).status == "paid"
    assert (await shop.credits(), await shop.plan()) == (0, ("free", "no_subscription"))


async def test_a_sale_is_followed_after_its_purchase_has_left_the_catalogue(shop):
    payment = shop.buy()
    await shop.stack.settle()
    assert (await shop.stack.apply(PLANS)).applied
    shop.buy()
    assert await shop.credits() == 500
    shop.sales.dispute(payment, 400)
    assert await shop.credits() == 300
