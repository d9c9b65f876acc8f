"""From Stripe's event to usable credits, at default settings: on a quiet account, and in a wave of renewals."""

import asyncio
import gc
import random
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import asyncpg

from benchmarks import wave
from benchmarks.changes import Changes
from benchmarks.loads import STRIPE_LATENCY
from benchmarks.report import number, percentile, table, verdict
from billing.catalogue import Counting, Purchase, Quota
from runtime.settings import Settings
from tables import plans
from tables.database import Database
from trueup.local.kafka import Kafka

_A_SECOND = 3
_BUYERS = 1000
_CREDITS = 500
_TARGET_SECONDS = 0.5
_LOST_SECONDS = 60
_HAVE_CREDITS = "SELECT w FROM unnest($1::text[]) AS w, trueup.balance(w, 'tokens') WHERE available >= $2"


@dataclass
class Figures:
    quiet: list[float] = field(default_factory=list)
    in_a_wave: list[float] = field(default_factory=list)
    wave_seconds: list[float] = field(default_factory=list)
    wrong: int = 0


class _Selling(wave.Renewing):
    async def install(self) -> None:
        await super().install()
        async with Database(Settings.model_validate({"DATABASE_URL": self.postgres.url})) as db:
            had = await plans.required(db)
            await plans.apply(
                db,
                replace(
                    had,
                    plans=tuple(replace(plan, quotas=plan.quotas | {"tokens": Quota(0, 0)}) for plan in had.plans),
                    quotas=had.quotas | {"tokens": Counting("billing_month")},
                    purchases=(Purchase(name="pack", prices=("price_pack",), credits={"tokens": _CREDITS}),),
                ),
            )

    def paid_renewal(self) -> list[bytes]:
        """What else a seller's endpoint is sent at a renewal. trueup stores neither, so one pair can be reused."""
        account = self.sandbox.account
        subscription = account.sales.subscribe(account.create_customer(), ["price_team_monthly"])
        before = len(account.events)
        account.renew_subscription(subscription)
        sent = [each for each in account.events[before:] if each.type in ("invoice.paid", "payment_intent.succeeded")]
        return [Changes(self.sandbox, self.webhook_url).request(self.sandbox.webhooks.body(each)) for each in sent]


async def _buy_until(
    done: asyncio.Future[Any], system: _Selling, buyers: list[int], chance: random.Random
) -> list[float]:
    """Subscribers buy a pack at random times. Each is timed until another connection finds the credits available."""
    waiting: dict[str, float] = {}
    waits: list[float] = []
    sql = await asyncpg.connect(system.postgres.url)
    next_at = deadline = time.perf_counter()
    while not done.done() or (waiting and time.perf_counter() < deadline):
        if not done.done() and buyers and time.perf_counter() >= next_at:
            buyer = buyers.pop()
            waiting[f"workspace_{buyer}"] = time.perf_counter()
            system.sandbox.account.sales.buy(f"cus_seed_{buyer}", ["price_pack"])
            next_at, deadline = next_at + chance.expovariate(_A_SECOND), time.perf_counter() + _LOST_SECONDS
        for (workspace,) in await sql.fetch(_HAVE_CREDITS, list(waiting), _CREDITS) if waiting else ():
            waits.append(time.perf_counter() - waiting.pop(workspace))
        await asyncio.sleep(0.01)
    await sql.close()
    await done
    return waits + [_LOST_SECONDS] * len(waiting)


async def measure(folder: Path, kafka: Kafka | None, renewals: int, seconds: float, seed: int, into: Figures) -> None:
    chance = random.Random(seed)
    async with _Selling(folder / f"purchases-{seed}", renewals, kafka) as system:
        webhooks, buyers = system.sandbox.webhooks, chance.sample(range(renewals), min(_BUYERS, renewals))
        wanted = wave.Renewals(system, wave.Wave("trueup", renewals), 0, chance, system.paid_renewal())
        webhooks.url, webhooks.types = system.webhook_url, ("checkout.session.completed", "payment_intent.succeeded")
        wave.begin(system, wave.Wave("trueup", renewals))
        into.quiet += await _buy_until(asyncio.ensure_future(asyncio.sleep(seconds)), system, buyers, chance)
        began = time.perf_counter()
        into.in_a_wave += await _buy_until(asyncio.ensure_future(system.serve(wanted)), system, buyers, chance)
        into.wave_seconds.append(time.perf_counter() - began)
        into.wrong += await wanted.wrong(set()) + (into.quiet + into.in_a_wave).count(_LOST_SECONDS)
        gc.unfreeze()


def section(figures: Figures, renewals: int) -> str:
    wave_title = f"In a wave of {renewals:,} renewals, of {number(percentile(figures.wave_seconds, 0.5))} s"
    rows = [
        [title, wave.percentiles(waits), verdict(percentile(waits, 0.99) < _TARGET_SECONDS)]
        for title, waits in (("On a quiet account", figures.quiet), (wave_title, figures.in_a_wave))
    ]
    return (
        f"### Purchases\n\nDefault settings, {_A_SECOND} a second. Stripe is {STRIPE_LATENCY * 1000:g} ms away.\n\n"
        + table(["Event to credits", "p50 / p99, ms (count)", f"p99 under {_TARGET_SECONDS} s"], rows)
    )
