"""A workspace whose events never pause, at default settings: each of its reads is overtaken by the next event."""

import asyncio
import random
import time
from pathlib import Path

from benchmarks.changes import Changes
from benchmarks.client import Client
from benchmarks.loads import STRIPE_LATENCY
from benchmarks.ours import Trueup
from benchmarks.report import number, percentile, table, verdict
from trueup.local.kafka import Kafka

CHANGES = 20

_SUBSCRIPTION = "sub_seed_0"
_A_SECOND = 20
_TARGET_SECONDS = 5


async def measure(folder: Path, kafka: Kafka | None, count: int) -> list[float]:
    """The seconds from each change until another connection sees its row."""
    chance, waits = random.Random(0), []
    async with Trueup(folder / "busy", 1, kafka) as system:
        account, changes = system.sandbox.account, Changes(system.sandbox, system.webhook_url)
        system.sandbox.faults.latency = STRIPE_LATENCY

        async def keep_sending(client: Client) -> None:
            while True:
                account.emit("customer.subscription.updated", _SUBSCRIPTION)
                await client.post(changes.latest(_SUBSCRIPTION).request)
                await asyncio.sleep(1 / _A_SECOND)

        async def is_written() -> bool:
            return not await system.unwritten([changes.latest(_SUBSCRIPTION)])

        with Client(system.webhook_url) as client:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(keep_sending(client))
                for quantity in range(2, count + 2):
                    account.update_subscription(_SUBSCRIPTION, quantity=quantity)
                    began = time.perf_counter()
                    await system.until(is_written, "the change to be written", every=0.01)
                    waits.append(time.perf_counter() - began)
                    await asyncio.sleep(chance.random())
                sending.cancel()
    return waits


def section(waits: list[float]) -> str:
    row = [len(waits), number(percentile(waits, 0.5)), number(max(waits)), verdict(max(waits) <= _TARGET_SECONDS)]
    return f"### A busy workspace\n\nDefault settings, with {_A_SECOND} events a second for one workspace.\n\n" + table(
        ["Changes", "To its row: p50, s", "Longest, s", f"Within {_TARGET_SECONDS} s"], [row]
    )
