"""Purchases that meet a change at Stripe, a failing read, or the application's open transaction."""

import pytest

from tests.purchases.support import PACK, TEAM


def is_of_a_session(request):
    return request.path.startswith("/v1/checkout/sessions/")


@pytest.mark.parametrize("take_back", ["refund", "dispute"])
async def test_a_sale_that_is_taken_back_during_its_first_read_never_counts(either, take_back):
    shop = either
    # A thin event's first read only finds the customer.
    reads = iter(range(-shop.webhooks.thin, 9))
    stall = shop.faults.stall(when=lambda request: is_of_a_session(request) and next(reads) == 0)
    payment = shop.buy()
    await stall.reached()
    getattr(shop.sales, take_back)(payment)
    await shop.stack.until("SELECT count(*) FROM trueup.unread WHERE kind = 'payment' AND workspace_id = 'w'")
    again = shop.faults.stall(when=is_of_a_session)
    stall.release()
    await again.reached()
    assert await shop.has() == 0
    again.release()
    assert await shop.lots("amount", "taken_back") == [(500, 500)]


async def test_a_read_gives_nothing_to_a_workspace_that_was_unlinked_meanwhile(shop):
    stall = shop.faults.stall(when=is_of_a_session)
    shop.buy()
    await stall.reached()
    await shop.call("unlink_customer")
    await shop.stack.link("next", "cus_w")
    await shop.stack.until("SELECT credits FROM trueup.balance('next', 'calls')")
    stall.release()
    await shop.retry()
    assert (await shop.credits(), await shop.credits(workspace="next")) == (0, 500)


async def test_an_old_look_up_does_not_undo_a_newer_read(shop):
    """Nothing fences the read of a sale whose customer has no workspace."""
    payment = shop.buy()
    await shop.stack.settle()
    await shop.call("unlink_customer")
    stall = shop.faults.stall(when=is_of_a_session)
    shop.sales.refund(payment, 200)
    await stall.reached()
    shop.sales.refund(payment, 800)
    await shop.stack.link("w")
    await shop.stack.until("SELECT credits = 0 FROM trueup.balance('w', 'calls')")
    await shop.call("unlink_customer")
    stall.release()
    assert await shop.news("event") == [("added",), ("taken_back",)]


@pytest.mark.parametrize("has_counter", [False, True])
async def test_nobody_waits_for_an_open_transaction_and_readers_see_the_purchase_meanwhile(shop, has_counter):
    if has_counter:
        await shop.call("consume", "calls", 0)
    application = await shop.stack.connect()
    async with application.transaction():
        await shop.call("consume", "calls", 100, on=application)
        shop.buy()
        await shop.stack.until("SELECT credits = 500 FROM trueup.balance('w', 'calls')")
        assert [lot["remaining"] for lot in await shop.call("credits")] == [500]
        await shop.stack.add("other", status=None)
        shop.buy(customer="cus_other")
        await shop.stack.until("SELECT count(*) FROM trueup.lots WHERE workspace_id = 'other'")
        await shop.call("consume", "calls", 450, on=application)
    assert await shop.credits() == 50
    assert await shop.news("event") == [("added",)] * 2


async def test_a_balance_is_the_same_before_and_after_a_change_is_applied(shop):
    first = shop.buy()
    await shop.stack.settle()
    await shop.call("settle", "calls", "job", 650)
    application = await shop.stack.connect()
    async with application.transaction():
        await shop.call("cap_overage", "calls", None, on=application)
        shop.sales.refund(first, 400)
        await shop.stack.until("SELECT debt = 250 FROM trueup.balance('w', 'calls')")
        shop.buy()
        await shop.stack.until("SELECT debt = 0 FROM trueup.balance('w', 'calls')")
        before = await shop.call("balance", "calls")
    assert await shop.credits() == 250
    assert await shop.call("balance", "calls") == before


