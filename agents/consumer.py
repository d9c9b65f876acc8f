"""Keeps the Faust app consuming from Kafka.

A consumer that dies with the broker is rebuilt when the broker returns. One that dies beside a healthy broker ends
the process. Faust reports neither, so a watchdog looks.
"""

import asyncio
import time
from typing import Any

import structlog

from agents.app import ConsumerDiedError, PartitionApp, partition_app
from agents.mailboxes import Mailboxes
from runtime import metrics
from runtime.settings import Settings
from streams import topic
from streams.private import consumer as private
from streams.publisher import Publisher

log = structlog.get_logger()

_WATCH_SECONDS = 0.25
_STOP_SECONDS = 5
# How long joining, a rebalance or an unread backlog may stand still while the broker is up.
_STALL_SECONDS = 60
# The same after an outage, when the cure is only a rebuild. A broker lost in mid-join can leave the client hanging.
_STALL_AFTER_OUTAGE_SECONDS = 20
# How long the publisher may take to notice that the broker has gone.
_NOTICE_SECONDS = 6


class Consumer:
    def __init__(self, settings: Settings, mailboxes: Mailboxes, publisher: Publisher) -> None:
        self.partitions: list[int] = []
        self._settings = settings
        self._mailboxes = mailboxes
        self._publisher = publisher

    async def run(self) -> None:
        while True:
            while not self._publisher.connected:
                await asyncio.sleep(_WATCH_SECONDS / 5)
            began = time.monotonic()
            reason = await self._consume(began)
            await asyncio.sleep(0 if self._broker_failed(began) else _NOTICE_SECONDS)
            if not self._broker_failed(began):
                raise ConsumerDiedError(
                    f"The Kafka consumer has died although the broker is up: {reason}. Check that this user may "
                    f"read the topic and the group {self._settings.topic}, then restart this worker."
                )
            log.warning("rebuilding the Kafka consumer", reason=reason)

    def _broker_failed(self, began: float) -> bool:
        return self._publisher.failed_at > max(began, time.monotonic() - 2 * _STALL_SECONDS)

    async def _consume(self, began: float) -> str:
        """Run one app until it is of no more use, and say why."""
        async with partition_app(self._settings, self._mailboxes) as parts:
            starting = asyncio.create_task(parts.app.start())
            try:
                return await self._watch(parts, starting, began)
            finally:
                self._show({})
                starting.cancel()
                starting.add_done_callback(lambda done: done.cancelled() or done.exception())
                # Never cancelled: an app that is left half stopped keeps its thread and its partitions.
                await topic.close_within(_STOP_SECONDS, parts.app.stop())

    async def _watch(self, parts: PartitionApp, starting: asyncio.Task[None], began: float) -> str:
        app: Any = parts.app
        stalled = 0.0  # Added up by the loop and not by the clock, so that a freeze of this process does not count.
        last_behind: dict[int, int] = {}
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if reason := _failure(app, starting) or private.death(app):
                return reason
            if parts.partition_agent.ended.is_set():
                return "the agent has stopped"

            # With the broker away the last figures would pass for a consumer that is keeping up.
            progress = private.progress(app) if self._publisher.connected else {}
            self._show({partition: max(end - position, 0) for partition, (position, end) in progress.items()})

            behind = {partition: position for partition, (position, end) in progress.items() if position < end}
            stuck = not starting.done() or app.rebalancing or (behind and behind == last_behind)
            last_behind = behind
            stalled = stalled + _WATCH_SECONDS if stuck and self._publisher.connected else 0
            limit = _STALL_AFTER_OUTAGE_SECONDS if self._broker_failed(began) else _STALL_SECONDS
            # A rebalance may wait out a dead worker's session, and the limits allow for one of 10 s.
            limit += 2 * max(self._settings.kafka_session_seconds - 10, 0)
            if stalled > limit:
                return f"it has made no progress for {limit} s"

    def _show(self, lag: dict[int, int]) -> None:
        for partition in set(self.partitions) - lag.keys():
            metrics.kafka_lag.remove(str(partition))
        for partition, records in lag.items():
            metrics.kafka_lag.labels(str(partition)).set(records)
        if self.partitions != sorted(lag):
            self.partitions = sorted(lag)
            log.info("partitions changed", partitions=self.partitions)


def _failure(app: Any, starting: asyncio.Task[None]) -> str | None:
    if starting.done() and (starting.cancelled() or starting.exception()):
        return "start-up was cancelled" if starting.cancelled() else repr(starting.exception())
    if app.crash_reason or app.should_stop:
        return repr(app.crash_reason) if app.crash_reason else "the app has stopped"
    return None
