"""A wave of renewals, some of them failing, at default settings, against a Stripe that enforces its rate limit."""

import asyncio
import contextlib
import gc
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import click

from benchmarks import machine
from benchmarks.changes import Change, Changes
from benchmarks.client import Client, RefusedError
from benchmarks.loads import STRIPE_LATENCY
from benchmarks.ours import LIFTED_BUDGET
from benchmarks.peers import SyncEngine
from benchmarks.probes import KINDS, PAID_FOR, THIN, Probes
from benchmarks.report import number, percentile, spread, table, verdict
from benchmarks.scale import Filled
from benchmarks.speed import SYSTEMS
from benchmarks.system import System
from runtime.settings import Settings
from trueup.local.kafka import Kafka
from trueup.sandbox import periods

RENEWALS = 20_000
FAILING = 0.1
SLOW_PAGE_SECONDS = 2.0
PEER = "sync-engine-refetch"

_RATE_LIMIT = 25
_CONNECTIONS = 32
_SILENT_CHANGES = 20
# The limit sets the peer's pace, whatever the size, and the whole wave would take it a quarter of an hour.
_PEERS_RENEWALS = 1000
_BUDGET = Settings.model_fields["stripe_rate"].default
# The targets: times the budget's pace, for a wave of the whole account and for one of a part; and waits.
_WHOLE_TIMES, _PART_TIMES = 30, 20
_PAID_FOR_SECONDS, _THIN_SECONDS = 0.5, 2
_MEGABYTES = 300

_WAITING_SINCE = """
    SELECT EXISTS (SELECT FROM trueup.queue WHERE queued_at <= $1) OR EXISTS (SELECT FROM trueup.inbox WHERE at <= $1)
"""


@dataclass(frozen=True)
class Wave:
    system: str
    renewals: int
    page_seconds: float = STRIPE_LATENCY
    others: int = 0  # Subscribers who do not renew.
    failing: float = FAILING
    thin: bool = False


@dataclass
class Figures:
    renewals: int
    seconds: float
    reads: int
    refused_reads: int
    wrong: int  # Rows without the new period or the failure, silent changes not found, and probes never served.
    sending: float = 0  # The part of `seconds` until the last webhook was answered.
    megabytes: float = 0
    waits: dict[str, list[float]] = field(default_factory=dict)


class Renewing(Filled):
    """After its first scan, with a gateway and a worker at default settings."""

    async def start(self) -> None:
        await super().start()
        await self.sql.execute(
            "INSERT INTO trueup.subscription_owners SELECT subscription_id, customer_id FROM trueup.workspaces"
        )
        await Probes.prepare(self)
        defaults, self.settings = self.settings, self.settings | LIFTED_BUDGET
        worker = self.spawn("worker")
        await self.until(self.has_scanned, "the first account scan", every=0.25, timeout=120 + self.customers / 500)
        await self.until(self.is_idle, "the first syncs")
        await self.until(self.feed_is_out, "the feed's first rows", every=0.25, timeout=120 + self.customers / 500)
        await asyncio.to_thread(worker.stop)
        self.processes.remove(worker)
        self.settings = defaults
        await self.sql.execute("VACUUM ANALYZE")
        account = self.sandbox.account
        for subscription in account.subscriptions.ordered():  # Or the sandbox would pause for it in mid-wave.
            account.period_start(subscription, account.now())
        await self.launch()

    async def serve(self, renewals: "Renewals") -> float:
        """Sends the wave, and waits until it has cleared. Returns the seconds that the sending took."""
        began = time.perf_counter()
        async with asyncio.timeout(60 + self.customers / 50):
            await renewals.send()
        seconds = time.perf_counter() - began
        sent_at = await self.sql.fetchval("SELECT now()")

        async def is_cleared() -> bool:
            return not await self.sql.fetchval(_WAITING_SINCE, sent_at)

        await self.until(is_cleared, "the wave to clear", every=0.1, timeout=120 + self.customers / 10)
        return seconds


