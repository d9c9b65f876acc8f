"""Produces wake-ups in the background, so that a slow or absent broker delays nobody."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence

import structlog
from aiokafka import AIOKafkaProducer, errors

from runtime import metrics
from runtime.batching import let_gather
from runtime.settings import Settings
from streams import record, topic
from streams.private.producer import close_unflushed
from tables.queue import WakeUp

log = structlog.get_logger()

_SEND_SECONDS = 3
_CHECK_SECONDS = 2
_CLOSE_SECONDS = 1
# The pause between attempts to connect grows by the first of these, up to the second.
_PAUSE_STEP_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5
_MAX_PENDING = 10_000


def _drop(wakeups: Sequence[WakeUp]) -> None:
    metrics.wakeups.labels("dropped").inc(len(wakeups))


class Publisher:
    def __init__(self, settings: Settings) -> None:
        self.connected = False
        self.failed_at = -math.inf  # Monotonic time at which the broker or the topic was last found missing.
        self.on_unsent: Callable[[Sequence[WakeUp]], None] = _drop
        self.tried = asyncio.Event()  # Set once the first attempt to connect has ended, either way.
        self._settings = settings
        self._options = topic.client_options(settings, _SEND_SECONDS)
        self._pending: list[WakeUp] = []
        self._has_pending = asyncio.Event()
        metrics.kafka_configured.set(1)

    def publish(self, wakeups: Sequence[WakeUp]) -> None:
        if not self.connected or len(self._pending) > _MAX_PENDING:
            self.on_unsent(wakeups)
        elif wakeups:
            self._pending += wakeups
            self._has_pending.set()

    async def run(self) -> None:
        complaint, pause = None, 0.0
        while True:
            producer = AIOKafkaProducer(**self._options, acks=1)
            try:
                if await topic.ensure_topic(self._settings):
                    self.failed_at = time.monotonic()
                    log.info("topic created", topic=self._settings.topic)
                async with asyncio.timeout(_SEND_SECONDS * 2):
                    await producer.start()
                    await producer.partitions_for(self._settings.topic)
                log.info("Kafka connected", topic=self._settings.topic)
                complaint, pause = None, 0.0
                self._set_connected(True)
                await self._produce(producer)
            except Exception as error:  # Whatever the client raises, webhooks must still be answered.
                self.failed_at = time.monotonic()
                if complaint != (complaint := topic.describe(error)):
                    log.error("running without Kafka; work goes through Postgres alone", reason=complaint)
            finally:
                self._set_connected(False)
                await topic.close_within(_CLOSE_SECONDS, close_unflushed(producer))
            pause = min(pause + _PAUSE_STEP_SECONDS, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _produce(self, producer: AIOKafkaProducer) -> None:
        name = self._settings.topic
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    await self._has_pending.wait()
            self._has_pending.clear()
            # Wake-ups stay pending until the broker confirms them, so that after a failure `on_unsent` gets them.
            records = [record.encode(wakeup) for wakeup in self._pending]
            async with asyncio.timeout(_SEND_SECONDS):
                if records:
                    sends = [await producer.send(name, value, key) for key, value in records]
                    for outcome in await asyncio.gather(*sends, return_exceptions=True):
                        if isinstance(outcome, errors.TopicAuthorizationFailedError):
                            raise topic.KafkaError(f"This Kafka user may not write to {name}. Grant it Write there.")
                        if isinstance(outcome, BaseException):
                            raise errors.KafkaError(repr(outcome))
                elif not await producer.client.force_metadata_update():
                    raise errors.KafkaConnectionError("no broker answers")
                elif not producer.client.cluster.partitions_for_topic(name):
                    raise errors.UnknownTopicOrPartitionError(name)
            del self._pending[: len(records)]
            metrics.wakeups.labels("topic").inc(len(records))
            await let_gather(len(records))

    def _set_connected(self, connected: bool) -> None:
        self.connected = connected
        metrics.kafka_connected.set(connected)
        self.tried.set()
        unsent, self._pending = self._pending, []
        self.on_unsent(unsent)
