"""The Faust app: one agent, which reads the topic or, with no broker, an in-process channel."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import faust
from aiokafka import errors
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, AgentT, ChannelT, ConsumerMessage, StreamT
from mode.threads import WorkerThread

from agents.mailboxes import Mailboxes
from billing import metrics
from billing.errors import TrueupError
from billing.settings import Settings
from streams import record, topic
from tables.work import WakeUp

_COMMIT_SECONDS = 3
_LEAVE_SECONDS = 2


class ConsumerDiedError(TrueupError):
    """The worker can take in no more wake-ups. It exits, so that its supervisor starts a sound one."""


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


class _Driver(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        # Faust silently drops offsets below the last that it read, which is all of a new topic of the same name.
        self._read_offset.pop(tp, None)
        return super()._to_message(tp, record)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check only logs, and crashes the app if a partition has no position yet. The watchdog does this."""


class _ConsumeOnly(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _ConsumeOnly


class PartitionApp:
    """Built inside the running loop, and used for one start only."""

    def __init__(self, settings: Settings, mailboxes: Mailboxes, datadir: str) -> None:
        self.agent_ended = asyncio.Event()
        self._mailboxes = mailboxes
        self.app = _App(
            settings.topic,  # The app's id names the consumer group.
            broker=[f"kafka://{server}" for server in topic.servers(settings) or ["unused"]],
            broker_credentials=_credentials(settings),
            broker_client_id="trueup",
            broker_session_timeout=10,
            broker_heartbeat_interval=2,
            broker_rebalance_timeout=15,
            broker_request_timeout=20,
            # How soon a topic that was created again, or given more partitions, is noticed. The default is 5 minutes.
            consumer_metadata_max_age_ms=3000,
            # With standbys Faust uses its own assignor, which keeps tables in place but can leave a worker idle.
            table_standby_replicas=0,
            topic_allow_declare=False,
            # Faust's leader is not exclusive, so timers are claimed in Postgres instead.
            topic_disable_leader=True,
            # Otherwise one unacknowledged event blocks a rebalance for ever.
            stream_wait_empty=False,
            # The wait is for tables to recover, and there are none.
            stream_recovery_delay=0,
            # A codec's error would restart the agent.
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            datadir=datadir,
            # Or variables meant for other programs, such as BROKER_URL, would override these settings.
            env_prefix="TRUEUP_FAUST_",
            loop=asyncio.get_running_loop(),
        )
        self.app.transport.Consumer = _Driver  # type: ignore[misc]
        self.source: ChannelT[Any] = (
            self.app.topic(settings.topic, acks=False) if settings.kafka_servers else self.app.channel()
        )
        self.agent: AgentT[Any] = self.app.agent(self.source, name="partition")(self._hand_over)

    async def _hand_over(self, stream: StreamT[Any]) -> None:
        """A record is done with on handing over. Offsets prove nothing here: `due_at` says what is unfinished."""
        try:
            async for event in stream.events():
                wakeup = record.decode(event.message.key, event.message.value)
                metrics.records.labels("handed_over" if wakeup else "unreadable").inc()
                if wakeup:
                    self._mailboxes.post(wakeup)
        finally:
            # Faust leaves an agent that has returned dead, without a word.
            self.agent_ended.set()


@asynccontextmanager
async def partition_app(settings: Settings, mailboxes: Mailboxes) -> AsyncIterator[PartitionApp]:
    # Faust insists on a folder for tables.
    with tempfile.TemporaryDirectory(prefix="trueup-faust-") as datadir:
        yield PartitionApp(settings, mailboxes, datadir)


def _credentials(settings: Settings) -> faust.SASLCredentials | faust.SSLCredentials | None:
    context = topic.tls_context(settings)
    if settings.kafka_password:
        return faust.SASLCredentials(
            username=settings.kafka_username,
            password=settings.kafka_password.get_secret_value(),
            mechanism=settings.kafka_mechanism,
            ssl_context=context,
        )
    return faust.SSLCredentials(context) if context else None


class Channel:
    """Feeds the agent with no broker."""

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
            feeding.add_done_callback(lambda _: parts.agent_ended.set())
            try:
                await parts.agent_ended.wait()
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
