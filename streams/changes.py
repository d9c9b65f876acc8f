"""The compacted topic of entitlements, as one connection to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Self

import orjson
import structlog
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.partitioner import DefaultPartitioner

from billing.ids import is_name
from runtime.settings import Settings
from streams import topic
from streams.private.producer import close_unflushed

log = structlog.get_logger()

Offsets = dict[int, int]  # By partition.

# A consumer that is away for as long as the feed keeps its rows must still find an erased workspace's tombstone.
_TOMBSTONE_DAYS = 35
_TOMBSTONE_MS = _TOMBSTONE_DAYS * 86_400_000
_POLICY, _TOMBSTONES = "cleanup.policy", "delete.retention.ms"
CONFIG = {_POLICY: "compact", _TOMBSTONES: str(_TOMBSTONE_MS)}

_REQUEST_SECONDS = 5
_STEP_SECONDS = 10
_CLOSE_SECONDS = 1
_READ_RECORDS = 10_000
_SET_ON_THE_TOPIC = 1
_RIGHTS = "This Kafka user needs Read, Write and DescribeConfigs on it."


class _Config:
    """A topic's settings, as they were when read."""

    def __init__(self, client: AIOKafkaAdminClient, name: str, entries: list[Any]) -> None:
        self._client = client
        self._name = name
        self._own = {key: value for key, value, _, source, *_ in entries if source == _SET_ON_THE_TOPIC}
        found = {key: value for key, value, *_ in entries}
        self.is_compact = found.get(_POLICY) == CONFIG[_POLICY]
        # A broker that does not report the setting has none to raise.
        self.keeps_tombstones = int(found.get(_TOMBSTONES) or _TOMBSTONE_MS) >= _TOMBSTONE_MS

    @classmethod
    async def read(cls, client: AIOKafkaAdminClient, name: str) -> Self:
        (described,) = await client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
        code, *_, entries = described.resources[0]
        if code:
            cause = errors.for_code(code).__name__
            raise topic.KafkaError(f"Cannot read the settings of topic {name}: {cause}. {_RIGHTS}")
        return cls(client, name, entries)

    async def mend(self) -> None:
        """As far as the broker lets this user. An alteration replaces all of the topic's own settings."""
        wanted = self._own | ({_POLICY: CONFIG[_POLICY]} if self.keeps_tombstones else CONFIG)
        (altered,) = await self._client.alter_configs([ConfigResource(ConfigResourceType.TOPIC, self._name, wanted)])
        if not altered.resources[0][0]:
            self.is_compact = self.keeps_tombstones = True

    def require_compact(self) -> None:
        if not self.is_compact:
            raise topic.KafkaError(
                f"Topic {self._name} is not compacted, so it would lose workspaces. Set its {_POLICY} to compact, or "
                "name a new topic in TRUEUP_CHANGES_TOPIC."
            )

    def require_tombstones(self) -> None:
        if not self.keeps_tombstones:
            raise topic.KafkaError(
                f"Topic {self._name} keeps tombstones for under {_TOMBSTONE_DAYS} days, so a consumer that is away may "
                "never learn of an erasure. Run `trueup topic` as a Kafka user with AlterConfigs on it, or set its "
                f"{_TOMBSTONES} to {_TOMBSTONE_MS}."
            )


async def require_config(client: AIOKafkaAdminClient, name: str) -> None:
    config = await _Config.read(client, name)
    config.require_compact()
    config.require_tombstones()


async def keep_tombstones(settings: Settings, name: str) -> bool:
    """Raise the time for which a topic keeps tombstones, if it is too short. Returns whether it was."""
    async with topic.admin(settings) as client:
        config = await _Config.read(client, name)
        # One that is not compacted may be someone else's. If it is not, a worker sets both.
        if config.keeps_tombstones or not config.is_compact:
            return False
        await config.mend()
        config.require_tombstones()
    return True


