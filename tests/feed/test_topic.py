"""The changes topic. The fault run freezes its publisher, and crashes what it stands on."""

import asyncio
import json
import sqlite3
import sys

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streams import changes, topic
from tables import feed
from tests.docs.markdown import ROOT, blocks
from tests.feed.support import delete_topic, published, records, topic_is_true, view
from tests.harness import until
from tests.kafka.support import TOPIC, WRITE, deny, settings_of
from trueup.local.process import Child
from trueup.local.service import environment

GRANTS = "SELECT trueup.grant_plan('w' || n, 'team', 'why') FROM generate_series(1, $1) AS n"


async def produce(stack, *pairs):
    async with AIOKafkaProducer(bootstrap_servers=stack.settings["KAFKA_BOOTSTRAP_SERVERS"]) as producer:
        for key, value in pairs:
            await producer.send_and_wait(stack.settings["TRUEUP_CHANGES_TOPIC"], value, key)


async def test_it_is_filled_followed_corrected_and_filled_again(topic_stack):
    stack, name = topic_stack, topic_stack.settings["TRUEUP_CHANGES_TOPIC"]
    await stack.sql.execute(GRANTS, 2 * feed.BATCH + 1)
    await feed.write(stack.db)
    await stack.sql.execute("DELETE FROM trueup.feed; UPDATE trueup.feed_head SET pruned_id = newest_id")
    await stack.start("worker")
    await topic_is_true(stack)
    old = dict((await records(stack))[0])
    assert old["w1"]["id"] == await stack.sql.fetchval("SELECT id FROM trueup.latest_changes WHERE workspace_id = 'w1'")

    await stack.sql.execute("SELECT trueup.revoke_plan('w1', 'team'), trueup.forget_workspace('w2')")
    await stack.sql.execute("SELECT trueup.consume('w3', 'api_calls', 50000)")
    await topic_is_true(stack)
    assert dict((await records(stack))[0])["w2"] is None

    # What a publisher that had been frozen would send.
    await produce(stack, *((key.encode(), json.dumps(old[key]).encode()) for key in ("w1", "w2")), (b"w4", None))
    await topic_is_true(stack)

    assert await delete_topic(stack, name)
    await until(lambda: "filling" in stack.services[0].output().partition("filling")[2], "a second filling")
    await topic_is_true(stack)
    async with topic.admin(settings_of(stack)) as admin:
        await changes.require_config(admin, name)


async def test_a_topic_of_someone_elses_is_left_alone_and_an_empty_one_is_made_compact(topic_stack):
    stack, name = topic_stack, topic_stack.settings["TRUEUP_CHANGES_TOPIC"]
    for each in (name, f"{name}.empty"):
        await topic.ensure_topic(settings_of(stack), each)
    await produce(stack, (b"order", b"{}"))
    await stack.sql.execute(GRANTS, 3)
    worker = await stack.start("worker")
    await until(lambda: "is not compacted" in worker.output())
    assert "is not compacted" in (await stack.cli("doctor")).out
    assert (await records(stack))[0] == [("order", {})]

    worker.stop()
    stack.settings["TRUEUP_CHANGES_TOPIC"] += ".empty"
    await stack.start("worker")
    await topic_is_true(stack)