class Renewals:
    """Each is made as it is sent. Some are changed again, quietly, while their webhook is on its way."""

    def __init__(
        self, system: System, wave: Wave, silent: int, chance: random.Random, also: Sequence[bytes] = ()
    ) -> None:
        """`also` are further webhooks to send with each that is paid."""
        self._also = also
        self._thin = wave.thin
        self.acknowledged: list[str] = []  # Subscriptions, apart from those that failed or have a silent change.
        self._changed: list[Change] = []  # Those others.
        self._system = system
        self._changes = Changes(system.sandbox, system.webhook_url)
        self._order = chance.sample(range(system.customers), wave.renewals)
        self._to_fail = set(chance.sample(self._order, round(wave.renewals * wave.failing)))
        self._to_change = set(chance.sample(self._order, silent))

    async def send(self) -> None:
        remaining = iter(self._order)
        with Client(self._system.webhook_url) as client:
            await asyncio.gather(*(self._send_each(client, remaining) for _ in range(_CONNECTIONS)))

    async def _send_each(self, client: Client, remaining: Iterator[int]) -> None:
        account = self._system.sandbox.account
        for each in remaining:
            subscription = f"sub_seed_{each}"
            fails = each in self._to_fail
            account.renew_subscription(subscription, fail=fails)
            change = self._changes.latest(subscription, thin=self._thin)
            also = self._also if not fails else [self._changes.specific("past_due")] if self._thin else []
            if each in self._to_change:
                with account.quietly():
                    account.update_subscription(subscription, status="canceled" if each % 2 else None, quantity=2)
                self._changed.append(self._changes.latest(subscription))
            elif fails:
                self._changed.append(change)
            for webhook in (change.request, *also):
                while True:
                    # Stripe would send it again much later. At once is kinder to whoever refused it.
                    with contextlib.suppress(RefusedError):
                        await client.post(webhook)
                        break
            if each not in self._to_change and not fails:
                self.acknowledged.append(subscription)

    async def wrong(self, but_for: set[str]) -> int:
        account = self._system.sandbox.account
        stored = {row[0]: row[1] for row in await self._system.sql.fetch(self._system.PERIOD_ENDS)}
        return len(await self._system.unwritten(self._changed)) + sum(
            stored.get(each) != periods.period_end(account.subscriptions.get(each), account.now())
            for each in self.acknowledged
            if each not in but_for
        )


async def measure(folder: Path, kafka: Kafka | None, wave: Wave, seed: int) -> Figures:
    folder /= f"wave-{wave.system}-{wave.renewals}-{seed}"
    chance = random.Random(seed)
    if wave.system == PEER:
        wave = replace(wave, renewals=min(wave.renewals, _PEERS_RENEWALS))
        async with SyncEngine(folder, wave.renewals, refetch=True) as peer:
            began = begin(peer, wave)
            renewals = Renewals(peer, wave, 0, chance)
            async with asyncio.timeout(60 + wave.renewals / 5):
                await renewals.send()
            return await _figures(peer, wave, began, renewals, set())

    async with Renewing(folder, wave.renewals + wave.others, kafka) as system:
        renewals = Renewals(system, wave, _SILENT_CHANGES, chance)
        began = begin(system, wave)
        async with Probes(system, renewals.acknowledged, wave.renewals, wave.thin, chance) as probes:
            sending = await system.serve(renewals)
            probes.stop()
            figures = await _figures(system, wave, began, renewals, probes.subscriptions)
        figures.sending = sending
        figures.waits, figures.wrong = probes.waits, figures.wrong + probes.unserved
        figures.megabytes = machine.peak_megabytes(system.processes[-1].pid)
        return figures


def begin(system: System, wave: Wave) -> float:
    faults = system.sandbox.faults
    faults.latency, faults.page_latency = STRIPE_LATENCY, wave.page_seconds - STRIPE_LATENCY
    faults.rate_limit = _RATE_LIMIT
    system.sandbox.request_counts.clear()
    gc.collect()
    gc.freeze()
    return time.perf_counter()


