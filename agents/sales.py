"""Reading the subjects of trueup.unread: within a workspace's sync, or by a look-up if they have no workspace."""

import asyncio
import time
from functools import partial

import structlog

from agents.budget import Budget
from billing.reader import ReadError, StripeReader, within
from billing.sales import Kind
from billing.sales_lists import SALES, SESSION_SECONDS
from billing.sales_reader import SalesReader
from billing.subscriptions import ENDED, Stored
from runtime import metrics
from tables import sales
from tables.database import Database
from tables.queue import Priority
from tables.sales import Read

log = structlog.get_logger()

_LOOKUPS_AT_ONCE = 10
_LISTS = (Kind.RECENT, Kind.HISTORY)


class Sales:
    def __init__(self, db: Database, reader: StripeReader, budget: Budget, lease: float) -> None:
        self._db = db
        self._reader = reader
        self._budget = budget
        self._lease = lease

    async def read_for(self, workspace_id: str, reads: list[Read], deadline: float) -> list[Read]:
        """For a sync. What a customer's lists show is read at once, so that a request_sync finds a new purchase."""

        async def in_turn(some: list[Read]) -> None:
            for read in some:
                await self._attempt(read, deadline)

        # A sync's further requests go before all new work, so those that nobody waits for are made one at a time.
        await asyncio.gather(
            *(in_turn([read]) for read in reads if read.is_urgent), in_turn([r for r in reads if not r.is_urgent])
        )
        if any(read.kind in _LISTS and not read.error for read in reads):
            tried = {(read.kind, read.id) for read in reads}
            found = [
                read
                for read in await sales.take_unread(self._db, workspace_id)
                if (read.kind, read.id) not in tried and read.kind not in (*_LISTS, Kind.BOUNCE)
            ]
            return [*reads, *await self.read_for(workspace_id, found, deadline)]
        return reads

    async def check_bounces(self, reads: list[Read], subscriptions: list[Stored], deadline: float) -> list[Read]:
        """A first invoice is also voided when an attempt to subscribe is given up, which needs no read."""
        running = {each["id"] for each in subscriptions if each["status"] not in (*ENDED, "incomplete")}
        await asyncio.gather(*(self._attempt(read, deadline) for read in reads if read.id in running))
        return reads

    async def look_up(self) -> None:
        await self._look_up(Priority.URGENT)

    async def look_up_in_background(self) -> None:
        await self._look_up(Priority.PAID)

    async def _look_up(self, priority: Priority) -> None:
        async def look(read: Read) -> None:
            await self._budget.wait_for_turn(priority)
            await self._attempt(read, time.monotonic() + self._lease, is_prepaid=True)

        is_urgent = priority is Priority.URGENT
        while (lookups := await sales.take_lookups(self._db, is_urgent, _LOOKUPS_AT_ONCE, self._lease)).reads:
            await asyncio.gather(*map(look, lookups.reads))
            for read in lookups.reads:
                await sales.finish_lookup(self._db, read, lookups.began)

    async def _read(self, read: Read, is_prepaid: bool) -> None:
        ask_about = partial(sales.prices_to_ask_about, self._db)
        reader = SalesReader(self._reader, self._budget.book, ask_about, is_prepaid=is_prepaid)
        if read.kind in _LISTS:
            await self._list(read.id, time.time() - SESSION_SECONDS if read.kind is Kind.RECENT else 0)
        elif read.kind is Kind.PAYER:
            reading = await self._reader.read_customer(read.id, None, self._budget.book)
            read.subscriptions, read.keys = reading.subscriptions, reading.keys
        elif read.kind is Kind.BOUNCE:
            read.has_bounced = await reader.has_bounced(read.id)
        else:
            found = await reader.read(read.kind, read.id)
            read.customer, read.sale, read.leads = found.customer, found.sale, found.leads

    async def _list(self, customer_id: str, since: float) -> None:
        for source in SALES:
            after = None
            while True:
                await self._budget.book()
                listing = await source.page(self._reader, since, after, customer=customer_id)
                await sales.note_listing(self._db, listing)
                if not (after := listing.cursor):
                    break

    async def _attempt(self, read: Read, deadline: float, *, is_prepaid: bool = False) -> None:
        """A failure is the subject's own, so that it holds up neither the subscriptions nor another sale."""
        try:
            async with within(deadline - time.monotonic()):
                await self._read(read, is_prepaid)
        except ReadError as error:
            read.error, read.error_kind, read.permission = str(error), error.kind, error.permission
            log.warning("cannot read", kind=read.kind, id=read.id, error=str(error), request_id=error.request_id)
            await self._budget.is_own_fault(error)
        metrics.sale_reads.labels("failed" if read.error else "ok").inc(
            read.kind not in (Kind.SUBSCRIPTION, Kind.PAYER)
        )
