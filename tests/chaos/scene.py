"""A worker's steps, taken one at a time by a test, under the fault run's audit."""

import asyncio
import contextlib
import time
from collections import defaultdict
from operator import attrgetter

from agents.budget import Budget
from agents.scan import AccountScan
from billing.reader import StripeReader
from runtime.settings import Settings
from tables import sync, timers
from tables.queue import Priority
from tests.chaos import recording
from tests.chaos.history import Promise

_LEASE_SECONDS = 300


def is_a_page(request):
    return request.customer is None and request.query.get("limit") == "100"


def is_a_later_page(request):
    return is_a_page(request) and "starting_after" in request.query


def is_for_new_ones(request):
    return is_a_page(request) and "current_period_start[gte]" not in request.query


class Scene:
    """Workspace `w` pays and has been read. So has `other`, which shows a listing to be of this account."""

    races = sprees = ()

    def __init__(self, stack):
        self.stack, self.account = stack, stack.account
        self.links, self.promises = {}, []

    async def __aenter__(self):
        settings = Settings(**self.stack.settings)
        self._reader = StripeReader(settings)
        self._budget = Budget(settings, self.stack.db, self._reader)
        await recording.begin(self.stack)
        # With purchases, a request has sales to look for, and that alone keeps a listing from standing in.
        await self.stack.sql.execute("DELETE FROM trueup.purchases")
        await self.stack.start("gateway")
        await self.add("w", "other")
        return self

    async def __aexit__(self, *error):
        await self._reader.__aexit__(*error)

    async def add(self, *workspaces, **subscription):
        await self.stack.add(*workspaces, **subscription)
        self.links |= {workspace: f"cus_{workspace}" for workspace in workspaces}
        await self.prepared()

    async def prepared(self):
        """The stories begin here."""
        await self.work()
        self._began = time.time()

    async def renew(self, *subscriptions, fail=False):
        for subscription in subscriptions or ["sub_w"]:
            self.account.renew_subscription(subscription, fail=fail)
        await self.stack.webhooks.idle()

    async def change(self, subscription="sub_w", **terms):
        self.account.update_subscription(subscription, **terms)
        await self.stack.webhooks.idle()

    def change_quietly(self, subscription="sub_w", **terms):
        with self.account.quietly():
            self.account.update_subscription(subscription, **terms)

    async def ask(self, function="request_sync", *args):
        asked_at, places = time.time(), "".join(f", ${n + 1}::text" for n in range(len(args)))
        revision = await self.stack.sql.fetchval(f"SELECT trueup.{function}('w'{places})", *args)
        self.promises.append(Promise("w", asked_at, revision))

    async def read(self, workspace="w"):
        """Claims the workspace and reads Stripe. Nothing is written until `land`."""
        await self.stack.sql.execute("SELECT trueup.drain_inbox(100)")
        await self.stack.skip_the_wait(workspace)
        (claim,) = await sync.claim(self.stack.db, [workspace], Priority.URGENT, 1e6, _LEASE_SECONDS)
        said = await self._reader.read_customer(claim.customer_id, claim.expected, self._budget.book)
        return sync.Result(
            workspace, claim.customer_id, claim.token, said.subscriptions, said.request_id, dates=said.dates
        )

    async def land(self, result):
        await sync.finish(self.stack.db, [result], 3600)

    async def work(self):
        await self.stack.sql.execute("SELECT trueup.drain_inbox(100)")
        for workspace in self.links:
            if (await self.stack.row(workspace))["due_at"]:
                await self.land(await self.read(workspace))

    async def overtaken(self, times):
        """Reads of `w` that each land after a further event."""
        for _ in range(times):
            read = await self.read()
            await self.renew()
            await self.land(read)

    async def scan(self, timer="scan"):
        db = self.stack.db
        # As if a worker had begun it: a listing of renewals would not pay here.
        await self.stack.sql.execute(
            "UPDATE trueup.timers SET fence = gen_random_uuid(), lease_until = now(), started_at = now() "
            "WHERE name = $1",
            timer,
        )
        run = await timers.claim(db, timer, 0, _LEASE_SECONDS)
        try:
            await timers.finish(db, run, await AccountScan(db, self._reader, self._budget).run(run))
        except asyncio.CancelledError:
            await timers.lease(db, run, 0)
            raise

    @contextlib.asynccontextmanager
    async def listing(self, held=is_a_page, timer="scan"):
        """The block runs while a page is on its way back from Stripe. It gets the task, which it may cancel."""
        stall = self.stack.faults.stall(when=held)
        async with asyncio.TaskGroup() as tasks:
            scanning = tasks.create_task(self.scan(timer))
            await stall.reached()
            yield scanning
            stall.release()

    async def end(self):
        """The history, and each workspace's story: the kinds of its writes and confirmations, in order."""
        await self.work()
        history, stories = await recording.record(self.stack, self, []), defaultdict(list)
        for write in sorted([*history.writes, *history.confirmations], key=attrgetter("at")):
            if write.at > self._began and write.workspace != "other":
                stories[write.workspace].append(write.kind)
        return history, {workspace: ", ".join(kinds) for workspace, kinds in stories.items()}
