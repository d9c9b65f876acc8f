"""Workers on a healthy broker: foreign records, partitions changing hands, and a topic that goes."""

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition, codec

from streams import topic
from tables.queue import Priority
from tests.harness import reaches, until
from tests.kafka.support import W, Watched, entries, flip_plans, flows_through_kafka, handed_over, produce, settings_of


@pytest.fixture
def stack(stack, kafka):
    stack.use_kafka(kafka)
    return stack


async def committed(stack):
    async with topic.admin(settings_of(stack)) as admin:
        offsets = await admin.list_consumer_group_offsets(stack.settings["TRUEUP_TOPIC"])
    return sum(max(offset.offset, 0) for offset in offsets.values())


async def all_is_committed(stack):
    """By the topic's ends. A count of the records handed over may be higher, since a rebalance repeats some."""
    partitions = [TopicPartition(stack.settings["TRUEUP_TOPIC"], number) for number in range(4)]
    async with AIOKafkaConsumer(bootstrap_servers=stack.settings["KAFKA_BOOTSTRAP_SERVERS"]) as reader:
        return sum((await reader.end_offsets(partitions)).values()) == await committed(stack)


async def test_records_from_another_client(stack):
    # Faust reads these names too, and a shell may have them for Celery or the like.
    worker = await stack.start("worker", BROKER_URL="redis://127.0.0.1:1", TOPIC_PARTITIONS="many")
    await stack.consuming(worker)
    await stack.add("acme")
    await stack.settle()

    await produce(stack, (None, b"{}"), (b"", b""), (b"\xff", None), (b"a\x00b", b"x"), (b"x" * 256, b"{}"))
    await reaches(worker, "trueup_records_total", 5, outcome="unreadable")

    for value, status, plan in ((None, "unpaid", "free"), (b"\xff{not json", "active", "team")):
        with stack.account.quietly():
            stack.account.update_subscription("sub_acme", status=status)
        # Due, but hidden from the timer: only a record can get it synced.
        await stack.sql.execute("UPDATE trueup.workspaces SET due_at = now(), cause = 'request', pending_since = now()")
        await produce(stack, (b"acme", value))
        await stack.settle()
        assert await stack.plans() == {plan: 1}

    reads, before = len(stack.reads()), await handed_over(worker)
    await produce(stack, *[(b"acme", None), (b"nobody", None)] * 250)
    await reaches(worker, "trueup_records_total", before + 500, outcome="handed_over")

    async def idle():
        return not await worker.metric("trueup_mailboxes")

    await until(idle)
    assert len(stack.reads()) == reads
    assert await stack.plans() == {"team": 1}


@pytest.mark.skipif(not codec.has_lz4(), reason="cramjam is not installed")
async def test_compressed_records(stack):
    async with Watched(settings_of(stack)) as watched:
        await watched.consuming()
        for name in ("gzip", "snappy", "lz4", "zstd"):
            await produce(stack, (name.encode(), b" " * 1000), compression_type=name)
            await until(lambda: watched.mailboxes.lanes() or watched.running.done())
            assert [wakeup.workspace_id for wakeup in watched.mailboxes.take(Priority.URGENT, 9)] == [name]


async def test_partitions_are_shared_and_a_killed_workers_are_taken_over(stack):
    await stack.add(*W)
    gateway, killed, survivor = await stack.start_apart(workers=2)
    await stack.settle()
    await flows_through_kafka(stack, gateway, killed, survivor)
    for worker in (killed, survivor):
        assert len(await worker.samples("trueup_kafka_lag_records")) == 2
        assert await handed_over(worker)

    # The survivor then starts from offsets that equal the partitions' ends, which must not look like a fault.
    await until(lambda: all_is_committed(stack), "every record to be committed")
    logged = len(entries(survivor))  # A broker that is starting on a busy machine may have drawn a complaint.
    killed.kill()
    await flip_plans(stack)
    await flows_through_kafka(stack, gateway, survivor)
    assert "rebuilding" not in survivor.output()

    assert survivor.stop() == 0
    async with topic.admin(settings_of(stack)) as admin:
        [answer] = await admin.describe_consumer_groups([stack.settings["TRUEUP_TOPIC"]])
    assert answer.groups[0][2] == "Empty", "a worker that stops hands its partitions back at once"
    assert [entry for entry in entries(survivor)[logged:] if entry["level"] != "info"] == []


async def test_a_deleted_topic_is_created_again_and_read_from_its_start(stack):
    await stack.add(*W)
    gateway, worker = await stack.start_apart()
    await stack.settle()
    # Every offset of the new topic will be below those that the worker has read.
    for partition in range(4):
        await produce(stack, *[(b"nobody", None)] * 100, partition=partition)
    await reaches(worker, "trueup_records_total", 400, outcome="handed_over")
    created = sum(service.output().count("topic created") for service in stack.services)

    async with topic.admin(settings_of(stack)) as admin:
        await admin.delete_topics([stack.settings["TRUEUP_TOPIC"]])
    await flip_plans(stack)
    await until(lambda: sum(service.output().count("topic created") for service in stack.services) > created)
    await flows_through_kafka(stack, gateway, worker)

    async def commits_again():
        return len(W) <= await committed(stack) < 100

    await until(commits_again)
