"""A wave of renewals, through real processes. Order and cost are counted in reads, never in time."""

import json

import pytest

from tests.agents.test_scan import SCANNING, synced_account
from tests.harness import reaches, until
from trueup.sandbox.periods import period_end

PAYERS = 600


@pytest.fixture
async def stack(stack):
    """Scanned once, and with only a gateway running."""
    await synced_account(stack, PAYERS)
    worker = await stack.start("worker", **SCANNING)
    await stack.scanned()
    worker.stop()
    await stack.start("gateway")
    stack.stripe.requests.clear()
    return stack


async def renew_all(stack):
    for number in range(PAYERS):
        stack.account.renew_subscription(f"sub_seed_{number}")
    await stack.webhooks.idle()


async def send_with_status(stack, subscription, status):
    stack.webhooks.hold()
    stack.account.emit("customer.subscription.updated", subscription)
    (event,) = stack.webhooks.take()
    stack.webhooks.resume()
    payload = json.loads(stack.webhooks.body(event))
    payload["data"]["object"]["status"] = status
    assert await stack.post(payload) == (200, "accepted")


async def backlog(stack):
    return (await stack.cli("status", "--json")).json["figures"]["backlog_workspaces"]


@pytest.mark.parametrize("thin", [False, True])
async def test_a_listing_stores_every_period_and_finds_what_is_hidden(stack, thin):
    stack.webhooks.thin = thin
    await renew_all(stack)
    with stack.account.quietly():
        stack.account.cancel_subscription("sub_seed_7")
        stack.account.update_subscription("sub_seed_8", quantity=3)
    worker = await stack.start("worker", TRUEUP_STRIPE_RATE=5, **SCANNING)
    await stack.settle()
    assert len(stack.reads()) < PAYERS / 4
    await reaches(worker, "trueup_scanned_workspaces_total", PAYERS * 3 / 4, outcome="stood_in")
    assert (await stack.plan("seed_7"), (await stack.row("seed_8"))["seats"]) == (("free", "inactive"), 3)
    stored = await stack.sql.fetch(
        "SELECT d.subscription_id, date_part('epoch', period_end) FROM trueup.workspaces, "
        "trueup.entitlement_details(workspace_id) AS d WHERE d.effective_plan = 'team'"
    )
    assert len(stored) == PAYERS - 1
    assert all(end == period_end(stack.account.subscriptions.get(each), stack.account.now()) for each, end in stored)


async def test_those_who_wait_go_first_and_status_shows_the_rest(stack):
    await renew_all(stack)
    await stack.add("linked")
    stack.account.cancel_subscription("sub_seed_500")
    await stack.webhooks.idle()
    await stack.sql.execute("SELECT trueup.request_sync('seed_501')")
    assert await backlog(stack) == {"urgent": 2, "link": 1, "event": PAYERS - 2, "background": 0}
    await stack.sql.execute("UPDATE trueup.budget SET rate = 0.05")
    said = (await stack.cli("status")).out
    assert ("Workspaces waiting for a sync: 601, clear in about" in said, "All is well" in said) == (True, False)

    await stack.sql.execute("UPDATE trueup.queue SET wake_at = now() WHERE wake_at > now()")
    await stack.start("worker", TRUEUP_STRIPE_RATE=2)
    await until(lambda: len(stack.reads()) >= 3)
    order = [request.customer for request in stack.reads()]
    assert (set(order[:2]), order[2]) == ({"cus_seed_500", "cus_seed_501"}, "cus_linked")


async def test_a_payload_that_lies_costs_order_and_never_a_plan(stack):
    await renew_all(stack)
    with stack.account.quietly():
        stack.account.cancel_subscription("sub_seed_1")
    await send_with_status(stack, "sub_seed_1", "active")
    await send_with_status(stack, "sub_seed_2", "canceled")
    assert [(await stack.queued(w))["priority"] for w in ("seed_1", "seed_2")] == [25, 10]
    await stack.start("worker", TRUEUP_STRIPE_RATE=5, **SCANNING)
    await stack.settle()
    assert await stack.plans() == {"team": PAYERS - 1, "free": 1}
    assert await stack.plan("seed_1") == ("free", "inactive")
    assert len(await stack.history("seed_2")) == len(await stack.history("seed_3"))


async def test_background_work_keeps_a_share_behind_endless_requests(stack):
    await stack.sql.execute("SELECT trueup.request_sync('seed_' || n) FROM generate_series(1, $1 - 1) AS n", PAYERS)
    await stack.age("seed_0", hours=71)
    await stack.start("worker", TRUEUP_STRIPE_RATE=10)
    await until(lambda: stack.reads("cus_seed_0"))
    assert (await backlog(stack))["urgent"] > PAYERS / 2