class ChangesTopic:
    def __init__(self, settings: Settings, name: str) -> None:
        options = topic.client_options(settings, _REQUEST_SECONDS)
        self._settings = settings
        self._name = name
        self._producer = AIOKafkaProducer(**options, acks="all", max_batch_size=256 * 1024)
        self._consumer = AIOKafkaConsumer(**options, enable_auto_commit=False, auto_offset_reset="earliest")
        self._partitions: list[TopicPartition] = []

    async def open(self, is_ours: bool) -> None:
        await topic.ensure_topic(self._settings, self._name, CONFIG)
        async with asyncio.timeout(_STEP_SECONDS):
            await self._producer.start()
            await self._consumer.start()
            self._partitions = [TopicPartition(self._name, n) for n in await self._producer.partitions_for(self._name)]
            self._consumer.assign(self._partitions)
        is_empty = not any((await self.ends()).values())
        async with topic.admin(self._settings) as client:
            config = await _Config.read(client, self._name)
            # A broker that creates topics on demand gives a lost one its defaults, which delete by age.
            if not config.is_compact and (is_ours or is_empty):
                await config.mend()
        config.require_compact()
        try:
            config.require_tombstones()
        except topic.KafkaError as error:
            log.warning("the changes topic drops tombstones early", reason=str(error))

    async def close(self) -> None:
        await topic.close_within(_CLOSE_SECONDS, close_unflushed(self._producer))
        await topic.close_within(_CLOSE_SECONDS, self._consumer.stop())

    async def ends(self) -> Offsets:
        async with asyncio.timeout(_STEP_SECONDS):
            return {each.partition: end for each, end in (await self._consumer.end_offsets(self._partitions)).items()}

    async def send(self, records: Iterable[tuple[str, str | None]], spread: int) -> list[tuple[int, int]]:
        """To the first `spread` partitions. Returns each one's partition and offset, once the broker has them all."""
        numbers, place, sends = list(range(spread)), DefaultPartitioner(), []
        async with asyncio.timeout(_STEP_SECONDS):
            for workspace_id, value in records:
                key = workspace_id.encode()
                partition = place(key, numbers, numbers)
                sends.append(await self._producer.send(self._name, value and value.encode(), key, partition))
            await asyncio.gather(*sends, return_exceptions=True)
        return [(each.partition, each.offset) for each in (sent.result() for sent in sends)]

    async def read(self, starts: Mapping[int, int], ends: Offsets) -> tuple[dict[str, int | None], Offsets]:
        """Some of the records between these: the last id of each key, or None for a tombstone; and how far that was."""
        consumer, seen, count = self._consumer, dict[str, int | None](), 0
        reached = {number: starts.get(number, 0) for number in ends}
        async with asyncio.timeout(_STEP_SECONDS):
            for each in self._partitions:
                if await consumer.position(each) != reached[each.partition]:
                    consumer.seek(each, reached[each.partition])
            while count < _READ_RECORDS and (
                behind := [p for p in self._partitions if reached[p.partition] < ends[p.partition]]
            ):
                for records in (await consumer.getmany(*behind, timeout_ms=200, max_records=_READ_RECORDS)).values():
                    count += len(records)
                    for record in records:
                        seen |= _read(record.key, record.value)
                reached |= {each.partition: await consumer.position(each) for each in behind}
        return seen, reached


def _read(key: bytes | None, value: bytes | None) -> dict[str, int | None]:
    """Nothing for a record that is not trueup's, which must not be answered with a tombstone."""
    workspace_id = (key or b"").decode(errors="surrogateescape")
    if not is_name(workspace_id):
        return {}
    if value is None:
        return {workspace_id: None}
    with contextlib.suppress(orjson.JSONDecodeError):
        parsed: Any = orjson.loads(value)
        match parsed:
            case {"id": int(id_), "effective_plan": _} if 0 < id_ < 2**63:
                return {workspace_id: id_}
    return {}


@contextlib.asynccontextmanager
async def connect(settings: Settings, name: str, *, is_ours: bool) -> AsyncIterator[ChangesTopic]:
    """Creates the topic if it is missing. Whatever the client raises within becomes a KafkaError."""
    changes = ChangesTopic(settings, name)
    try:
        await changes.open(is_ours)
        yield changes
    except errors.TopicAuthorizationFailedError as error:
        raise topic.KafkaError(f"Cannot keep topic {name}. {_RIGHTS}") from error
    except (errors.KafkaError, OSError) as error:
        raise topic.KafkaError(f"Cannot keep topic {name}: {topic.describe(error)}") from error
    finally:
        await changes.close()
