"""Creating the topic."""

import asyncio
import contextlib

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.api import Request
from aiokafka.protocol.group import JoinGroupRequest
from aiokafka.protocol.produce import ProduceRequest

from streams import topic
from tables.queue import Priority, WakeUp
from tests.harness import until
from tests.kafka.support import Watched, settings_of
from trueup.local.ports import HOST, free_port


async def test_it_is_created_once_as_set_and_then_left_alone(kafka_stack):
    settings = settings_of(kafka_stack, TRUEUP_TOPIC_PARTITIONS=7, TRUEUP_TOPIC_REPLICATION=1)
    assert sorted(await asyncio.gather(*(topic.ensure_topic(settings) for _ in range(3)))) == [False, False, True]

    again = await kafka_stack.cli("topic", TRUEUP_TOPIC_PARTITIONS=2)
    assert (again.code, again.out) == (0, f"{settings.topic} exists already, and was left as it is.\n")
    async with topic.admin(settings) as admin:
        assert await topic.count_partitions(admin, settings.topic) == 7
        resource = ConfigResource(ConfigResourceType.TOPIC, settings.topic, {"retention.ms": None})
        [answer] = await admin.describe_configs([resource])
    assert answer.resources[0][4][0][:2] == ("retention.ms", "3600000")


async def test_it_is_not_called_created_before_the_broker_knows_of_it(kafka_stack, monkeypatch):
    answers = [0, 0, 0, 4]

    async def lagging(*_):
        return answers.pop(0)

    monkeypatch.setattr(topic, "count_partitions", lagging)
    assert (await topic.ensure_topic(settings_of(kafka_stack)), answers) == (True, [])


async def test_more_replicas_than_brokers(kafka_stack):
    with pytest.raises(topic.KafkaError, match=r"replication factor of 3 .* TRUEUP_TOPIC_REPLICATION"):
        await topic.ensure_topic(settings_of(kafka_stack, TRUEUP_TOPIC_REPLICATION=3))


async def test_one_live_bootstrap_server_is_enough(kafka_stack, kafka):
    servers = f"{HOST}:{free_port()}, {kafka.bootstrap_servers}"
    assert await topic.ensure_topic(settings_of(kafka_stack, KAFKA_BOOTSTRAP_SERVERS=servers))


async def test_the_command_without_a_broker(stack):
    unset, down = await asyncio.gather(
        stack.cli("topic"), stack.cli("topic", KAFKA_BOOTSTRAP_SERVERS=f"{HOST}:{free_port()}")
    )
    assert (unset.code, down.code) == (1, 1)
    assert "KAFKA_BOOTSTRAP_SERVERS is not set" in unset.err
    assert "Check that it is up" in down.err


@pytest.mark.parametrize(("newest", "replication", "sent"), [(7, None, [4]), (3, 1, [3]), (3, None, [])])
async def test_the_brokers_default_is_asked_for_only_in_a_version_that_has_it(
    kafka_stack, monkeypatch, newest, replication, sent
):
    versions, prepare = [], Request.prepare

    def as_if_older(request, offered):
        struct = prepare(request, offered | {CreateTopicsRequest.API_KEY: (2, newest)})
        versions.extend([struct.API_VERSION] * (struct.API_KEY == CreateTopicsRequest.API_KEY))
        return struct

    monkeypatch.setattr(Request, "prepare", as_if_older)
    with contextlib.nullcontext() if sent else pytest.raises(topic.KafkaError, match=r"too old.*_REPLICATION"):
        assert await topic.ensure_topic(settings_of(kafka_stack, TRUEUP_TOPIC_REPLICATION=replication))
    assert versions == sent


async def test_timeouts_reach_the_broker_as_set(kafka_stack, monkeypatch):
    sent, prepare = [], Request.prepare
    monkeypatch.setattr(Request, "prepare", lambda *args: sent.append(struct := prepare(*args)) or struct)
    settings = settings_of(kafka_stack, TRUEUP_KAFKA_REQUEST_SECONDS=60, TRUEUP_KAFKA_SESSION_SECONDS=30)
    async with Watched(settings) as watched:
        await watched.consuming()
        watched.publisher.publish([WakeUp("w", "webhook", Priority.URGENT)])
        await until(watched.mailboxes.lanes, "the wake-up to arrive")
    assert {each.timeout for each in sent if each.API_KEY == ProduceRequest.API_KEY} == {60_000}
    assert {each.session_timeout for each in sent if each.API_KEY == JoinGroupRequest.API_KEY} == {30_000}
