"""Creating the topic."""

import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streams import topic
from tests.kafka.support import settings_of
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
