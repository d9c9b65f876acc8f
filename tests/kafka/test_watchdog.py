"""A consumer is broken in each way that the watchdog looks for. That pins the private attributes which it reads."""

import asyncio
import sys
import threading
import time

import pytest
from aiokafka import errors
from mode.threads import WorkerThread

from agents import consumer
from agents.app import ConsumerDiedError
from runtime import metrics
from tests.harness import until
from tests.kafka.support import Watched, ended, nothing_left_behind, produce, settings_of
from trueup.local.process import Child
from trueup.local.service import environment


@pytest.fixture
async def watched(kafka_stack, monkeypatch):
    monkeypatch.setattr(consumer, "_NOTICE_SECONDS", 0)
    async with Watched(settings_of(kafka_stack)) as watched:
        yield watched


def in_its_thread(parts, act):
    thread = parts.app.consumer._thread
    thread.thread_loop.call_soon_threadsafe(act, thread._consumer)


async def verdict(watched):
    await until(watched.running.done, "the watchdog to give up")
    with pytest.raises(ConsumerDiedError, match="although the broker is up") as caught:
        watched.running.result()
    return str(caught.value)


async def crash(parts):
    await parts.app.crash(RuntimeError("broken on purpose"))


async def refuse_the_group(parts):
    # As when joining fails: Faust is not polling then, so the error never reaches it.
    def refuse(client):
        client._subscription.abort_waiters = lambda _: None
        client._coordinator._push_error_to_user(errors.InvalidGroupIdError()).close()

    in_its_thread(parts, refuse)


async def end_coordination(parts):
    in_its_thread(parts, lambda c: c._coordinator._coordination_task.cancel())


async def end_fetching(parts):
    in_its_thread(parts, lambda c: c._fetcher._fetch_task.cancel())


async def end_the_agent(parts):
    await parts.agent.stop()


async def hang(parts):
    await until(lambda: not parts.app.rebalancing)
    parts.app.on_rebalance_start()


async def test_each_death_is_seen_and_rebuilding_leaves_nothing_behind(kafka_stack, monkeypatch):
    deaths = {
        crash: "RuntimeError('broken on purpose')",
        refuse_the_group: "InvalidGroupIdError()",
        end_coordination: "it has left the group",
        end_fetching: "it has stopped fetching",
        end_the_agent: "the agent has stopped",
    }
    reasons = []
    monkeypatch.setattr(consumer.log, "warning", lambda _, reason: reasons.append(reason), raising=False)

    async def die(death):
        # Each in a group of its own, where its successor need not wait for its session to end.
        settings = settings_of(kafka_stack, TRUEUP_TOPIC=f"{kafka_stack.settings['TRUEUP_TOPIC']}.{death.__name__}")
        async with Watched(settings) as watched:
            parts = await watched.consuming()
            watched.publisher.failed_at = time.monotonic()  # As if the broker had been away just now.
            await death(parts)
            await until(lambda: deaths[death] in reasons, deaths[death])
            if death is crash:
                assert await watched.consuming() is not parts

    async with nothing_left_behind():
        await asyncio.gather(*map(die, deaths))
    assert sorted(reasons) == sorted(deaths.values())


async def test_an_endless_rebalance_is_cured_by_a_rebuild_only_after_an_outage(watched, monkeypatch):
    monkeypatch.setattr(consumer, "_STALL_AFTER_OUTAGE_SECONDS", 1)
    first = await watched.consuming()
    watched.publisher.failed_at = time.monotonic()
    await hang(first)
    await until(lambda: first.app.should_stop, "a rebuild")

    # The outage excuses only the consumer that it hit.
    await hang(await watched.consuming())
    monkeypatch.setattr(consumer, "_STALL_SECONDS", 2)
    assert "no progress for 2 s" in await verdict(watched)


async def test_a_backlog_that_stands_still(watched, kafka_stack, monkeypatch):
    parts = await watched.consuming()
    parts.app.consumer.pause_partitions({tp for tp in parts.app.consumer.assignment() if tp.partition == 2})
    # A poll that began before the pause may still take what arrives.
    await parts.app.consumer._thread.getmany(set(), 0)

    async def lagging():
        await produce(kafka_stack, (b"acme", None), partition=2)
        await asyncio.sleep(0.3)
        return metrics.registry.get_sample_value("trueup_kafka_lag_records", {"partition": "2"})

    await until(lagging)
    monkeypatch.setattr(consumer, "_STALL_SECONDS", 1)
    assert "no progress" in await verdict(watched)


async def test_a_worker_past_the_number_of_partitions_is_not_stalled(kafka_stack, monkeypatch):
    settings = settings_of(kafka_stack, TRUEUP_TOPIC_PARTITIONS=1)
    async with Watched(settings) as first, Watched(settings) as second:

        def settled():
            apps = [parts.app for each in (first, second) if (parts := each.parts()) and not parts.app.rebalancing]
            generations = [app.consumer_generation_id for app in apps]
            owned = first.consumer.partitions + second.consumer.partitions
            return owned == [0] and len(apps) == 2 and generations[0] == generations[1]

        await until(settled)
        monkeypatch.setattr(consumer, "_STALL_SECONDS", 1)
        monkeypatch.setattr(consumer, "_STALL_AFTER_OUTAGE_SECONDS", 1)
        apps = [first.parts().app, second.parts().app]
        await asyncio.sleep(2.5)  # What is being shown is that nothing happens.
        assert [app.should_stop for app in apps] == [False, False]


async def test_a_consumer_stopped_before_its_thread_runs_leaves_nothing_behind(kafka_stack, monkeypatch):
    launched, stopped = threading.Event(), threading.Event()
    run = WorkerThread.run
    monkeypatch.setattr(WorkerThread, "run", lambda thread: (launched.set(), stopped.wait(), run(thread)))

    async def start_and_stop():
        async with Watched(settings_of(kafka_stack)):
            await until(launched.is_set)

    async with nothing_left_behind():
        await start_and_stop()
        stopped.set()


BROKEN_AGENT = """
from agents import consumer
from streams import record
from trueup.cli import main

consumer._NOTICE_SECONDS = 1
record.decode = None
main()
"""


@pytest.mark.parametrize("transport", ["kafka", "channel"])
async def test_a_worker_whose_agent_has_died_exits(stack, request, transport):
    if transport == "kafka":
        stack.use_kafka(request.getfixturevalue("kafka"))
    await stack.add("acme")
    env = environment(stack.settings | {"TRUEUP_ADMIN_PORT": 0})
    with Child("worker", [sys.executable, "-c", BROKEN_AGENT, "worker"], log=stack.folder / "log", env=env) as worker:
        if transport == "kafka":
            await until(lambda: "Kafka connected" in worker.output())
            await produce(stack, (b"acme", None))
        assert await ended(worker) == 1
    assert "agent has stopped" in worker.output().splitlines()[-1]
