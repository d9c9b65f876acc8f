"""Forwarders that sign for themselves, and thin events."""

import base64
import hmac
import json
import re
import time

import pytest

from streams.events import SPECIFIC_TYPES
from tables.queue import Priority
from tests.docs.markdown import ROOT
from trueup.sandbox import sign

KEY = b"a forwarder's key, 32 bytes long"
STANDARD_SECRET = "whsec_" + base64.b64encode(KEY).decode()


def digest(key, message):
    return base64.b64encode(hmac.digest(key, message, "sha256")).decode()


def standard(prefix, body, key=KEY, age=0):
    moment = str(int(time.time()) - age)
    signature = digest(key, f"msg_1.{moment}.".encode() + body)
    return {f"{prefix}-id": "msg_1", f"{prefix}-timestamp": moment, f"{prefix}-signature": f"v1,old v1,{signature}"}


@pytest.mark.parametrize(
    ("scheme", "secret", "signed"),
    [
        ("hookdeck", KEY.decode().replace(",", ""), lambda body, key: {"x-hookdeck-signature": digest(key, body)}),
        ("standard", STANDARD_SECRET, lambda body, key: standard("webhook", body, key)),
        ("svix", STANDARD_SECRET, lambda body, key: standard("svix", body, key)),
    ],
)
async def test_a_late_retry_is_accepted_on_the_forwarders_signature_alone(stack, scheme, secret, signed):
    key = secret.encode() if scheme == "hookdeck" else KEY
    await stack.add("w")
    await stack.start(TRUEUP_SIGNATURE_SCHEME=scheme, STRIPE_WEBHOOK_SECRET=secret)
    await stack.settle()
    stack.webhooks.hold()
    stack.account.cancel_subscription("sub_w")
    body = stack.webhooks.body(stack.webhooks.take()[0])

    for headers in (
        {},
        {"x-hookdeck-verified": "true"},
        {"Stripe-Signature": sign(body, secret)},
        signed(body, b"another key"),
        signed(body + b" ", key),
        standard("webhook", body, age=400),
    ):
        assert await stack.post(body, headers) == (400, "bad_signature"), headers
    an_hour_old = {"Stripe-Signature": sign(body, stack.stripe.webhook_secret, int(time.time()) - 3600)}
    assert await stack.post(body, signed(body, key) | an_hour_old) == (200, "accepted")
    await stack.settle()
    assert await stack.plan("w") == ("free", "inactive")


async def test_thin_events_reach_their_workspace(stack):
    await stack.add("w", status=None)
    await stack.start()
    await stack.settle()
    stack.webhooks.hold()

    async def post(**fields):
        payload = json.loads(stack.webhooks.body(stack.webhooks.take()[-1], thin=True)) | fields
        answer = await stack.post(payload)
        await stack.settle()
        return answer[1]

    # The look-up of a subscription not seen before outlasts a failure.
    stack.faults.fail(500, times=1, path="/v1/subscriptions/sub_new")
    stack.account.create_subscription("cus_w", id="sub_new")
    assert await post() == "unresolved"
    assert await stack.plan("w") == ("team", "subscribed")

    stack.account.update_subscription("sub_new", status="unpaid")
    assert await post() == "accepted"
    assert await stack.plan("w") == ("free", "inactive")
    assert [r.status for r in stack.reads() if r.path == "/v1/subscriptions/sub_new"] == [500, 200]

    stack.account.update_subscription("sub_new", status="active")
    assert await post(context="acct_platform/acct_connected") == "connected_account"
    assert await stack.plan("w") == ("free", "inactive")

    stack.account.create_subscription(stack.account.create_customer("cus_stranger"))
    assert await post() == "unresolved"
    assert await stack.plans() == {"free": 1}

    stack.account.delete_customer("cus_w")
    assert await post() == "accepted"
    assert (await stack.entitlement("w"))["status"] == "canceled"


