"""How long the workspaces of a killed worker wait. No worker replaces it."""

import asyncio
import random
import time
from dataclasses import dataclass

from aiokafka.partitioner import DefaultPartitioner

from streams import record
from tables.queue import WakeUp
from tests.chaos.cluster import Cluster

TARGET_SECONDS = 45

_WORKSPACES = [f"w{number}" for number in range(150)]
_IN_FLIGHT = 10
WEBHOOKS = 20
_WEBHOOK_SPACING_SECONDS = 0.75

_HELD_BY = """
    SELECT array_agg(workspace) FROM chaos.claims JOIN trueup.workspaces ON workspace_id = workspace
    WHERE worker = $1 AND fence IS NOT NULL
"""
_SERVED = "SELECT workspace, min(at) FROM chaos.writes WHERE at > $1 AND plan = 'free' GROUP BY 1"


@dataclass
class Takeover:
    claims: list[float]  # from the kill to the write, for each claim that the worker held
    webhooks: list[float]  # from the change to the write, for each later change on one of its partitions
    partitions: float  # from the kill until the others consume all of its partitions


async def measure(postgres, kafka, folder, seed, **settings):
    """At default settings, unless given some."""
    async with Cluster(postgres, kafka, folder, settings) as cluster:
        await cluster.add(*_WORKSPACES)
        await cluster.launch()
        await cluster.consuming(*cluster.workers.values())
        await cluster.settle()
        name = random.Random(seed).choice(list(cluster.workers))
        owned = await _owned_by(cluster, cluster.workers[name])
        reading, idle = owned[:_IN_FLIGHT], owned[_IN_FLIGHT:][:WEBHOOKS]

        # The worst moment: the claims are new, so their whole lease is still to run.
        stall = cluster.faults.stall(len(reading))
        for workspace in reading:
            cluster.account.cancel_subscription(f"sub_{workspace}")
        await stall.reached()
        cluster.workers.pop(name).kill()
        killed_at = time.time()
        held = await cluster.value(_HELD_BY, name)
        stall.release()
        assert held, "the killed worker held no claim, so there is nothing to measure"

        async def rebalanced():
            await cluster.consuming(*cluster.workers.values())
            return time.time() - killed_at

        changed_at = {}
        async with asyncio.TaskGroup() as tasks:
            partitions = tasks.create_task(rebalanced())
            for workspace in idle:
                changed_at[workspace] = time.time()
                cluster.account.cancel_subscription(f"sub_{workspace}")
                await asyncio.sleep(_WEBHOOK_SPACING_SECONDS)
        await cluster.settle()
        served = dict(await cluster.sql.fetch(_SERVED, killed_at))
    return Takeover(
        [served[workspace] - killed_at for workspace in held],
        [served[workspace] - at for workspace, at in changed_at.items()],
        partitions.result(),
    )


async def _owned_by(cluster, worker):
    every = list(range(cluster.settings["TRUEUP_TOPIC_PARTITIONS"]))
    own = [number for number in every if await worker.samples("trueup_kafka_lag_records", partition=str(number))]
    return [w for w in _WORKSPACES if DefaultPartitioner()(record.encode(WakeUp(w))[0], every, every) in own]
