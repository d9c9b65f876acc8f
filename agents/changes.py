"""Keeps the changes topic equal to the feed, on the one worker that holds its timer.

Kafka cannot check that hold, so a worker that was frozen may still send an old value. Therefore everything on the
topic is read back, and a key whose last record is not its workspace's last change is corrected.
"""

import asyncio
import contextlib

import structlog
from pydantic import BaseModel

from runtime import metrics
from runtime.settings import Settings
from streams import changes
from streams.changes import ChangesTopic, Offsets
from tables import feed
from tables.database import Database
from tables.timers import Run, State

log = structlog.get_logger()

# An idle topic is watched at Kafka alone, and costs Postgres nothing.
_WATCH_SECONDS = 0.5


class Progress(BaseModel):
    """The timer's state. It is saved only once the broker has the records, so they are sent at least once."""

    topic: str = ""
    sent_id: int = 0
    fill_after: str | None = None  # The last workspace sent, while all are being sent.
    ends: Offsets = {}  # The highest seen. A topic that ends earlier has lost records.
    checked: Offsets = {}  # How far it has been read back.
    # Keys go to this many partitions, however many are added. A key that moved would leave its old value behind, and
    # a consumer might read that last.
    spread: int = 0

    def refill(self, ends: Offsets) -> None:
        self.fill_after, self.ends, self.checked = "", ends, {}


class TopicKeeper:
    def __init__(self, settings: Settings, db: Database, name: str) -> None:
        self._settings = settings
        self._db = db
        self._name = name
        self._has_news = asyncio.Event()

    async def wake(self) -> None:
        self._has_news.set()

    async def keep(self, run: Run) -> State:
        """Ends only with an error, or with the loss of the timer."""
        progress, cursors = Progress(**run.state), await feed.cursors(self._db)
        is_ours = progress.topic == self._name
        if not is_ours or not cursors.pruned_id <= progress.sent_id <= cursors.newest_id:
            progress = Progress(topic=self._name, sent_id=cursors.newest_id, spread=progress.spread if is_ours else 0)
        while True:
            async with changes.connect(self._settings, self._name, is_ours=is_ours) as topic:
                await self._follow(run, topic, progress)
            # Whoever made the topic again may have chosen other partitions, or no compaction.
            log.warning("the changes topic has lost records", topic=self._name)
            progress.refill({})
            progress.spread = 0

    async def _follow(self, run: Run, topic: ChangesTopic, progress: Progress) -> None:
        """Until the topic is found to have lost records."""
        ends = await topic.ends()
        if progress.spread > len(ends) or any(ends.get(number, -1) < end for number, end in progress.ends.items()):
            return
        progress.spread = progress.spread or len(progress.ends or ends)
        if ends.keys() != progress.ends.keys():
            log.info("filling the changes topic", topic=self._name)
            progress.refill(ends)
        self._has_news.set()
        while True:
            ends = await topic.ends()
            if any(ends[number] < end for number, end in progress.ends.items()):
                return
            if not self._has_news.is_set() and all(
                progress.checked.get(number, 0) >= end for number, end in ends.items()
            ):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_news.wait(), _WATCH_SECONDS)
                continue

            self._has_news.clear()
            seen, checked = await topic.read(progress.checked, ends)
            batch = await feed.topic_batch(self._db, progress.sent_id, progress.fill_after, seen)
            placed = await topic.send(batch.records, progress.spread)
            if any(offset < ends[number] for number, offset in placed):
                return
            metrics.changes_published.labels("change").inc(len(placed) - batch.corrections)
            metrics.changes_published.labels("correction").inc(batch.corrections)
            if batch.sent_id > progress.sent_id or batch.fill_after is not None:
                self._has_news.set()
            progress.sent_id, progress.fill_after, progress.checked = batch.sent_id, batch.fill_after, checked
            progress.ends = ends | {number: offset + 1 for number, offset in placed}
            await feed.save_topic(self._db, run, progress.model_dump(mode="json"))
