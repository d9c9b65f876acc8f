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


async def test_an_event_comes_during_every_read(stack):
    first = stack.faults.stall(customer="cus_w")
    await stack.start()
    await first.reached()
    second = stack.faults.stall(customer="cus_w")
    stack.account.emit("customer.subscription.updated", "sub_w")
    await stack.webhooks.idle()
    first.release()
    await second.reached()
    row = await stack.row("w")
    assert (await stack.plan("w"), row["synced_revision"] < row["revision"]) == (TEAM, True)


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
