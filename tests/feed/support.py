"""What the view says, and what the feed and the topic say, to compare."""

import json

from aiokafka import AIOKafkaConsumer, TopicPartition

from runtime.settings import Settings
from streams import topic
from tables import feed
from tests.harness import until

VIEW = """
    SELECT coalesce(jsonb_object_agg(
        workspace_id, to_jsonb(e) - '{synced_at,fresh_until,changes_at,revision,synced_revision}'::text[]
    ), '{}') FROM trueup.entitlement_details AS e
"""
IS_WRITTEN = "SELECT bool_and(since IS NULL) FROM trueup.feed_backlog"


async def view(stack):
    async with stack.sql.acquire() as connection, connection.transaction():
        await connection.execute("SET LOCAL timezone = 'UTC'")
        return await connection.fetchval(VIEW)


class Reader:
    """Keeps a cursor, and the copy that its rows make."""

    def __init__(self, stack):
        self.rows, self.copy, self._stack = [], {}, stack

    async def read(self, limit=1000):
        cursor = self.rows[-1]["id"] if self.rows else None
        rows = list(map(dict, await self._stack.sql.fetch("SELECT * FROM trueup.changes($1, $2)", cursor, limit)))
        for row in rows:
            if row["kind"] == "entitlement":
                self.copy[row["workspace_id"]] = row["new"]
            elif row["kind"] == "forgotten":
                self.copy.pop(row["workspace_id"], None)
        self.rows += rows
        return rows

    async def news(self, *columns):
        """Writes the feed as a worker would. Returns each new row's workspace, direction and these columns."""
        await feed.write(self._stack.db)
        return [(r["workspace_id"], r["direction"], *(r["new"][c] for c in columns)) for r in await self.read()]


async def records(stack):
    """The whole topic as (key, value), in order within each key; and each partition's end."""
    name, found = stack.settings["TRUEUP_CHANGES_TOPIC"], []
    async with topic.admin(_broker(stack)) as admin:
        partitions = [TopicPartition(name, number) for number in range(await topic.count_partitions(admin, name))]
    if not partitions:
        return [], {}
    async with AIOKafkaConsumer(bootstrap_servers=_broker(stack).kafka_servers, auto_offset_reset="earliest") as client:
        client.assign(partitions)
        ends = await client.end_offsets(partitions)
        while any([await client.position(each) < end for each, end in ends.items()]):
            for batch in (await client.getmany(timeout_ms=200)).values():
                found += [(each.key.decode(), each.value and json.loads(each.value)) for each in batch]
    return found, {str(each.partition): end for each, end in ends.items()}


async def published(stack):
    """The copy that the topic makes, once a worker has sent all and read it back. None until then."""
    state = await stack.sql.fetchval(
        f"SELECT state FROM trueup.timers WHERE name = 'topic' AND ({IS_WRITTEN}) AND state -> 'fill_after' = 'null'"
    )
    if not state or state["topic"] != stack.settings["TRUEUP_CHANGES_TOPIC"]:
        return None
    found, ends = await records(stack)
    if not state["checked"] == state["ends"] == ends:
        return None
    return {key: {k: v for k, v in value.items() if k != "id"} for key, value in dict(found).items() if value}


async def topic_is_true(stack):
    assert await until(lambda: published(stack), "the topic to settle") == await view(stack)


async def delete_topic(stack, name):
    """Returns whether there was one."""
    async with topic.admin(_broker(stack)) as admin:
        [(_, error)] = (await admin.delete_topics([name])).topic_error_codes
    return not error


def _broker(stack):
    return Settings(KAFKA_BOOTSTRAP_SERVERS=stack.settings["KAFKA_BOOTSTRAP_SERVERS"])
