import asyncio
from types import SimpleNamespace

import pytest
import stripe
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from trueup.sandbox import Sandbox, sign
from trueup.sandbox.traffic import run_traffic

stripe.enable_telemetry = False


@pytest.fixture
async def sb():
    async with Sandbox(livemode=True) as sandbox:
        yield sandbox


@pytest.fixture
def sub(sb):
    with sb.account.quietly():
        return sb.account.create_subscription(sb.account.create_customer())


@pytest.fixture
async def endpoint(sb):
    """Records each post, and answers with the queued statuses and then with 200."""
    state = SimpleNamespace(posts=[], statuses=[])

    async def handle(request):
        state.posts.append((await request.read(), request.headers["Stripe-Signature"]))
        return web.Response(status=state.statuses.pop(0) if state.statuses else 200)

    async with RawTestServer(handle) as state.server:
        sb.webhooks.url = str(state.server.make_url("/"))
        yield state


async def test_the_official_client_accepts_what_is_sent(sb, endpoint):
    cus = sb.account.create_customer()
    sb.account.create_subscription(cus)
    await sb.webhooks.idle()
    ((body, signature),) = endpoint.posts
    event = stripe.Webhook.construct_event(body, signature, sb.webhook_secret)
    assert (event.type, event.data.object.customer, event.livemode) == ("customer.subscription.created", cus, True)
    assert 4500 < len(body) < 6000
    with pytest.raises(stripe.SignatureVerificationError, match="tolerance"):
        stripe.Webhook.construct_event(body, sign(body, sb.webhook_secret, 1), sb.webhook_secret)


async def test_a_thin_event_names_the_subscription_but_no_customer(sb, sub, endpoint):
    sb.webhooks.hold()
    event = sb.account.emit("customer.subscription.updated", sub)
    assert await sb.webhooks.deliver(event, thin=True) == 200
    ((body, signature),) = endpoint.posts
    client = stripe.StripeClient(sb.api_key, base_addresses={"api": sb.url})
    thin = client.parse_event_notification(body, signature, sb.webhook_secret)
    assert (thin.type, thin.related_object.url) == ("v1.customer.subscription.updated", f"/v1/subscriptions/{sub}")
    assert event.customer.encode() not in body


async def test_held_events_are_the_callers_to_send(sb, sub, endpoint):
    sb.webhooks.hold()
    sb.account.update_subscription(sub, status="paused")
    sb.webhooks.resume()
    sb.account.cancel_subscription(sub)
    await sb.webhooks.idle()
    for event in reversed(sb.webhooks.take()):
        await sb.webhooks.deliver(event)
    assert [each.event.type.split(".")[-1] for each in sb.webhooks.deliveries] == ["deleted", "paused", "updated"]
    assert sb.webhooks.take() == []


@pytest.mark.parametrize(("answers", "seen"), [([503], [503, 200]), ([400] * 9, [400] * 3)])
async def test_retries_end_at_success_or_at_their_bound(sb, sub, endpoint, answers, seen):
    sb.webhooks.retry_delays = (0, 0)
    endpoint.statuses += answers
    sb.account.cancel_subscription(sub)
    await sb.webhooks.idle()
    assert [each.status for each in sb.webhooks.deliveries] == seen


async def test_a_failed_connection_is_status_zero(sb, sub, endpoint):
    await endpoint.server.close()
    sb.webhooks.hold()
    assert await sb.webhooks.deliver(sb.account.emit("customer.subscription.trial_will_end", sub)) == 0


async def test_misbehaviour_drops_repeats_and_reorders_by_its_seed(sb, sub, endpoint):
    async def arrivals():
        sb.webhooks.deliveries.clear()
        sb.webhooks.misbehave(drop=0.3, repeat=0.3, delay=0.05, seed=7)
        events = [sb.account.emit("customer.subscription.updated", sub) for _ in range(40)]
        await sb.webhooks.idle()
        return [events.index(each.event) for each in sb.webhooks.deliveries]

    first = await arrivals()
    assert 0 < len(set(first)) < min(40, len(first))
    assert first != sorted(first)
    assert sorted(await arrivals()) == sorted(first)


async def test_traffic_changes_its_customers_and_keeps_most_paying(sb):
    customers = [sb.account.create_customer() for _ in range(100)]
    bystander = sb.account.create_customer()
    enough = asyncio.Event()
    sb.account.on_event = lambda _: len(sb.account.events) >= 1500 and enough.set()
    traffic = asyncio.create_task(run_traffic(sb, customers, per_second=20_000))
    await enough.wait()
    traffic.cancel()
    latest = [sb.account.history(cus)[-1][1][-1][1] for cus in customers]
    assert 70 < sum(status in ("active", "trialing") for status in latest) < 100
    assert "customer.subscription.deleted" in {event.type for event in sb.account.events}
    assert len(sb.account.history(bystander)) == 1