@pytest.mark.parametrize("knows_its_account", [False, True])
async def test_an_organizations_destination_sends_our_events_and_others(stack, knows_its_account):
    await stack.add("w", status=None)
    await stack.start(TRUEUP_STRIPE_ACCOUNT=stack.account.id if knows_its_account else None)
    await stack.settle()
    stack.webhooks.thin, stack.webhooks.context = True, stack.account.id
    stack.account.create_subscription("cus_w")
    await stack.settle()
    assert await stack.plan("w") == ("team", "subscribed")

    ours = json.loads(stack.webhooks.body(stack.account.events[-1], thin=True))
    theirs = {"snapshot_event": "evt_2", "context": "acct_sibling", "related_object": {"id": "sub_theirs"}}
    assert await stack.post(ours | theirs) == (200, "connected_account" if knows_its_account else "unresolved")
    await stack.settle()
    assert [r.status for r in stack.reads() if "sub_theirs" in r.path] == [404] * (not knows_its_account)


@pytest.mark.parametrize("names_snapshot", [True, False])
async def test_catch_up_knows_a_thin_events_snapshot_and_still_finds_a_lost_one(stack, names_snapshot):
    await stack.add("kept", status=None)
    await stack.add("lost")
    await stack.start()
    await stack.settle()
    now = time.time()
    stack.account.clock = lambda: now
    stack.webhooks.thin, stack.webhooks.thin_names_snapshot = True, names_snapshot
    looking_up = stack.faults.stall(path="/v1/subscriptions/sub_kept")
    stack.account.create_subscription("cus_kept", id="sub_kept")
    await looking_up.reached()
    for quantity in (2, 3):
        stack.account.update_subscription("sub_kept", quantity=quantity)
    stack.account.update_subscription("sub_lost", quantity=2)
    await stack.webhooks.idle()
    looking_up.release()
    await stack.settle()
    # Of the same type, subscription and second as one that was delivered.
    stack.webhooks.hold()
    stack.account.update_subscription("sub_lost", status="unpaid")

    reads = len(stack.reads("cus_kept"))
    worker = await stack.start("worker", TRUEUP_EVENTS_SECONDS=600)
    await stack.until("SELECT succeeded_at FROM trueup.timers WHERE name = 'catch_up'")
    await stack.settle()
    found = [await worker.metric("trueup_caught_up_events_total", outcome=each) for each in ("duplicate", "accepted")]
    assert (found, len(stack.reads("cus_kept")), await stack.plan("lost")) == ([4, 1], reads, ("free", "inactive"))


def test_the_guide_subscribes_to_every_specific_thin_event():
    table = (ROOT / "docs/stripe.md").read_text().partition("`v1.customer.subscription.` and |")[2].partition("\n\n")[0]
    assert tuple(f"customer.subscription.{name}" for name in re.findall(r"`(\w+)`", table)) == SPECIFIC_TYPES


async def test_a_thin_event_that_names_a_change_is_urgent_even_after_its_update(stack):
    urgent = ["active", "past_due", "unpaid", "trialing", "incomplete", "incomplete_expired"]
    urgent += ["cancel_at_changed", "trial_end_changed"]
    urgent += ["item_added", "item_removed", "item_price_changed", "item_quantity_changed"]
    others = ["updated", "default_payment_method_changed", "item_tax_rates_changed"]
    await stack.add(*urgent, *others)
    worker = await stack.start("worker")
    await stack.settle()
    worker.stop()
    await stack.start("gateway")
    for kind in urgent + others:
        stack.webhooks.hold()
        stack.account.update_subscription(f"sub_{kind}", quantity=2)
        update = json.loads(stack.webhooks.body(stack.webhooks.take()[-1], thin=True))
        assert await stack.post(update) == (200, "accepted")
        await stack.post(update | {"id": f"evt_{kind}", "type": f"v1.customer.subscription.{kind}"})
    priorities = dict(await stack.sql.fetch("SELECT workspace_id, priority FROM trueup.queue"))
    assert priorities == dict.fromkeys(urgent, Priority.URGENT) | dict.fromkeys(others, Priority.EVENT)
