import asyncio
import ssl
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import TopicAuthorizationFailedError


def login(kafka, username, mechanism="PLAIN"):
    context = ssl.create_default_context(cafile=kafka.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # The default from Python 3.13.
    return {
        "bootstrap_servers": kafka.secure_bootstrap_servers,
        "security_protocol": "SASL_SSL",
        "ssl_context": context,
        "sasl_mechanism": mechanism,
        "sasl_plain_username": username,
        "sasl_plain_password": kafka.password,
    }


@asynccontextmanager
async def admin(**settings):
    client = AIOKafkaAdminClient(**settings)
    try:
        await client.start()
        yield client
    finally:
        await client.close()


async def create_topic(topic, **settings):
    async with admin(**settings) as client:
        return (await client.create_topics([NewTopic(topic, 1, 1)])).topic_errors[0][1]


async def produce(topic, value, **settings):
    async with AIOKafkaProducer(acks="all", **settings) as producer:
        await producer.send_and_wait(topic, value)


async def consume(topic, **settings):
    async with AIOKafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **settings) as consumer:
        return (await asyncio.wait_for(consumer.getone(), 30)).value


async def test_the_limited_user_can_use_a_topic_but_not_create_one(kafka):
    limited = login(kafka, kafka.limited_username)
    assert await create_topic("shared", **limited) == TopicAuthorizationFailedError.errno
    assert await create_topic("shared", **login(kafka, kafka.username)) == 0
    await produce("shared", b"hello", **limited)
    assert await consume("shared", **limited) == b"hello"


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
async def test_scram_logins(kafka, mechanism):
    assert await create_topic(mechanism, **login(kafka, kafka.username, mechanism)) == 0
