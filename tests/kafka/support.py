"""What the Kafka tests share."""

import asyncio
import contextlib
import gc
import json
import logging
import threading
import weakref
from collections import Counter

import faust
from aiokafka import AIOKafkaProducer
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest

from agents.app import PartitionApp
from agents.consumer import Consumer
from agents.mailboxes import Mailboxes
from runtime.settings import Settings
from streams.publisher import Publisher
from tests.harness import until
from trueup.local.ports import HOST

# Enough to have some in each of the four partitions.
W = [f"w{number}" for number in range(12)]

TOPIC, GROUP = 2, 3
READ, WRITE = 3, 4
_LITERAL, _DENY = 3, 2
# Tasks of the sandbox, which shares the loop.
_NOT_KAFKAS = ("RequestHandler.", "Webhooks.")


def settings_of(stack, **more):
    return Settings(**stack.settings | more)


async def produce(stack, *records, partition=None, **options):
    """Send (key, value) pairs as a client that knows nothing of trueup."""
    async with AIOKafkaProducer(bootstrap_servers=stack.settings["KAFKA_BOOTSTRAP_SERVERS"], **options) as producer:
        name = stack.settings["TRUEUP_TOPIC"]
        await asyncio.gather(*[await producer.send(name, value, key, partition) for key, value in records])


async def flip_plans(stack):
    """Change every plan in W by webhook, and wait until Postgres has it."""
    status, plan = ("past_due", "free") if "team" in await stack.plans() else ("active", "team")
    stack.webhooks.hold()
    for w in W:
        stack.account.update_subscription(f"sub_{w}", status=status)
    assert set(await asyncio.gather(*map(stack.webhooks.deliver, stack.webhooks.take()))) == {200}
    await stack.settle()
    assert await stack.plans() == {plan: len(W)}


async def handed_over(*workers):
    return sum([await worker.metric("trueup_records_total", outcome="handed_over") for worker in workers])


async def flows_through_kafka(stack, gateway, *workers):
    """Wait until the workers have every partition, then see webhooks reach them by the topic."""
    await stack.consuming(*workers)
    await until(lambda: gateway.metric("trueup_kafka_connected"), "the gateway to connect")
    before = await handed_over(*workers)
    await flip_plans(stack)

    async def all_arrived():
        return await handed_over(*workers) >= before + len(W)

    await until(all_arrived, "a record for each webhook")


async def ended(service):
    await until(lambda: not service.running, f"{service.name} to exit")
    return service.wait()


def entries(service):
    """The log, of which every line must be JSON."""
    return [json.loads(line) for line in service.output().splitlines()]


async def complaint(service):
    """The reason that a process gives for running without Kafka."""
    await until(lambda: "running without Kafka" in service.output(), "a complaint")
    return next(entry["reason"] for entry in entries(service) if "running without Kafka" in entry["event"])


async def deny(kafka, resource, name, operation):
    """Take one right on one topic or group from the limited user."""
    rule = (resource, name, _LITERAL, f"User:{kafka.limited_username}", "*", operation, _DENY)
    connection = await create_conn(HOST, kafka.port)

    async def applied():
        return (await connection.send(DescribeAclsRequest(*rule))).resources

    try:
        await connection.send(CreateAclsRequest(*rule))
        await until(applied, "the broker to apply the rule")
    finally:
        connection.close()


def _noting(self, *args, build=PartitionApp.__init__):
    build(self, *args)
    _apps.add(self)


# gc.get_objects() would find them too, but breaks a tuple that the consumer's thread is building just then.
_apps = weakref.WeakSet()
PartitionApp.__init__ = _noting


class Watched:
    """A consumer and its publisher in this process, where a test can reach into Faust."""

    def __init__(self, settings):
        self.mailboxes = Mailboxes()
        self.publisher = Publisher(settings)
        self.consumer = Consumer(settings, self.mailboxes, self.publisher)
        self._partitions = settings.topic_partitions

    async def __aenter__(self):
        self._publishing = asyncio.create_task(self.publisher.run())
        self.running = asyncio.create_task(self.consumer.run())
        return self

    async def __aexit__(self, *_):
        for task in (self.running, self._publishing):
            task.cancel()
            with contextlib.suppress(Exception, asyncio.CancelledError):
                await task

    async def consuming(self):
        """Wait until it has every partition, and return its app and agent."""
        await until(lambda: len(self.consumer.partitions) == self._partitions or self.running.done(), "partitions")
        assert not self.running.done(), self.running.exception()
        return self.parts()

    def parts(self):
        own = (parts for parts in _apps if parts.partition_agent.mailboxes is self.mailboxes)
        return next((parts for parts in own if not parts.app.should_stop), None)


def _footprint():
    gc.collect()
    things = gc.get_objects()
    return Counter(
        [
            *("thread" for thread in threading.enumerate() if not thread.name.startswith("asyncio_")),
            *(
                name
                for task in asyncio.all_tasks()
                if not (name := task.get_coro().__qualname__).startswith(_NOT_KAFKAS)
            ),
            *("app" for thing in things if issubclass(type(thing), faust.App)),
            *("connection" for thing in things if type(thing) is AIOKafkaConnection and thing.connected()),
        ]
    )


@contextlib.asynccontextmanager
async def nothing_left_behind():
    """No thread, task or connection outlives the block, and every Faust app in it is collected with its memory."""
    logging.disable()  # pytest keeps log records, and they refer to the app.
    try:
        before = _footprint()
        yield
        with contextlib.suppress(AssertionError):
            await until(lambda: asyncio.sleep(0.3, not _footprint() - before), timeout=45)
        left = _footprint() - before
        assert not left, left
    finally:
        logging.disable(logging.NOTSET)