async def test_a_refund_stops_the_next_call_although_no_worker_has_applied_it(shop):
    payment = shop.buy()
    await shop.stack.settle()
    application = await shop.stack.connect()
    async with application.transaction():
        await shop.call("consume", "calls", 1, "key", on=application)
        shop.sales.refund(payment)
        await shop.stack.until("SELECT count(*) FROM trueup.lot_changes")
        shop.service.kill()
        (repeat,) = await shop.call("consume", "calls", 1, "key", on=application)
    assert (repeat["stop_at"], await shop.has("available")) == (100, (99,))


@pytest.mark.parametrize("spoil", ["fail", "cut", "empty"])
async def test_a_failed_or_partial_read_takes_nothing_back_and_holds_up_no_subscription(shop, spoil):
    payment = shop.buy()
    await shop.stack.settle()
    fault = (
        shop.faults.fail(500, path="/v1/disputes")
        if spoil == "fail"
        else shop.faults.garble(spoil, path="/v1/disputes")
    )
    shop.sales.refund(payment, 200)
    shop.sales.dispute(payment, 200)
    shop.sales.subscribe("cus_w", TEAM)
    shop.buy()
    assert "/v1/disputes" in await shop.failed()
    await shop.stack.until("SELECT effective_plan = 'team' FROM trueup.entitlement('w')")
    await shop.stack.until("SELECT count(*) = 2 FROM trueup.credits('w')")
    assert await shop.has() == 1000
    fault.clear()
    assert await shop.credits() == 800


async def test_a_sale_that_stripe_does_not_know_any_more_is_not_taken_back(shop):
    payment = shop.buy()
    await shop.stack.settle()
    shop.faults.fail(404, code="resource_missing", when=is_of_a_session)
    shop.sales.refund(payment)
    assert "resource_missing" in await shop.failed()
    assert await shop.has() == 500


async def test_more_sales_than_one_sync_reads_all_arrive(shop):
    with shop.account.quietly():
        shop.account.create_customer("cus_old")
        for _ in range(30):
            shop.sales.buy("cus_old", PACK)
    await shop.stack.link("old")
    assert await shop.credits(workspace="old") == 15_000


async def test_they_all_arrive_after_an_outage_in_which_each_has_failed(shop):
    is_down = True
    shop.faults.fail(500, None, when=lambda request: is_down and is_of_a_session(request))
    for _ in range(20):
        shop.buy()
    await shop.webhooks.idle()
    await shop.failed()
    # As after a long outage. Nothing but the end of their pauses is left to start a sync.
    await shop.stack.until("SELECT NOT EXISTS (SELECT FROM trueup.unread WHERE attempts = 0)")
    await shop.stack.until("SELECT NOT EXISTS (SELECT FROM trueup.workspaces WHERE due_at IS NOT NULL)")
    await shop.sql.execute("UPDATE trueup.unread SET attempts = 9, due_at = now() + interval '9 minutes'")
    is_down = False
    await shop.retry()
    await shop.stack.until("SELECT credits = 10000 FROM trueup.balance('w', 'calls')")


async def test_a_request_is_answered_with_the_sale_after_a_hiccup_and_without_it_in_the_end(shop):
    with shop.account.quietly():
        shop.buy()
        shop.faults.fail(500, 1, when=is_of_a_session)
        await shop.request_sync()
        assert await shop.has() == 500
        shop.buy()
        shop.faults.fail(500, when=is_of_a_session)
        await shop.request_sync()
        assert await shop.has() == 500


async def test_a_sale_behind_many_refunds_of_other_payments_is_read(shop):
    await shop.sql.execute("UPDATE trueup.workspaces SET paced_until = now() + interval '1 hour'")
    shop.buy()
    await shop.webhooks.idle()
    for _ in range(201):
        shop.sales.refund(shop.sales.charge("cus_w", 100))
    await shop.webhooks.idle()
    await shop.stack.skip_the_wait("w")
    assert await shop.credits() == 500
