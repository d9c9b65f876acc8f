"""An operator who gives the feed hard cases, and the two copies that must come out right."""

import asyncio
import contextlib
import itertools

from aiokafka.errors import KafkaError

from streams import topic
from tests.chaos.cluster import AWAY, insist
from tests.chaos.history import Copies
from tests.feed import support

# What a client sees of a broker that has crashed, or of a topic that is being deleted.
KAFKA_AWAY = (KafkaError, topic.KafkaError, TimeoutError)
_GRANT = "SELECT trueup.grant_plan($1::text, 'team', 'chaos', clock_timestamp() + make_interval(secs => $2))"
_NOTHING_WILL_END = "SELECT NOT EXISTS (SELECT FROM trueup.grants WHERE until > now() - interval '1 second')"


class Watcher:
    def __init__(self, cluster):
        self.counts = dict.fromkeys(("commits out of order", "workspaces erased"), 0)
        self._cluster = cluster
        self._reader = support.Reader(cluster)
        self._guests = (f"guest_{number}" for number in itertools.count())
        self._on_topic = {}

    async def follow(self, chance):
        limit = chance.choice((7, 1000))
        await insist(lambda: self._reader.read(limit))

    async def operate(self, chance):
        """Two grants that soon end. The first commits only when the reader has passed the second."""
        first, second = next(self._guests), next(self._guests)
        with contextlib.suppress(*AWAY):
            async with self._cluster.sql.acquire() as connection, connection.transaction():
                await connection.execute(_GRANT, first, chance.uniform(1, 4))
                await self._cluster.sql.execute(_GRANT, second, chance.uniform(1, 4))
                await asyncio.sleep(chance.uniform(0.3, 1))
                is_passed = second in self._reader.copy
            self.counts["commits out of order"] += is_passed
        if chance.random() < 0.3:
            self.counts["workspaces erased"] += await self._cluster.value(
                "SELECT trueup.forget_workspace($1::text)", second
            )

    async def is_settled(self):
        if await self._cluster.value(_NOTHING_WILL_END):
            with contextlib.suppress(*KAFKA_AWAY):
                async with asyncio.timeout(10):
                    self._on_topic = await support.published(self._cluster)
        return self._on_topic

    async def copies(self):
        while await self._reader.read():
            pass
        stored = await self._cluster.sql.fetchval("SELECT array_agg(id) FROM trueup.feed")
        self.counts["feed rows read"] = len(self._reader.rows)
        return Copies(await support.view(self._cluster), self._reader.rows, stored, self._on_topic or {})
