"""A payer with no workspace is reported by its event, with scans off."""

import pytest

CUSTOMERS = "SELECT coalesce(array_agg(customer_id ORDER BY 1), '{}') FROM trueup.payers_with_no_workspace"


def subscribe(stack, name, **terms):
    stack.account.create_subscription(stack.account.create_customer(f"cus_{name}"), id=f"sub_{name}", **terms)


async def minutes_later(stack):
    await stack.settle()
    await stack.sql.execute("UPDATE trueup.unread SET due_at = due_at - interval '3 minutes'")
    await stack.settle()
    return await stack.sql.fetchval(CUSTOMERS)


@pytest.mark.parametrize("thin", [False, True])
async def test_it_is_reported_after_time_to_link_and_until_it_stops_paying(stack, thin):
    await stack.start()
    stack.webhooks.thin = thin
    for name in ("lost", "slow"):
        subscribe(stack, name)
    subscribe(stack, "trying", status="incomplete")
    await stack.settle()
    assert (await stack.cli("status")).code == 0
    await stack.link("slow")
    assert await minutes_later(stack) == ["cus_lost"]
    status = await stack.cli("status")
    assert (status.code, "Payers linked to no workspace: 1." in status.out) == (3, True)

    reads = len(stack.reads())
    stack.account.renew_subscription("sub_lost")
    assert await minutes_later(stack) == ["cus_lost"]
    assert len(stack.reads()) == reads, "a renewal tells nothing new"
    stack.account.cancel_subscription("sub_lost")
    assert await minutes_later(stack) == []


async def test_stripe_decides_and_not_the_payload(stack):
    await stack.start()
    subscribe(stack, "gone")
    with stack.account.quietly():
        stack.account.cancel_subscription("sub_gone")
    assert await minutes_later(stack) == []


async def test_one_that_is_linked_in_time_costs_no_further_read(stack):
    await stack.start()
    subscribe(stack, "w")
    await stack.settle()
    await stack.link("w")
    await minutes_later(stack)
    assert len(stack.reads()) == 1


async def test_a_cancellation_during_the_read_is_not_lost(stack):
    await stack.start()
    subscribe(stack, "brief")
    await stack.settle()
    stall = stack.faults.stall()
    await stack.sql.execute("UPDATE trueup.unread SET due_at = now()")
    await stall.reached()
    stack.account.cancel_subscription("sub_brief")
    await stack.webhooks.idle()
    stall.release()
    assert await minutes_later(stack) == []


async def test_a_scan_that_began_earlier_does_not_erase_the_report(stack):
    stall = stack.faults.stall()
    await stack.start(TRUEUP_SCAN_SECONDS=3600)
    await stall.reached()
    subscribe(stack, "new")
    assert await minutes_later(stack) == ["cus_new"]
    stall.release()
    await stack.scanned()
    assert await stack.sql.fetchval(CUSTOMERS) == ["cus_new"]
