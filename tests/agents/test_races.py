"""Forced races, 100 workspaces each, on real Kafka with a gateway and two workers in separate processes."""

import asyncio
import signal

import pytest

from tests.harness import reaches, until

W = [f"w{number}" for number in range(100)]


@pytest.fixture
def stack(stack, kafka):
    stack.use_kafka(kafka)
    return stack


async def start(stack, status="active", workers=2, **settings):
    await stack.add(*W, status=status)
    services = await stack.start_apart(workers, **settings)
    await stack.settle()
    assert await stack.plans() == {"team" if status == "active" else "free": 100}
    return services


async def deliver(stack, events):
    assert set(await asyncio.gather(*map(stack.webhooks.deliver, events))) == {200}
    await stack.settle()


def update_then_cancel(stack):
    stack.webhooks.hold()
    for w in W:
        stack.account.update_subscription(f"sub_{w}", quantity=2)
    updates = stack.webhooks.take()
    for w in W:
        stack.account.cancel_subscription(f"sub_{w}")
    return updates, stack.webhooks.take()


async def total(services, name, **labels):
    return sum([await service.metric(name, **labels) for service in services])


async def test_reversed_events(stack):
    gateway, *workers = await start(stack)
    updates, cancellations = update_then_cancel(stack)
    await deliver(stack, cancellations)
    await deliver(stack, updates)
    assert await stack.plans() == {"free": 100}
    await reaches(gateway, "trueup_wakeups_total", 200, route="topic")
    assert all([await worker.metric("trueup_records_total", outcome="handed_over") for worker in workers])


async def test_events_in_the_same_second(stack):
    await start(stack)
    second = stack.account.now()
    stack.account.clock = lambda: second
    for w in W:
        stack.account.update_subscription(f"sub_{w}", quantity=2)
    await stack.settle()
    for w in W:
        stack.account.cancel_subscription(f"sub_{w}")
    await stack.settle()
    assert {delivery.event.created for delivery in stack.webhooks.deliveries} == {second}
    assert await stack.plans() == {"free": 100}


async def test_duplicates_cost_no_read(stack):
    gateway, *_ = await start(stack)
    updates, cancellations = update_then_cancel(stack)
    await deliver(stack, (updates + cancellations) * 2)
    reads = len(stack.reads())
    await deliver(stack, cancellations + updates)
    assert await stack.plans() == {"free": 100}
    assert len(stack.reads()) == reads
    assert await gateway.metric("trueup_webhooks_total", outcome="accepted") == 200
    assert await gateway.metric("trueup_webhooks_total", outcome="duplicate") == 400


async def test_a_stalled_read_overtaken_by_a_newer_webhook(stack):
    _, *workers = await start(stack, status="incomplete")
    stall = stack.faults.stall(times=100)
    for w in W:
        stack.account.update_subscription(f"sub_{w}", status="active")
    await stall.reached()
    for w in W:
        stack.account.cancel_subscription(f"sub_{w}")
    await stack.webhooks.idle()
    stall.release()
    await stack.settle()
    assert await stack.plans() == {"free": 100}
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.history") == 0, "nobody was team even for a moment"
    assert await total(workers, "trueup_refused_writes_total", cause="revision") == 100


async def test_a_frozen_worker_wakes_after_its_successor_stored_a_silent_cancellation(stack):
    _, frozen = await start(stack, workers=1, TRUEUP_LEASE_SECONDS=10)
    stall, blocker = stack.faults.stall(times=100), await stack.connect()
    answered = await frozen.metric("trueup_stripe_requests_total", outcome="ok")
    for w in W:
        stack.account.update_subscription(f"sub_{w}", quantity=2)
    await stall.reached()
    await stack.webhooks.idle()
    # Holding the rows keeps each finished read back from its write, so the freeze falls between the two.
    await blocker.execute("BEGIN; SELECT FROM trueup.workspaces FOR UPDATE")
    stall.release()
    await reaches(frozen, "trueup_stripe_requests_total", answered + 100, outcome="ok")
    frozen.send_signal(signal.SIGSTOP)
    await stack.until(
        "SELECT count(*) = 0 FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'trueup' AND state = 'active' AND query ~ 'finish' "
        "AND wait_event IS DISTINCT FROM 'ClientRead'"
    )
    await blocker.close()
    with stack.account.quietly():
        for w in W:
            stack.account.cancel_subscription(f"sub_{w}")

    await stack.start("worker")
    await stack.settle()
    assert await stack.plans() == {"free": 100}
    frozen.send_signal(signal.SIGCONT)
    await reaches(frozen, "trueup_syncs_total", 200)
    assert await stack.plans() == {"free": 100}
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.history") == 200, "one upgrade and one downgrade each"
    assert await frozen.metric("trueup_refused_writes_total", cause="token") == 100


async def test_a_missed_webhook(stack):
    _, *workers = await start(stack)
    with stack.account.quietly():
        for w in W:
            stack.account.cancel_subscription(f"sub_{w}")
    await stack.age(hours=1)
    await stack.until("SELECT count(*) = 100 FROM trueup.history WHERE cause = 'sweep'")
    assert await stack.plans() == {"free": 100}

    async def counted():
        return await total(workers, "trueup_drift_total", found_by="sweep") == 100

    await until(counted)


async def test_a_granting_subscription_behind_250_newer_ended_ones(stack):
    await start(stack, status=None)
    for w in (some := W[:5]):
        with stack.account.quietly():
            stack.account.create_subscription(f"cus_{w}", id=f"sub_{w}")
            for _ in range(249):
                stack.account.create_subscription(f"cus_{w}", status="canceled")
        stack.account.create_subscription(f"cus_{w}", status="incomplete_expired")
    await stack.settle()
    payers = "SELECT workspace_id, subscription_id FROM trueup.entitlements WHERE effective_plan = 'team'"
    assert dict(await stack.sql.fetch(payers)) == {w: f"sub_{w}" for w in some}