async def config_of(stack, name):
    async with topic.admin(settings_of(stack)) as admin:
        (described,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    return {key: value for key, value, *_ in described.resources[0][-1]}


@pytest.mark.parametrize("made_by", ["trueup", "a broker, on demand"])
async def test_tombstones_are_kept_for_as_long_as_the_feed(topic_stack, made_by):
    stack, name = topic_stack, topic_stack.settings["TRUEUP_CHANGES_TOPIC"]
    if made_by != "trueup":
        await topic.ensure_topic(settings_of(stack), name, {})
    await stack.sql.execute(GRANTS, 1)
    await stack.start("worker")
    await topic_is_true(stack)
    kept = int((await config_of(stack, name))["delete.retention.ms"])
    await stack.sql.execute("UPDATE trueup.feed SET at = now() - $1 * interval '1 ms'", kept)
    assert await stack.sql.fetchval("SELECT trueup.prune_feed(10)")


async def test_a_topic_that_drops_tombstones_early_is_kept_reported_and_mended(topic_stack):
    stack, name = topic_stack, topic_stack.settings["TRUEUP_CHANGES_TOPIC"]
    await topic.ensure_topic(settings_of(stack), name, {"cleanup.policy": "compact", "segment.ms": "7654321"})
    await stack.sql.execute(GRANTS, 1)
    worker = await stack.start("worker")
    await topic_is_true(stack)
    assert "Run `trueup topic`" in worker.output()
    doctor = await stack.cli("doctor")
    assert (doctor.code != 0, "keeps tombstones for under 35 days" in doctor.out) == (True, True)

    assert "now keeps tombstones" in (await stack.cli("topic")).out
    assert "tombstones" not in (await stack.cli("doctor")).out
    assert (await config_of(stack, name))["segment.ms"] == "7654321"


async def test_added_partitions_move_no_key(topic_stack):
    stack, name = topic_stack, topic_stack.settings["TRUEUP_CHANGES_TOPIC"]
    await stack.sql.execute(GRANTS, 40)
    worker = await stack.start("worker")
    await topic_is_true(stack)
    worker.stop()
    async with topic.admin(settings_of(stack)) as admin:
        await admin.create_partitions({name: NewPartitions(7)})

    async def has_seven():
        return len((await records(stack))[1]) == 7

    await until(has_seven)
    await stack.sql.execute("SELECT trueup.revoke_plan(workspace_id, 'team') FROM trueup.workspaces")
    await stack.start("worker")
    await topic_is_true(stack)
    _, ends = await records(stack)
    assert sorted(number for number, end in ends.items() if end) == ["0", "1", "2", "3"]


async def test_a_missing_right_is_named_and_shows_as_a_delay(topic_stack, kafka):
    stack, name = topic_stack, topic_stack.settings["TRUEUP_CHANGES_TOPIC"]
    assert f"Created {name} with 4 partitions" in (await stack.cli("topic")).out
    await deny(kafka, TOPIC, name, WRITE)
    await stack.sql.execute(GRANTS, 1)
    worker = await stack.start(
        "worker",
        KAFKA_BOOTSTRAP_SERVERS=kafka.secure_bootstrap_servers,
        KAFKA_SECURITY_PROTOCOL="SASL_SSL",
        KAFKA_SSL_CA_FILE=kafka.ca_file,
        KAFKA_SASL_USERNAME=kafka.limited_username,
        KAFKA_SASL_PASSWORD=kafka.password,
    )
    await until(lambda: "needs Read, Write and DescribeConfigs" in worker.output())
    await stack.sql.execute(GRANTS, 2)
    await stack.until("SELECT (trueup.current_figures() #> '{feed_delay_seconds,topic}')::float8 > 0")


async def test_settings_that_cannot_work(stack):
    alone, same = await asyncio.gather(
        stack.cli("worker", TRUEUP_CHANGES_TOPIC="changes"),
        stack.cli("worker", TRUEUP_CHANGES_TOPIC="trueup.reconcile"),
    )
    assert (alone.code, "Set KAFKA_BOOTSTRAP_SERVERS" in alone.err) == (1, True)
    assert (same.code, "another name" in same.err) == (1, True)


async def test_the_guides_two_readers(topic_stack):
    stack = topic_stack
    (_, from_postgres), (_, from_kafka) = blocks(ROOT / "docs/feed.md", "python")
    env = environment(stack.settings | {"DATABASE_URL": (await stack.role("reader"))[1]})

    def run(source):
        command = [sys.executable, "-c", f"import os; os.chdir({str(stack.folder)!r})\n{source}"]
        stack.services.append(Child("example", command, log=stack.folder / f"{len(stack.services)}.log", env=env))
        return stack.services[-1]

    async def both_are_true():
        truth, printed = await view(stack), dict(map(json.loads, consumer.output().split("\n")[:-1]))
        with sqlite3.connect(stack.folder / "copy.db") as copy:
            made = copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'cursor'").fetchone()
            copied = made and {key: json.loads(text) for key, text in copy.execute("SELECT * FROM entitlements")}
        consumed = {key: {k: v for k, v in value.items() if k != "id"} for key, value in printed.items() if value}
        return copied == consumed == truth

    await stack.start()
    await stack.add("acme", "globex", "initech")
    await stack.settle()
    await until(lambda: published(stack))
    reader, consumer = run(from_postgres), run(from_kafka)
    await until(both_are_true)

    stack.account.cancel_subscription("sub_acme")
    await stack.sql.execute("SELECT trueup.forget_workspace('globex'), trueup.consume('initech', 'api_calls', 50000)")
    await stack.settle()
    await until(both_are_true)

    # Away for longer than rows are kept.
    reader.kill()
    await stack.sql.execute("SELECT trueup.forget_workspace('initech'), trueup.start_trial('hooli', 'team')")
    await topic_is_true(stack)
    await stack.sql.execute("UPDATE trueup.feed SET at = '2020-01-01'; SELECT trueup.prune_feed(100)")
    run(from_postgres)
    await until(both_are_true)
