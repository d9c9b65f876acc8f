"""The way from a wake-up to the partition agent when there is no broker."""

import asyncio
from collections.abc import Sequence
from typing import Any

from faust.types import ChannelT

from agents.app import ConsumerDiedError, partition_app
from agents.mailboxes import Mailboxes
from runtime import metrics
from runtime.settings import Settings
from streams import record
from tables.queue import WakeUp


class Channel:
    connected = True

    def __init__(self, settings: Settings, mailboxes: Mailboxes) -> None:
        self._settings = settings
        self._mailboxes = mailboxes
        self._pending: asyncio.Queue[Sequence[WakeUp]] = asyncio.Queue()

    def publish(self, wakeups: Sequence[WakeUp]) -> None:
        if wakeups:
            self._pending.put_nowait(wakeups)

    async def run(self) -> None:
        async with partition_app(self._settings, self._mailboxes) as parts:
            parts.app.finalize()
            parts.app.flow_control.resume()
            await parts.agent.start()
            feeding = asyncio.create_task(self._feed(parts.source))
            feeding.add_done_callback(lambda _: parts.partition_agent.ended.set())
            try:
                await parts.partition_agent.ended.wait()
                raise ConsumerDiedError("The Faust agent has stopped. Restart this worker.")
            finally:
                feeding.cancel()
                await parts.agent.stop()

    async def _feed(self, channel: ChannelT[Any]) -> None:
        while True:
            for wakeup in await self._pending.get():
                key, value = record.encode(wakeup)
                await channel.send(key=key, value=value)
                metrics.wakeups.labels("channel").inc()
