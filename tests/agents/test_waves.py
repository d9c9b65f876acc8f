"""A wave of renewals, through real processes. Order and cost are counted in reads, never in time."""

import json

import pytest

from tests.agents.test_scan import SCANNING, pages, synced_account
from tests.chaos.scene import is_a_page
from tests.harness import reaches, until
from trueup.sandbox.periods import period_end

PAYERS = 600


@pytest.fixture
async def stack(stack):
    """Scanned once, and with only a gateway running."""
    await synced_account(stack, PAYERS)
    worker = await stack.start("worker", **SCANNING)
    await stack.scanned()
    await stack.settle()
    worker.stop()
    await stack.start("gateway")
    stack.stripe.requests.clear()
    return stack


async def renew_all(stack, numbers=range(PAYERS), failing=()):
    for number in numbers:
        stack.account.renew_subscription(f"sub_seed_{number}", fail=number in failing)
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


async def test_failed_payments_cost_no_read_and_are_told_like_any_downgrade(stack):
    failing = range(0, PAYERS, 3)
    await renew_all(stack, failing=failing)
    worker = await stack.start("worker", TRUEUP_STRIPE_RATE=5, **SCANNING)
    await stack.settle()
    assert await stack.plans() == {"team": PAYERS - len(failing), "free": len(failing)}
    read = {request.customer for request in stack.reads()}
    assert len(read) < len(failing) / 4
    listed = next(number for number in failing if f"cus_seed_{number}" not in read)
    change = (await stack.history(f"seed_{listed}"))[-1]
    assert (change["new_plan"], change["cause"], change["note"]) == (
        "free",
        "webhook",
        f"sub_seed_{listed} is past_due",
    )
    await reaches(worker, "trueup_plan_changes_total", len(failing), direction="downgrade")
    told = "SELECT count(*) = $1 FROM trueup.feed WHERE direction = 'downgrade' AND new ->> 'status' = 'past_due'"
    await stack.until(told, len(failing))

    moves = "unlink_customer('seed_{0}'), trueup.link_customer('next', 'cus_seed_{0}'), trueup.forget_workspace('next')"
    await stack.sql.execute(f"SELECT trueup.{moves.format(listed)}")
    assert "sub_seed" not in str(await stack.history(f"seed_{listed}"))


async def test_a_small_wave_lists_only_its_renewals_even_while_the_account_is_being_scanned(stack):
    await stack.sql.execute(
        """UPDATE trueup.timers SET state = state || '{"pages": 500}', started_at = NULL WHERE name = 'scan'"""
    )
    with stack.account.quietly():
        stack.account.create_subscription("cus_seed_5", ["price_team_yearly"], created=stack.account.now() - 86_400)
    await stack.sql.execute("SELECT trueup.request_sync('seed_5')")
    scanning = stack.faults.stall(when=is_a_page)
    await stack.start("worker", TRUEUP_STRIPE_RATE=5, **SCANNING)
    await scanning.reached()
    await stack.settle()
    stack.stripe.requests.clear()

    await renew_all(stack, range(150), failing=range(10, 20))
    await stack.settle()
    assert await stack.plans() == {"team": PAYERS - 10, "free": 10}
    assert (len(pages(stack)) <= 4, len(stack.reads()) < 75) == (True, True)
    # Its other subscription has not renewed, so the listing cannot speak for it; nor is that a difference.
    assert (
        len(stack.reads("cus_seed_5")),
        await stack.sql.fetchval("SELECT state -> 'different' FROM trueup.timers WHERE name = 'renewals'"),
    ) == (1, 0)


async def test_if_stripe_refuses_the_listing_of_renewals_the_account_scan_serves_the_wave(stack):
    stack.faults.fail(400, when=lambda request: "current_period_start[gte]" in request.query)
    await renew_all(stack)
    await stack.start("worker", TRUEUP_STRIPE_RATE=10, **SCANNING)
    await stack.settle()
    assert len(stack.reads()) < PAYERS / 4


async def test_a_listing_waits_for_a_wave_to_stop_coming_but_not_for_ever(stack):
    await renew_all(stack)
    sql = await stack.connect()

    async def listing_after(first, last):
        async with sql.transaction():
            queued = (
                "UPDATE trueup.queue SET queued_at = now() - $1::float8 * interval '1 second' WHERE workspace_id ~ $2"
            )
            await sql.executemany(queued, [(last, ""), (first, "_1$")])
            return await sql.fetchval("SELECT trueup.listing_that_pays()")

    assert [await listing_after(*ages) for ages in ((60, 0), (60, 2), (130, 0))] == [None, "renewals", "renewals"]
    # Whatever that has left, such as changes of metadata, is for a listing of the whole account.
    await stack.sql.execute("UPDATE trueup.timers SET started_at = now() WHERE name = 'renewals'")
    assert await listing_after(60, 2) == "scan"


async def test_a_thin_update_goes_first_unless_it_is_a_renewal_or_one_of_many(stack):
    over = "UPDATE trueup.workspaces SET dates = regexp_replace(dates::text, '\"end\": [0-9]+', '\"end\": 1')::jsonb"
    await stack.sql.execute(f"{over} WHERE workspace_id ~ '_1..$'")
    ended = {"sub_ended": {"periods": {"price_team_monthly": {"start": 0, "end": 1}}}}
    await stack.sql.execute("UPDATE trueup.workspaces SET dates = dates || $1 WHERE workspace_id = 'seed_7'", ended)
    stack.webhooks.thin = True
    await renew_all(stack, range(100, 200))
    stack.account.update_subscription("sub_seed_7", quantity=2)
    await stack.webhooks.idle()
    assert await stack.sql.fetchval("SELECT array_agg(workspace_id) FROM trueup.queue WHERE priority = 10") == [
        "seed_7"
    ]
    await renew_all(stack, range(200, PAYERS))
    assert (await backlog(stack))["urgent"] < 50


async def test_an_event_is_urgent_if_its_row_is_being_written(stack):
    """It may tell of a payment, just as a listing is storing the failure before it."""
    holder = await stack.connect()
    async with holder.transaction():
        await holder.execute("SELECT FROM trueup.workspaces WHERE workspace_id = 'seed_0' FOR UPDATE")
        await renew_all(stack, range(2))
    await stack.sql.execute("SELECT trueup.drain_inbox(10)")
    assert [(await stack.queued(w))["priority"] for w in ("seed_0", "seed_1")] == [10, 25]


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
