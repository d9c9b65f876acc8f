"""One seed: traffic, an application and faults together, then calm, then the checker."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass

from tests.chaos import recording
from tests.chaos.application import Application
from tests.chaos.buyers import Buyers
from tests.chaos.checker import Violation, check
from tests.chaos.cluster import Cluster, insist
from tests.chaos.copies import Watcher
from tests.chaos.faults import BYSTANDER, FAULTS, LANES, LEASE_SECONDS
from tests.chaos.history import History
from tests.chaos.metering import Metering
from tests.chaos.removals import REMOVALS, remove
from tests.chaos.scene import is_a_page
from tests.chaos.shop import Shop
from tests.chaos.traffic import BUSY, CALM, Traffic

# Hours become seconds, so that leases end and every timer fires several times in one seed.
_SETTINGS = {
    "TRUEUP_TOPIC_PARTITIONS": 6,
    "TRUEUP_STRIPE_RATE": 2000,
    "TRUEUP_LEASE_SECONDS": LEASE_SECONDS,
    "TRUEUP_DRAIN_SECONDS": 1,
    "TRUEUP_SWEEP_SECONDS": 1,
    "TRUEUP_STALE_SECONDS": 5,
    "TRUEUP_SCAN_SECONDS": 4,
    "TRUEUP_SALES_SCAN_SECONDS": 8,
    "TRUEUP_EVENTS_SECONDS": 10,
    "TRUEUP_METER_SECONDS": 0.6,
    "TRUEUP_METER_RATE": 200,
}
_CHANGES_A_SECOND = 280
# Once the events are all made, while the last faults play out.
_LATE_CHANGES_A_SECOND = 50
# Past the longest back-off of a workspace that is not yet stuck, 96 s.
_RECOVERY_SECONDS = 150

# A seed with none of one of these has not tested what it claims to.
_NEEDED = (
    "events acknowledged",
    "webhooks dropped",
    "webhooks repeated",
    "webhooks reordered",
    "silent changes",
    "records through Kafka",
    "plan changes",
    "syncs by sweep",
    "confirmations by scan",
    "events caught up",
    "writes refused by revision",
    "relinks",
    "syncs requested",
    "inserts admitted",
    "inserts refused",
    "units counted",
    "units refused",
    "calls of reserve",
    "calls of settle",
    "calls of add_credits",
    "calls of revoke_credits",
    "holds refused",
    "balances in debt",
    "purchases",
    "late payments",
    "refunds made",
    "disputes made",
    "notes made",
    "silent changes of sales",
    "meter events",
    "negative meter events",
    "windows that ended with overage",
    "feed rows read",
    "commits out of order",
)
_CAUGHT_UP = """
    SELECT NOT EXISTS (
        SELECT FROM trueup.workspaces AS w, trueup.last_sync(w)
        WHERE customer_id IS NOT NULL
            AND (at IS NULL OR at < to_timestamp($1) OR cause NOT IN ('sweep', 'scan'))
    ) AND NOT EXISTS (SELECT FROM trueup.inbox WHERE cause NOT IN ('sweep', 'scan'))
      AND NOT EXISTS (SELECT FROM trueup.unread WHERE kind <> 'payer')
