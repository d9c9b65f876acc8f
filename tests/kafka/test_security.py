"""SASL, TLS and rights, on the broker's secure listener."""

import asyncio
import ssl

import certifi
import pytest
from structlog.testing import capture_logs

from runtime.errors import TrueupError
from streams import topic
from tables.queue import WakeUp
from tests.harness import until
from tests.kafka.support import (
    GROUP,
    READ,
    TOPIC,
    WRITE,
    W,
    Watched,
    complaint,
    deny,
    ended,
    flip_plans,
    flows_through_kafka,
    settings_of,
)


@pytest.fixture
async def stack(stack, kafka):
    await stack.admit_gateways()
    stack.use_kafka(kafka)
    stack.settings |= {
        "KAFKA_BOOTSTRAP_SERVERS": kafka.secure_bootstrap_servers,
        "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
        "KAFKA_SSL_CA_FILE": kafka.ca_file,
        "KAFKA_SASL_USERNAME": kafka.limited_username,
        "KAFKA_SASL_PASSWORD": kafka.password,
        "TRUEUP_LOG_LEVEL": "debug",
    }
    return stack


async def create_topic(stack, kafka):
    assert await topic.ensure_topic(settings_of(stack, KAFKA_SASL_USERNAME=kafka.username))


async def test_services_that_may_not_create_the_topic_work_without_it_until_someone_does(stack, kafka):
    await stack.add(*W)
    gateway, worker = stack.spawn("gateway"), stack.spawn("worker", KAFKA_SASL_MECHANISM="SCRAM-SHA-512")
    refused = await stack.cli("topic")
    assert refused.code == 1
    for message in (refused.err, await complaint(gateway), await complaint(worker)):
        assert "not permitted to create it" in message
        assert "`trueup topic`" in message
    await gateway.ready()
    await stack.settle()
    await flip_plans(stack)

    created = await stack.cli("topic", KAFKA_SASL_USERNAME=kafka.username, KAFKA_SASL_MECHANISM="SCRAM-SHA-256")
    assert (created.code, created.out) == (0, f"Created {stack.settings['TRUEUP_TOPIC']} with 4 partitions.\n")
    await flows_through_kafka(stack, gateway, worker)
    assert kafka.password not in gateway.output() + worker.output() + refused.err + created.err


async def test_a_wrong_password_or_authority_is_named_and_work_goes_on(stack, kafka):
    await stack.add(*W)
    gateway = stack.spawn("gateway", KAFKA_SSL_CA_FILE=certifi.where())
    worker = stack.spawn("worker", KAFKA_SASL_PASSWORD="not-the-password")
    assert "certificate is not trusted" in await complaint(gateway)
    assert f"refused the login of {kafka.limited_username}" in await complaint(worker)
    await gateway.ready()
    await stack.settle()
    await flip_plans(stack)
    for service in (gateway, worker):
        assert service.output().count("running without Kafka") == 1, "said once, however often it tries"
        assert kafka.password not in service.output()
        assert "not-the-password" not in service.output()


async def test_each_wrong_setting_is_named(stack, kafka):
    no_login = {"KAFKA_SASL_USERNAME": None, "KAFKA_SASL_PASSWORD": None}
    wrong = [
        ({"KAFKA_SASL_PASSWORD": "hunter2", "KAFKA_SASL_MECHANISM": "SCRAM-SHA-256"}, "KAFKA_SASL_PASSWORD"),
        ({"KAFKA_SASL_USERNAME": "nobody"}, "refused the login of nobody"),
        ({"KAFKA_SSL_CA_FILE": None}, "not trusted .* KAFKA_SSL_CA_FILE"),
        ({"KAFKA_SSL_CA_FILE": stack.folder / "missing"}, "Cannot load the KAFKA_SSL_"),
        ({"KAFKA_SSL_CERT_FILE": kafka.ca_file}, "Cannot load the KAFKA_SSL_"),
        ({"KAFKA_SECURITY_PROTOCOL": "PLAINTEXT", **no_login}, "KAFKA_SECURITY_PROTOCOL"),
        ({"KAFKA_SECURITY_PROTOCOL": "SSL", **no_login}, "KAFKA_SECURITY_PROTOCOL"),
        ({"KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap_servers}, "KAFKA_SECURITY_PROTOCOL"),
        ({"KAFKA_BOOTSTRAP_SERVERS": f"kafka://me:hunter2@{kafka.bootstrap_servers}"}, "must be host:port"),
        ({"KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:99999"}, "must be host:port"),
        ({"KAFKA_BOOTSTRAP_SERVERS": ","}, "must be host:port"),
    ]

    async def attempt(settings, message):
        with pytest.raises(TrueupError, match=message) as caught:
            await topic.ensure_topic(settings_of(stack, **settings))
        assert "hunter2" not in str(caught.value)
        assert kafka.password not in str(caught.value)

    await asyncio.gather(*(attempt(*case) for case in wrong))


async def test_the_brokers_name_is_checked(stack):
    context = topic.tls_context(settings_of(stack))
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


async def test_a_worker_that_may_not_join_the_group_exits_and_says_so(stack, kafka):
    await create_topic(stack, kafka)
    await deny(kafka, GROUP, stack.settings["TRUEUP_TOPIC"], READ)
    worker = stack.spawn("worker")
    assert await ended(worker) == 1
    last_words = worker.output().splitlines()[-1]
    assert "GroupAuthorizationFailedError" in last_words
    assert f"may read the topic and the group {stack.settings['TRUEUP_TOPIC']}" in last_words
    assert kafka.password not in worker.output()


async def test_wake_ups_that_may_not_be_written_are_handed_on(stack, kafka):
    await create_topic(stack, kafka)
    await deny(kafka, TOPIC, stack.settings["TRUEUP_TOPIC"], WRITE)
    unsent = []
    async with Watched(settings_of(stack)) as watched:
        watched.publisher.on_unsent = unsent.extend
        await until(lambda: watched.publisher.connected)
        with capture_logs() as logs:
            watched.publisher.publish([WakeUp("acme")])
            await until(lambda: unsent)
    assert unsent == [WakeUp("acme")]
    assert any("may not write" in entry.get("reason", "") for entry in logs)
