"""Stripe or Postgres gone as a whole."""

import asyncio

import pytest

from tests.harness import Stack, reaches, until
from tests.servers.killable import Postgres
from trueup.local.stack import install_example

W = [f"w{number:02}" for number in range(40)]


def probes(stack):
    return [request for request in stack.reads() if request.query.get("limit") == "1"]


@pytest.mark.parametrize(("status", "kind"), [(503, "unavailable"), (401, "key_rejected")])
async def test_an_outage_stops_reads_and_spends_no_attempts(stack, status, kind):
    await stack.add(*W)
    worker, _ = await stack.start("worker"), await stack.start()
    await stack.settle()
    outage = stack.faults.fail(status)
    for w in W[:20]:
        stack.account.cancel_subscription(f"sub_{w}")
    await reaches(worker, "trueup_stripe_outage", kind=kind)
    await stack.until("SELECT count(fence) = 0 FROM trueup.workspaces")

    reads, probed = len(stack.reads()), len(probes(stack))
    for w in W[20:]:
        stack.account.cancel_subscription(f"sub_{w}")
    await stack.webhooks.idle()
    await until(lambda: len(probes(stack)) >= probed + 2, "two more probes")
    assert all(request.customer is None for request in stack.reads()[reads:])
    assert await stack.sql.fetchval("SELECT max(failures) FROM trueup.workspaces") == 0
    assert await stack.plans() == {"team": 40}

    outage.clear()
    await stack.settle()
    assert await stack.plans() == {"free": 40}
    assert {delivery.status for delivery in stack.webhooks.deliveries} == {200}


async def test_recovery_starts_with_those_nearest_to_lapsing(stack):
    await stack.add(*W)
    await stack.add("unpaid", status=None)
    first = await stack.start()
    await stack.settle()
    first.stop()
    await stack.age("unpaid", hours=80)
    for hours, w in enumerate(W, 2):
        await stack.age(w, hours=hours)
    outage = stack.faults.fail(503)
    service = await stack.start(TRUEUP_STRIPE_RATE=10, TRUEUP_CONCURRENCY=2)
    await reaches(service, "trueup_stripe_outage")
    await stack.until("SELECT count(fence) = 0 AND count(due_at) = 41 FROM trueup.workspaces")
    reads = len(stack.reads())

    outage.clear()
    await stack.settle()
    order = [request.customer.removeprefix("cus_") for request in stack.reads()[reads:] if request.customer]
    # The one whose read met the outage was put back, and may have lost its place to its neighbours.
    assert [w for w in order if w != W[-1]] == [*W[-2::-1], "unpaid"]
    assert order.index(W[-1]) < 20


async def test_an_extension_brings_lapsed_plans_back_until_it_ends(stack):
    await stack.add("w", "leaver")
    service = await stack.start()
    await stack.settle()
    stack.faults.fail(503, customer="cus_w")
    await stack.age("w", hours=73)
    assert await stack.plan("w") == ("free", "stale")

    ran = await stack.cli("extend", "--until", "12h", "--reason", "Stripe's outage", "--json")
    assert ran.json["past_freshness"] == 1
    assert await stack.plan("w") == ("team", "subscribed")
    assert await stack.sql.fetchval("SELECT reason FROM trueup.extensions") == "Stripe's outage"
    await reaches(service, "trueup_freshness_extension_seconds", 11 * 3600)
    assert await service.metric("trueup_lapsed_workspaces") == 0
    assert "Stripe's outage" in (await stack.cli("status")).out
    stack.account.cancel_subscription("sub_leaver")
    await stack.until("SELECT reason = 'inactive' FROM trueup.entitlement('leaver')")

    for until_, code in (("2020-01-01", 1), ("400d", 1), ("9999999d", 2), ("soon", 2)):
        assert (await stack.cli("extend", "--until", until_, "--reason", "a slip")).code == code
    assert await stack.plan("w") == ("team", "subscribed")
    assert (await stack.cli("extend", "--clear")).code == 0
    assert await stack.plan("w") == ("free", "stale")


async def test_every_process_outlives_postgres(tmp_path):
    with Postgres(tmp_path / "postgres") as postgres:
        await install_example({"DATABASE_URL": postgres.url})
        async with Stack(postgres.url, tmp_path) as stack:
            await stack.add("read", "sent")
            services = await stack.start_apart()
            await stack.settle()
            stall = stack.faults.stall()
            stack.account.cancel_subscription("sub_read")
            await stall.reached()

            await asyncio.to_thread(postgres.crash)
            stall.release()
            services.append(stack.spawn("worker"))
            await until(lambda: "waiting for Postgres" in services[-1].output())
            stack.webhooks.hold()
            stack.account.cancel_subscription("sub_sent")
            (event,) = stack.webhooks.take()
            assert await stack.webhooks.deliver(event) == 503
            for service in services:
                assert ((await service.get("/healthz"))[0], (await service.get("/readyz"))[0]) == (200, 503)
                assert await service.samples("trueup_figures_up") == [0]
                assert await service.samples("trueup_lapsed_workspaces") == [], "absent, not frozen"

            await asyncio.to_thread(postgres.start)
            for service in services:
                await service.ready()
            assert await stack.webhooks.deliver(event) == 200
            await stack.settle()
            assert await stack.plans() == {"free": 2}
            assert [await service.metric("trueup_figures_up") for service in services] == [1, 1, 1]
