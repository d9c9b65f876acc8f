"""Patches to Faust's consumer, and what a watchdog needs to know of it that Faust does not tell."""

import asyncio
import contextlib
from typing import Any

from aiokafka import errors
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from mode.threads import WorkerThread

from streams import topic

_COMMIT_SECONDS = 3
_LEAVE_SECONDS = 2


class _Thread(WorkerThread):
    def start(self) -> None:
        self.daemon = True
        super().start()

    def run(self) -> None:
        # The app has the error as its crash reason. Raised here, it would be printed among the lines of JSON.
        with contextlib.suppress(Exception):
            super().run()

    def stop(self) -> None:
        """Faust joins the thread here, which would block the event loop that answers webhooks."""


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Commits how far it has read, and always ends when told to.

    Faust's own commits crash the app at any error, stall at a gap in the offsets and never return with the broker away.
    """

    Worker = _Thread

    async def on_thread_started(self) -> None:
        await super().on_thread_started()
        self.thread_loop.set_exception_handler(_unless_kafkas)
        self.add_future(self._keep_committing())

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            await self._commit_positions(_COMMIT_SECONDS)

    async def _commit_positions(self, seconds: float) -> None:
        # A missed commit only repeats records, and a repeat is free.
        with contextlib.suppress(errors.KafkaError, TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ensure_consumer().commit()

    async def on_thread_stop(self) -> None:
        if (client := self._consumer) is not None:
            await topic.close_within(_LEAVE_SECONDS, self._leave())
            await topic.close_within(_LEAVE_SECONDS, client._client.close())

    async def _leave(self) -> None:
        await self._commit_positions(_LEAVE_SECONDS / 2)
        await super().on_thread_stop()

    async def _shutdown_thread(self) -> None:
        await self.on_thread_stop()
        # aiokafka and Faust both catch cancellation and go on to wait for something else.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.05)
        self.set_shutdown()

    async def stop(self) -> None:
        if self._thread is not None and not self._started.is_set():
            # Launched but not yet running. Faust would do nothing, and it would run for ever.
            self._stopped_set()
        else:
            await super().stop()

    def _stopped_set(self) -> None:
        # After a crash the thread has ended by itself, and its loop is closed.
        with contextlib.suppress(RuntimeError):
            super()._stopped_set()

    def on_crash(self, msg: str, *fmt: Any, **kwargs: Any) -> None:
        """Faust prints a traceback here, besides logging it."""


def _unless_kafkas(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A commit that was given up on fails later, with nobody waiting for it."""
    if not isinstance(context.get("exception"), errors.KafkaError):
        loop.default_exception_handler(context)


class Driver(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        # Faust silently drops offsets below the last that it read, which is all of a new topic of the same name.
        self._read_offset.pop(tp, None)
        return super()._to_message(tp, record)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check only logs, and crashes the app if a partition has no position yet. The watchdog does this."""


def death(app: Any) -> str | None:
    """Why the app's consumer will take in nothing more, if so. Faust lives on and reports none of these."""
    client = app.consumer._thread._consumer
    if client is not None and (coordinator := client._coordinator) is not None:
        if coordinator._pending_exception is not None:
            return repr(coordinator._pending_exception)
        if coordinator._coordination_task.done():
            return "it has left the group"
        if client._fetcher._fetch_task.done():
            return "it has stopped fetching"
    return None


def progress(app: Any) -> dict[int, tuple[int, int]]:
    """Position and end of each partition owned and fetched from. The consumer's thread may change them meanwhile."""
    client = app.consumer._thread._consumer
    subscription = client and client._subscription.subscription
    if not (assignment := subscription and subscription.assignment):
        return {}
    positions = {}
    for tp in assignment.tps:
        state = assignment.state_value(tp)
        position, end = state._position, state.highwater
        if position is not None and end is not None:
            positions[tp.partition] = position, end
    return positions
