"""Forwarders that sign for themselves, and thin events."""

import base64
import hmac
import json
import time

import pytest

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
    assert await post(context="acct_connected") == "connected_account"
    assert await stack.plan("w") == ("free", "inactive")

    stack.account.create_subscription(stack.account.create_customer("cus_stranger"))
    assert await post() == "unresolved"
    assert await stack.plans() == {"free": 1}

    stack.account.delete_customer("cus_w")
    assert await post() == "accepted"
    assert (await stack.entitlement("w"))["status"] == "canceled"
