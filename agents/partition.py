"""The partition agent: it turns each record into a wake-up in its workspace's mailbox."""

import asyncio
from typing import Any

from faust.types import StreamT

from agents.mailboxes import Mailboxes
from runtime import metrics
from streams import record


class PartitionAgent:
    def __init__(self, mailboxes: Mailboxes) -> None:
        self.mailboxes = mailboxes
        self.ended = asyncio.Event()  # Faust leaves an agent that has returned dead, without a word.

    async def hand_over(self, stream: StreamT[Any]) -> None:
        """It does not wait for the sync, so an offset proves nothing. Postgres says what is unfinished."""
        try:
            async for event in stream.events():
                wakeup = record.decode(event.message.key, event.message.value)
                metrics.records.labels("handed_over" if wakeup else "unreadable").inc()
                if wakeup:
                    self.mailboxes.post(wakeup)
        finally:
            self.ended.set()