"""


@dataclass
class Outcome:
    history: History
    counts: dict[str, int]
    faults: Counter
    violations: list[Violation]
    gaps: list[str]  # what the seed should have exercised and did not


async def run_seed(postgres, kafka, folder, seed, events, faults=FAULTS, removed=()):
    async with Cluster(postgres, kafka, folder, _SETTINGS) as cluster:
        for safeguard in removed:
            await remove(cluster.sql, REMOVALS[safeguard])
        run = _Run(cluster, seed, events, faults)
        await run.prepare()
        async with asyncio.TaskGroup() as tasks:
            supervisor = tasks.create_task(cluster.supervise())
            await run.disturb()
            await run.recover()
            supervisor.cancel()
        history = await recording.record(cluster, run.application, run.never_happened)
        history.copies = await run.watcher.copies()
        for name in list(cluster.workers):
            await cluster.retire(name)
        counts = await recording.count(cluster, history) | {
            **run.watcher.counts,
            **await run.shop.record(history),
            **await run.buyers.record(history),
            **await run.metering.record(history),
            "silent changes": run.traffic.silent_changes,
            "records through Kafka": cluster.counts["records through Kafka"],
            "workers that exited": cluster.counts["workers that exited"],
        }
    found = gaps(counts, run.struck, events, faults, removed)
    return Outcome(history, counts, run.struck, check(history), found)


def gaps(counts, struck, events, faults, removed=()):
    needed = [*_NEEDED, *["writes refused by token"] * ("freeze_worker" in faults)]
    needed += ["meter events refused as duplicates"] * ("meter_loses_answers" in faults and "identifier" not in removed)
    return [
        *(
            f"no {name}"
            for name in needed
            if not counts[name] and name.removeprefix("writes refused by ") not in removed
        ),
        *(f"no {name}" for name in faults if not struck[name]),
        *(["too few events"] if counts["events"] < events else []),
        *(["most events never acknowledged"] if counts["events acknowledged"] < events / 3 else []),
    ]


class _Run:
    def __init__(self, cluster, seed, events, faults):
        self._cluster = cluster
        self._seed = seed
        self._events = events
        self._faults = faults
        self._over = False
        self.struck = Counter()
        self.never_happened = []
        self.traffic = Traffic(cluster.account, self._chance("traffic"))
        self.application = Application(cluster)
        self.shop = Shop(cluster, self.application)
        self.buyers = Buyers(cluster, self.application)
        self.metering = Metering(cluster, self.application)
        self.watcher = Watcher(cluster)

    def _chance(self, purpose):
        """A generator for each activity, so that the timing of one does not shift the draws of another."""
        return random.Random(f"{self._seed} {purpose}")

    async def prepare(self):
        cluster = self._cluster
        with cluster.account.quietly():
            customer = cluster.account.create_customer(f"cus_{BYSTANDER}")
            # Not a plan whose limit follows the seats: a late write that changed the limit would need a history row,
            # and fail for want of a cause even with the token removed.
            cluster.account.create_subscription(customer, ["price_team_monthly"], id=f"sub_{BYSTANDER}")
        await self.application.install([*BUSY, *CALM, BYSTANDER])
        await self.shop.install()
        await self.buyers.install()
        await self.metering.install()
        cluster.faults.latency = self._chance("latency").uniform(0.04, 0.15)
        cluster.webhooks.misbehave(drop=0.05, repeat=0.1, delay=1, seed=self._seed)
        await cluster.launch()

    async def disturb(self):
        application = self.application
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._change_stripe())
            for action, pause in (
                (application.race, 0.1),
                (application.spend, 0.1),
                (self.shop.trade, 0.02),
                (self.buyers.buy, 0.2),
                (self.buyers.take_back, 0.1),
                (self.buyers.spend, 0.05),
                (self.metering.use, 0.05),
                (self.metering.end_a_window, 0.5),
                (application.request_sync, 0.1),
                (application.relink, 0.7),
                (self.watcher.operate, 0.1),
                (self.watcher.follow, 0.05),
            ):
                tasks.create_task(self._repeat(action, pause))
            await self._expect(self._cluster.is_on_kafka, "the gateway and every worker to start using Kafka")
            await asyncio.wait([tasks.create_task(self._strike(lane)) for lane in LANES])
            while len(self._cluster.events()) < self._events:
                await asyncio.sleep(0.05)
            await self._let_the_sweep_work()
            await self._expect(self._timers_have_worked, "a sweep, a scan and a catch-up to do some work")
            self._over = True

    async def recover(self):
        cluster, chance = self._cluster, self._chance("aftermath")
        # In a short run most money goes back before its sale is first read. Now some does afterwards.
        await cluster.webhooks.idle()
        await self._expect(
            lambda: cluster.value("SELECT NOT EXISTS (SELECT FROM trueup.unread WHERE kind <> 'payer')"),
            "sales to be read",
        )
        for _ in range(100):
            await self.buyers.take_back(chance)
        stopped_at = time.time()
        await cluster.webhooks.idle()
        await self._expect(lambda: cluster.value(_CAUGHT_UP, stopped_at), "the work to end and every workspace to sync")
        await self._expect(lambda: self.buyers.are_all_found(stopped_at), "every change of a sale to be found")
        await self._expect(self.metering.is_all_sent, "all overage to be sent")
        # Postgres alone would keep the plans right, and so hide a consumer that never came back.
        await self._expect(cluster.is_on_kafka, "the gateway and every worker to be back on Kafka")
        await self._expect(self.watcher.is_settled, "the feed to be written and published")

    async def _change_stripe(self):
        due = time.monotonic()
        while not self._over:
            rate = _CHANGES_A_SECOND if len(self._cluster.events()) < self._events else _LATE_CHANGES_A_SECOND
            due = max(due, time.monotonic() - 0.5) + 1 / rate
            await asyncio.sleep(due - time.monotonic())
            self.traffic.step()

    async def _repeat(self, action, pause):
        chance = self._chance(action.__qualname__)
        while not self._over:
            await action(chance)
            await asyncio.sleep(chance.uniform(0, 2 * pause))

    async def _strike(self, lane):
        chance = self._chance(lane[0].__name__)
        # A longer seed has more rounds, each spread over its share of the traffic.
        rounds = max(1, self._events // 5000)
        span = self._events / _CHANGES_A_SECOND / rounds
        began = time.monotonic()
        for number in range(rounds):
            moments = sorted(span * (number + chance.uniform(0, 0.55)) for _ in lane)
            for moment, fault in zip(moments, chance.sample(lane, len(lane)), strict=True):
                if fault.__name__ in self._faults:
                    await asyncio.sleep(began + moment - time.monotonic())
                    await self._apply(fault)

    async def _apply(self, fault):
        with (self._cluster.folder / "faults.log").open("a") as log:
            print(f"{time.time():.3f} {fault.__name__} begins", file=log, flush=True)
            await fault(self._cluster, self._chance(f"{fault.__name__} {self.struck[fault.__name__]}"))
            print(f"{time.time():.3f} {fault.__name__} ends", file=log)
        self.struck[fault.__name__] += 1

    async def _let_the_sweep_work(self):
        """Scans that nothing has disturbed keep every idle row too fresh for the sweep, so hold them up if need be."""
        stall = self._cluster.faults.stall(None, path="/v1/subscriptions", when=is_a_page)

        async def has_worked():
            return (await insist(lambda: recording.repairs(self._cluster)))["syncs by sweep"]

        await self._expect(has_worked, "a sweep to do some work")
        stall.release()

    async def _timers_have_worked(self):
        done = await insist(lambda: recording.repairs(self._cluster))
        return all(count for name, count in done.items() if name in _NEEDED)

    async def _expect(self, look, what):
        deadline = time.monotonic() + _RECOVERY_SECONDS
        while not await look():
            if time.monotonic() > deadline:
                self.never_happened.append(what)
                return
            await asyncio.sleep(0.25)
