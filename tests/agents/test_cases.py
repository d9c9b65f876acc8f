"""Faults that other projects have met, each through the gateway and the real Stripe client.

The tests share one running service, and each has a workspace W with customer cus_W of its own.
"""

import json
from uuid import uuid4

import pytest
import stripe

from tests.harness import reaches
from trueup.sandbox import Sandbox

TEAM, INACTIVE = ("team", "subscribed"), ("free", "inactive")


@pytest.fixture(scope="module")
async def shared(new_stack):
    async with new_stack() as stack:
        await stack.start()
        yield stack


@pytest.fixture
def s(shared):
    yield shared
    shared.faults.clear()
    shared.webhooks.take()
    shared.webhooks.resume()


@pytest.fixture
def w():
    return uuid4().hex[:10]


async def begin(s, w, status="active", **subscription):
    await s.add(w, status=status, **subscription)
    await s.settle()
    s.webhooks.hold()


async def deliver(s, *events):
    for event in events:
        assert await s.webhooks.deliver(event) == 200
        await s.settle()


async def test_a_late_payload_does_not_overwrite_a_newer_one(s, w):
    await begin(s, w, status=None)
    s.account.create_subscription(f"cus_{w}", status="incomplete", id=f"sub_{w}")
    s.account.update_subscription(f"sub_{w}", status="active")
    created, updated = s.webhooks.take()
    await deliver(s, updated, created)
    assert await s.plan(w) == TEAM


async def test_of_concurrent_handlers_the_stale_one_cannot_write_last(stack):
    x = await stack.start()
    stall = stack.faults.stall()
    await stack.add("w", status="incomplete")
    await stall.reached()
    await stack.start()  # It gets the webhook, so the takeover does not depend on whose timer ticks first.
    await stack.sql.execute("UPDATE trueup.workspaces SET lease_until = now()")
    stack.account.update_subscription("sub_w", status="active")
    await stack.settle()
    assert await stack.plan("w") == TEAM
    stall.release()
    await reaches(x, "trueup_refused_writes_total", cause="token")
    assert await stack.plan("w") == TEAM


@pytest.mark.parametrize("order", [1, -1])
async def test_no_event_of_the_same_second_is_dropped(s, w, order, monkeypatch):
    await begin(s, w, status="trialing", prices=["price_other"])
    second = s.account.now()
    monkeypatch.setattr(s.account, "clock", lambda: second)
    s.account.emit("customer.subscription.trial_will_end", f"sub_{w}")
    s.account.update_subscription(f"sub_{w}", status="active", prices=["price_team_monthly"])
    events = s.webhooks.take()
    assert [event.created for event in events] == [second, second]
    await deliver(s, *events[::order])
    assert await s.plan(w) == TEAM


async def test_an_event_whose_write_failed_is_not_marked_done(s, w):
    await begin(s, w)
    s.account.cancel_subscription(f"sub_{w}")
    (deleted,) = s.webhooks.take()
    # The event's id is inserted first, so this fails the second half of the transaction.
    await s.sql.execute("ALTER TABLE trueup.workspaces ADD CONSTRAINT broken CHECK (due_at IS NULL) NOT VALID")
    assert await s.post(s.webhooks.body(deleted)) == (503, "unavailable")
    await s.sql.execute("ALTER TABLE trueup.workspaces DROP CONSTRAINT broken")
    assert await s.post(s.webhooks.body(deleted)) == (200, "accepted")
    await s.settle()
    assert await s.plan(w) == INACTIVE


async def test_the_end_of_an_old_subscription_leaves_the_new_one(s, w):
    await begin(s, w)
    second = s.account.create_subscription(f"cus_{w}")
    s.account.cancel_subscription(f"sub_{w}")
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == TEAM
    assert (await s.entitlement(w))["subscription_id"] == second


@pytest.mark.parametrize("newer", [1, 100])
async def test_not_only_the_newest_subscription_is_read(s, w, newer):
    await begin(s, w)
    for _ in range(newer):
        s.account.create_subscription(f"cus_{w}", status="canceled")
    await deliver(s, s.webhooks.take()[-1])
    assert await s.plan(w) == TEAM
    assert (await s.entitlement(w))["subscription_id"] == f"sub_{w}"


async def test_the_sweep_sees_a_cancellation(s, w):
    await begin(s, w)
    s.account.cancel_subscription(f"sub_{w}")
    await s.age(w, hours=1)
    await s.until("SELECT status = 'canceled' FROM trueup.entitlement($1)", w)
    assert await s.plan(w) == INACTIVE


async def test_no_subscription_is_a_change(s, w):
    await begin(s, w)
    s.account.update_subscription(f"sub_{w}", cancel_at_period_end=True)
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == TEAM
    s.account.cancel_subscription(f"sub_{w}")
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == INACTIVE


@pytest.mark.parametrize("status", ["past_due", "unpaid", "incomplete", "paused", "a_status_of_the_future"])
async def test_the_status_is_checked_as_well_as_the_price(s, w, status):
    await begin(s, w)
    s.account.update_subscription(f"sub_{w}", status=status)
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == INACTIVE
    assert (await s.entitlement(w))["status"] == status


async def test_a_yearly_price_grants_once_it_is_listed(stack):
    catalogue = '[plans.free]\n[plans.team]\nprices = ["price_team_monthly"%s]'
    await stack.apply(catalogue % "")
    await stack.start()
    await begin(stack, "w", status=None)
    stack.account.create_subscription("cus_w", ["price_team_yearly"])
    await deliver(stack, *stack.webhooks.take())
    assert await stack.plan("w") == ("free", "unknown_price")
    reads = len(stack.reads())
    await stack.apply(catalogue % ', "price_team_yearly"')
    assert await stack.plan("w") == TEAM
    assert len(stack.reads()) == reads


