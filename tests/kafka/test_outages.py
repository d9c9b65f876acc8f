"""One installation through three outages of a broker of its own. Starting a broker is slow, so they are one test."""

import asyncio
import os
import signal

import pytest

from tables.queue import WakeUp
from tests.harness import until
from tests.kafka.support import (
    W,
    Watched,
    complaint,
    entries,
    flip_plans,
    flows_through_kafka,
    nothing_left_behind,
    settings_of,
)
from tests.servers.killable import Kafka


@pytest.fixture
def broker(tmp_path):
    broker = Kafka(tmp_path)
    yield broker
    broker.crash()


async def noticed(*services):
    async def look():
        return not any([await service.metric("trueup_kafka_connected") for service in services])

    await until(look, "the outage to be noticed")


async def terminate(service):
    """The exit status is that of SIGKILL if the process is still there after 20 s."""
    return await asyncio.to_thread(service.stop)


async def test_kafka_missing_at_start_then_frozen_then_crashed(stack, broker):
    stack.use_kafka(broker)
    await stack.add(*W)
    spare, worker, gateway = [stack.spawn(role) for role in ("run", "worker", "gateway")]
    for service in (spare, worker, gateway):
        await service.ready()
    await stack.settle()
    await flip_plans(stack)
    assert "Check that it is up" in await complaint(worker)
    assert await terminate(spare) == 0

    await asyncio.to_thread(broker.start)
    frozen_out, crashed_out = stack.spawn("worker"), stack.spawn("worker")
    await flows_through_kafka(stack, gateway, worker, frozen_out, crashed_out)

    async def freeze_under_a_consumer():
        async with Watched(settings_of(stack, TRUEUP_TOPIC="in.process")) as watched:
            await watched.consuming()
            # Its sockets stay open, so every client believes in it. An answer that waited for it would never come.
            os.kill(broker.pid, signal.SIGSTOP)
            watched.publisher.publish([WakeUp("unconfirmed")])
            return (await asyncio.gather(terminate(frozen_out), flip_plans(stack)))[0]

    async with nothing_left_behind():
        status = await freeze_under_a_consumer()
        assert status == 0
        await noticed(gateway, worker)
        await flip_plans(stack)
        for service in (gateway, worker):
            assert await service.get("/readyz") == await service.get("/healthz") == (200, "ok\n")
        assert await worker.samples("trueup_kafka_lag_records") == []
    os.kill(broker.pid, signal.SIGCONT)
    await flows_through_kafka(stack, gateway, worker, crashed_out)

    broker.crash()
    status, _ = await asyncio.gather(terminate(crashed_out), flip_plans(stack))
    assert status == 0
    await noticed(gateway, worker)
    await flip_plans(stack)
    await asyncio.to_thread(broker.start)
    await flows_through_kafka(stack, gateway, worker)

    broker.crash()
    assert await asyncio.gather(terminate(gateway), terminate(worker)) == [0, 0]
    assert [entry["event"] for entry in entries(gateway)].count("Kafka connected") >= 3
    assert all(entries(service) for service in stack.services)
