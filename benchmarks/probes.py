"""People who are waiting during a wave. Each is timed from their change until another connection sees its row."""

import asyncio
import contextlib
import random
import time
from collections.abc import Sequence
from typing import Self

import asyncpg

from benchmarks.changes import Change, Changes
from benchmarks.client import Client
from benchmarks.system import System

THIN = "Upgrade, as a thin event"
PAID_FOR = ("New subscription", "Upgrade", "Cancellation")
KINDS = (*PAID_FOR, "Request", "Link", THIN)

_MOST = 600
_A_SECOND = 4
# Probes come less often in a wave of more than a few minutes, so that they last to its end.
_RENEWALS_FOR_ONE_A_SECOND = 400_000
_LOST_SECONDS = 60


class Probes:
    """They come at random times. A payer among them has just renewed, so its workspace is already in the backlog.

    A thin upgrade is the plain update alone, unless the whole wave is `thin`. Then its specific event follows.
    """

    def __init__(self, system: System, renewed: Sequence[str], size: int, thin: bool, chance: random.Random) -> None:
        self._rate = min(_A_SECOND, _RENEWALS_FOR_ONE_A_SECOND / size)
        self._thin = thin
        self.waits: dict[str, list[float]] = {kind: [] for kind in KINDS}
        self.subscriptions: set[str] = set()
        self._system = system
        self._renewed = renewed
        self._chance = chance
        self._changes = Changes(system.sandbox, system.webhook_url)
        self._waiting: dict[Change, tuple[str, float]] = {}
        self._stopped = asyncio.Event()
        self._exits = contextlib.AsyncExitStack()

    @staticmethod
    async def prepare(system: System) -> None:
        """Links the workspaces that will subscribe."""
        with system.sandbox.account.quietly():
            buyers = [system.sandbox.account.create_customer(f"cus_buyer_{n}") for n in range(0, _MOST, len(KINDS))]
        await system.sql.execute("SELECT trueup.link_customer(c, c) FROM unnest($1::text[]) AS c", buyers)

    @property
    def unserved(self) -> int:
        return len(self._waiting)

    def stop(self) -> None:
        self._stopped.set()

    async def __aenter__(self) -> Self:
        self._sql = await asyncpg.create_pool(self._system.postgres.url, min_size=2, max_size=2)
        self._exits.callback(self._sql.terminate)
        self._client = self._exits.enter_context(Client(self._system.webhook_url))
        self._tasks = await self._exits.enter_async_context(asyncio.TaskGroup())
        self._arrivals = self._tasks.create_task(self._arrive())
        self._tasks.create_task(self._watch())
        return self

    async def __aexit__(self, *error: object) -> None:
        self.stop()
        await self._exits.__aexit__(*error)  # type: ignore[arg-type]

    async def _arrive(self) -> None:
        for number in range(_MOST):
            await asyncio.sleep(self._chance.expovariate(self._rate))
            if self._stopped.is_set():
                return
            self._tasks.create_task(self._probe(KINDS[number % len(KINDS)], number))

    async def _probe(self, kind: str, number: int) -> None:
        account = self._system.sandbox.account
        if kind in ("New subscription", "Link"):
            customer = f"cus_buyer_{number}" if kind == "New subscription" else account.create_customer()
            subscription = account.create_subscription(customer)
        else:
            subscription = self._chance.choice(self._renewed) if self._renewed else ""
            if not subscription or subscription in self.subscriptions:
                return
            with account.quietly() if kind == "Request" else contextlib.nullcontext():
                account.update_subscription(
                    subscription, status="canceled" if kind == "Cancellation" else None, quantity=2
                )
        self.subscriptions.add(subscription)
        change = self._changes.latest(subscription, thin=self._thin or kind == THIN)
        self._waiting[change] = kind, time.perf_counter()
        if kind == "Link":
            await self._sql.execute("SELECT trueup.link_customer($1, $1)", customer)
        elif kind == "Request":
            await self._sql.execute("SELECT trueup.request_sync($1)", subscription.replace("sub_seed", "workspace"))
        else:
            is_upgrade = self._thin and kind in ("Upgrade", THIN)
            for webhook in (change.request, *[self._changes.specific("item_quantity_changed")] * is_upgrade):
                await self._client.post(webhook)

    async def _watch(self) -> None:
        deadline = time.perf_counter()
        while not self._arrivals.done() or (self._waiting and time.perf_counter() < deadline):
            if not self._stopped.is_set():
                deadline = time.perf_counter() + _LOST_SECONDS
            if asked := set(self._waiting):
                for change in asked.difference(await self._system.unwritten(asked, self._sql)):
                    kind, began = self._waiting.pop(change)
                    self.waits[kind].append(time.perf_counter() - began)
            await asyncio.sleep(0.025)
