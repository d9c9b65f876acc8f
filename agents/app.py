"""The Faust app around the partition agent. It reads the topic or, with no broker, an in-process channel."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import faust
from faust.app.base import BootStrategy
from faust.types import AgentT, ChannelT

from agents.mailboxes import Mailboxes
from agents.partition import PartitionAgent
from runtime.errors import TrueupError
from runtime.settings import Settings
from streams import topic
from streams.private.consumer import Driver


class ConsumerDiedError(TrueupError):
    """The worker can take in no more wake-ups. It exits, so that its supervisor starts a sound one."""


class _ConsumeOnly(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _ConsumeOnly


class PartitionApp:
    """Built inside the running loop, and used for one start only."""

    def __init__(self, settings: Settings, mailboxes: Mailboxes, datadir: str) -> None:
        self.partition_agent = PartitionAgent(mailboxes)
        session = settings.kafka_session_seconds
        self.app = _App(
            settings.topic,  # The app's id names the consumer group.
            broker=[f"kafka://{server}" for server in topic.servers(settings) or ["unused"]],
            broker_credentials=_credentials(settings),
            broker_client_id="trueup",
            broker_session_timeout=session,
            broker_heartbeat_interval=2,
            broker_rebalance_timeout=1.5 * session,
            # A request to join must outlast a rebalance.
            broker_request_timeout=max(2 * session, settings.kafka_request_seconds or 0),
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
        self.app.transport.Consumer = Driver  # type: ignore[misc]
        self.source: ChannelT[Any] = (
            self.app.topic(settings.topic, acks=False) if settings.kafka_servers else self.app.channel()
        )
        self.agent: AgentT[Any] = self.app.agent(self.source, name="partition")(self.partition_agent.hand_over)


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
