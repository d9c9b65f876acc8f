"""The compacted topic of entitlements, as one connection to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from billing.ids import is_name
from billing.settings import Settings
from streams import topic
from streams.private.producer import close_unflushed

Offsets = dict[int, int]  # By partition.

CONFIG = {"cleanup.policy": "compact"}

_REQUEST_SECONDS = 5
_STEP_SECONDS = 10
_CLOSE_SECONDS = 1
_READ_RECORDS = 10_000
_SET_ON_THE_TOPIC = 1
_RIGHTS = "This Kafka user needs Read, Write and DescribeConfigs on it."


async def require_compact(client: AIOKafkaAdminClient, name: str, *, may_alter: bool) -> None:
    """A broker that creates topics on demand gives a lost one its defaults, which delete by age."""
    (described,) = await client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    code, *_, entries = described.resources[0]
    if code:
        raise topic.KafkaError(f"Cannot read the settings of topic {name}: {errors.for_code(code).__name__}. {_RIGHTS}")
    if CONFIG.items() <= {key: value for key, value, *_ in entries}.items():
        return
    if may_alter:
        own = {key: value for key, value, _, source, *_ in entries if source == _SET_ON_THE_TOPIC}
        (altered,) = await client.alter_configs([ConfigResource(ConfigResourceType.TOPIC, name, own | CONFIG)])
        if not altered.resources[0][0]:
            return
    raise topic.KafkaError(
        f"Topic {name} is not compacted, so it would lose workspaces. Set its cleanup.policy to compact, or name a new "
        "topic in TRUEUP_CHANGES_TOPIC."
    )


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
            await require_compact(client, self._name, may_alter=is_ours or is_empty)

    async def close(self) -> None:
        await topic.close_within(_CLOSE_SECONDS, close_unflushed(self._producer))
        await topic.close_within(_CLOSE_SECONDS, self._consumer.stop())

    async def ends(self) -> Offsets:
        async with asyncio.timeout(_STEP_SECONDS):
            return {each.partition: end for each, end in (await self._consumer.end_offsets(self._partitions)).items()}

    async def send(self, records: Iterable[tuple[str, str | None]]) -> list[tuple[int, int]]:
        """Returns each one's partition and offset, once the broker has them all."""
        async with asyncio.timeout(_STEP_SECONDS):
            sends = [
                await self._producer.send(self._name, value and value.encode(), key.encode()) for key, value in records
            ]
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
