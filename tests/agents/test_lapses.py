"""A payer whose own sync cannot land must not lapse while trueup can see that it pays."""

import pytest

TEAM, LAPSED = ("team", "subscribed"), ("free", "stale")


@pytest.fixture
async def stack(stack):
    await stack.add("w")
    worker = await stack.start("worker")
    await stack.settle()
    worker.stop()
    await stack.age(hours=80)
    assert await stack.plan("w") == LAPSED
    stack.stripe.requests.clear()
    return stack


@pytest.mark.parametrize("seats", [1, 4])
async def test_an_event_comes_during_every_read(stack, seats):
    stack.account.update_subscription("sub_w", quantity=seats)
    reading = stack.faults.stall(customer="cus_w")
    await stack.start()
    for _ in range(3):
        await reading.reached()
        assert await stack.plan("w") == LAPSED
        last, reading = reading, stack.faults.stall(customer="cus_w")
        stack.account.emit("customer.subscription.updated", "sub_w")
        await stack.webhooks.idle()
        last.release()
    await reading.reached()
    row = await stack.row("w")
    assert (await stack.plan("w"), row["seats"], row["synced_revision"] < row["revision"]) == (TEAM, seats, True)


async def test_its_own_read_always_fails(stack):
    stack.faults.fail(500, customer="cus_w")
    worker = await stack.start("worker")
    await stack.until("SELECT failures > 0 FROM trueup.workspaces")
    worker.stop()
    assert await stack.plan("w") == LAPSED
    await stack.start("worker", TRUEUP_SCAN_SECONDS=1)
    await stack.until("SELECT effective_plan = 'team' FROM trueup.entitlement('w')")


@pytest.mark.parametrize(("status", "most_reads"), [("canceled", 2), ("incomplete_expired", 16)])
async def test_it_has_2000_ended_subscriptions(stack, status, most_reads):
    with stack.account.quietly():
        for _ in range(2000):
            stack.account.create_subscription("cus_w", status=status)
    await stack.start("worker")
    await stack.until("SELECT effective_plan = 'team' FROM trueup.entitlement('w')")
    assert len(stack.reads("cus_w")) <= most_reads