async def _figures(system: System, wave: Wave, began: float, renewals: Renewals, probed: set[str]) -> Figures:
    seconds, reads = time.perf_counter() - began, system.reads
    refused = sum(count for (_, status), count in system.sandbox.request_counts.items() if status == 429)
    figures = Figures(wave.renewals, seconds, reads - refused, refused, await renewals.wrong(probed))
    gc.unfreeze()
    click.echo(
        f"  {SYSTEMS[wave.system]}, {wave.renewals:,} renewals: {seconds:.1f} s, {figures.wrong} wrong", err=True
    )
    return figures


def section(results: dict[Wave, list[Figures]]) -> str:
    header = [
        "Renewals",
        "Seconds",
        "Of those, sending",
        "Applied a second",
        "Reads an event",
        "Refused reads",
        "Wrong rows",
        "Peak MB",
    ]
    rows = [
        [
            _title(wave),
            f"{rounds[0].renewals:,}",
            number(median(r.seconds for r in rounds)),
            number(median(r.sending or r.seconds for r in rounds)),
            spread(r.renewals / r.seconds for r in rounds),
            f"{median(r.reads / r.renewals for r in rounds):.3f}",
            sum(r.refused_reads for r in rounds),
            sum(r.wrong for r in rounds),
            number(max(r.megabytes for r in rounds)) if rounds[0].megabytes else "",
        ]
        for wave, rounds in results.items()
    ]
    ours = {wave: rounds for wave, rounds in results.items() if wave.system != PEER}
    waits = [[kind, *(percentiles(_waits(rounds, [kind])) for rounds in ours.values())] for kind in KINDS]
    return "\n".join(
        [
            f"### A wave of renewals\n\nDefault settings. Stripe is {STRIPE_LATENCY * 1000:g} ms away and allows "
            f"{_RATE_LIMIT} reads a second.\n",
            table(["Wave", *header], rows),
            *([table(["Meanwhile: p50 / p99, ms (count)", *map(_title, ours)], waits), _targets(ours)] if ours else []),
        ]
    )


def _targets(results: dict[Wave, list[Figures]]) -> str:
    rows = []
    for wave, rounds in results.items():
        times = median(r.renewals / r.seconds for r in rounds) / _BUDGET
        least = _PART_TIMES if wave.others else _WHOLE_TIMES
        paid_for, thin = (percentile(_waits(rounds, kinds) or [0], 0.99) for kinds in (PAID_FOR, [THIN]))
        peak = max(r.megabytes for r in rounds)
        judged = [
            ("times the budget's pace", number(times), f"at least {least}", times >= least),
            (
                "a purchase, upgrade or cancellation, p99, s",
                number(paid_for),
                f"at most {_PAID_FOR_SECONDS}",
                paid_for <= _PAID_FOR_SECONDS,
            ),
            ("a thin upgrade, p99, s", number(thin), f"at most {_THIN_SECONDS}", thin <= _THIN_SECONDS),
            ("worker's peak MB", number(peak), f"under {_MEGABYTES}", peak < _MEGABYTES),
        ]
        right = not any(r.wrong for r in rounds)
        rows += [[f"{_title(wave)}: {what}", got, target, verdict(met and right)] for what, got, target, met in judged]
    return table(["Measure", "Result", "Target", "Verdict"], rows)


def _title(wave: Wave) -> str:
    parts = [
        f"trueup, {wave.renewals:,}" + f" of {wave.renewals + wave.others:,}" * bool(wave.others),
        *[f"{wave.failing:.0%} failing"] * (wave.failing != FAILING),
        *["thin"] * wave.thin,
        *[f"{wave.page_seconds:g} s a page"] * (wave.page_seconds != STRIPE_LATENCY),
    ]
    return SYSTEMS[PEER] if wave.system == PEER else ", ".join(parts)


def _waits(rounds: list[Figures], kinds: Sequence[str]) -> list[float]:
    return [seconds for result in rounds for kind in kinds for seconds in result.waits[kind]]


def percentiles(waits: list[float]) -> str:
    shown = " / ".join(number(percentile(waits, share) * 1000) for share in (0.5, 0.99))
    return f"{shown} ({len(waits)})" if waits else ""