@pytest.mark.parametrize("add_ons", [1, 15])
async def test_any_of_several_items_grants(s, w, add_ons):
    await begin(s, w, status="incomplete")
    prices = [f"price_addon_{number}" for number in range(add_ons)]
    s.account.update_subscription(f"sub_{w}", status="active", prices=[*prices, "price_team_monthly"])
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == TEAM


@pytest.mark.parametrize("version", ["old", "new"])
async def test_a_field_that_moves_between_api_versions_does_not_matter(s, w, version):
    await begin(s, w, status=None)
    s.account.create_subscription(f"cus_{w}")
    payload = json.loads(s.webhooks.body(s.webhooks.take()[0]))
    subscription = payload["data"]["object"]
    assert "current_period_end" not in subscription
    if version == "old":
        payload["api_version"] = "2019-02-19"
        subscription["current_period_end"] = subscription.pop("items")["data"][0]["current_period_end"]
    assert await s.post(payload) == (200, "accepted")
    await s.settle()
    assert await s.plan(w) == TEAM


async def test_paused_collection_keeps_the_plan_and_is_shown(s, w):
    await begin(s, w)
    s.account.update_subscription(f"sub_{w}", pause_collection=True)
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == TEAM
    assert "collection is paused" in (await s.cli("explain", w)).out


async def test_an_immediate_cancellation_ends_the_plan_within_its_period(s, w):
    await begin(s, w, created=s.account.now() - 10 * 86400)
    s.account.cancel_subscription(f"sub_{w}")
    (deleted,) = s.webhooks.take()
    (item,) = json.loads(s.webhooks.body(deleted))["data"]["object"]["items"]["data"]
    assert item["current_period_end"] > s.account.now() + 15 * 86400
    await deliver(s, deleted)
    assert await s.plan(w) == INACTIVE


async def test_an_unknown_customer_gets_no_error(s, w):
    s.webhooks.hold()
    s.account.delete_customer(s.account.create_customer(f"cus_{w}"))
    assert await s.post(s.webhooks.body(s.webhooks.take()[0])) == (200, "unlinked")
    assert not await s.sql.fetch("SELECT FROM trueup.workspaces WHERE customer_id = $1", f"cus_{w}")
    assert not s.reads(f"cus_{w}")


async def test_events_may_come_before_the_link(s, w):
    s.webhooks.hold()
    s.account.create_subscription(s.account.create_customer(f"cus_{w}"))
    await deliver(s, *s.webhooks.take())
    assert await s.plan(w) == ("free", "unlinked")
    await s.link(w)
    await s.settle()
    assert await s.plan(w) == TEAM


async def test_an_event_of_the_other_mode_is_counted_and_ignored(stack):
    async with Sandbox(livemode=True) as live:
        live.account.create_subscription(live.account.create_customer("cus_w"), id="sub_w")
        await stack.link("w")
        service = await stack.start(STRIPE_API_BASE=live.url, STRIPE_API_KEY=live.api_key, STRIPE_METER_KEY=None)
        await stack.settle()
        before = await stack.row("w"), len(live.requests)
        payload = json.loads(live.webhooks.body(live.account.emit("customer.subscription.deleted", "sub_w")))
        assert await stack.post(payload | {"livemode": False}) == (200, "other_mode")
        assert (await stack.row("w"), len(live.requests)) == before
        assert await service.metric("trueup_webhooks_total", outcome="other_mode") == 1
        assert await stack.post(payload) == (200, "accepted")


async def test_a_stale_customer_id_is_free_and_the_payer_is_reported(stack):
    await stack.start()
    await begin(stack, "w")
    stack.account.cancel_subscription("sub_w")
    stack.account.create_subscription(stack.account.create_customer("cus_B"), id="sub_B")
    await stack.age(hours=1)
    await stack.until("SELECT effective_plan = 'free' FROM trueup.entitlement('w')")
    await stack.start("worker", TRUEUP_SCAN_SECONDS=600)
    await stack.scanned()
    payers = (await stack.cli("status", "--json")).json["unlinked_payers"]
    assert payers == [{"customer_id": "cus_B", "subscription_id": "sub_B", "plan": "team"}]
    await stack.sql.execute("SELECT trueup.unlink_customer('w'), trueup.link_customer('w', 'cus_B')")
    await stack.settle()
    assert await stack.plan("w") == TEAM


async def test_the_official_client_creates_what_it_then_lists(s, w):
    await s.add(w, status=None)
    http = stripe.AIOHTTPClient()
    client = stripe.StripeClient(s.stripe.api_key, base_addresses={"api": s.stripe.url}, http_client=http)
    await s.settle()
    await client.v1.subscriptions.create_async({"customer": f"cus_{w}", "items": [{"price": "price_team_monthly"}]})
    await http.close_async()
    await s.settle()
    assert await s.plan(w) == TEAM
    assert (await s.history(w))[0]["cause"] == "webhook"


async def test_a_restricted_key_is_enough(stack):
    headers = {"Authorization": f"Bearer {stack.stripe.restricted_key}"}
    async with stack.http.get(f"{stack.stripe.url}/v1/account", headers=headers) as response:
        assert response.status == 403
    await stack.add("w")
    await stack.start(
        STRIPE_API_KEY=stack.stripe.restricted_key,
        **{f"TRUEUP_{job}_SECONDS": 600 for job in ("SCAN", "SALES_SCAN", "EVENTS")},
    )
    await stack.until(
        "SELECT bool_and(succeeded_at IS NOT NULL) FROM trueup.timers WHERE name NOT IN ('topic', 'renewals')"
    )
    await stack.settle()
    assert await stack.plan("w") == TEAM
    assert {request.status for request in stack.stripe.requests[1:]} == {200}
