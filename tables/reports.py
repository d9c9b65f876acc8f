"""What the diagnosis commands read. The fields' names are also the keys of their JSON."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from runtime import metrics
from tables import guards, overage
from tables.database import Session

# Keyed by the names in metrics.FIGURES.
Figures = dict[str, Any]

_FIGURES_SECONDS = 8


@dataclass(frozen=True)
class Overview:
    now: datetime
    livemode: bool | None
    outage_since: datetime | None
    timers_run: list[str]
    extension_reason: str | None


@dataclass(frozen=True)
class Worker:
    worker_id: str
    version: str
    transport: str
    partitions: list[int]
    started_at: datetime
    seen_at: datetime


@dataclass(frozen=True)
class UnlinkedPayer:
    customer_id: str
    subscription_id: str
    plan: str


@dataclass(frozen=True)
class StraySale:
    sale_id: str
    problem: str  # One of errors.STRAY_ADVICE.
    customer_id: str | None
    price_id: str
    product_id: str | None
    paid_at: datetime


@dataclass(frozen=True)
class HiddenPurchase:
    workspace_id: str
    override_plan: str
    synced_plan: str


@dataclass(frozen=True)
class DoublePayer:
    workspace_id: str
    customer_id: str
    subscriptions: dict[str, str]  # Each with the plan that it gives.

    def __str__(self) -> str:
        return ", ".join(f"{subscription} gives {plan}" for subscription, plan in self.subscriptions.items())


@dataclass(frozen=True)
class Survey:
    """The parts of the status that take a read of every workspace, or may be as long."""

    figures: Figures
    unknown_prices: list[str]
    unlinked_payers: list[UnlinkedPayer]
    stray_sales: list[StraySale]
    hidden_purchases: list[HiddenPurchase]
    double_payers: list[DoublePayer]


@dataclass(frozen=True)
class Status(Survey, Overview):
    workers: list[Worker]
    broken_guards: list[guards.BrokenGuard]
    faulty_meters: list[overage.FoundMeter]


@dataclass(frozen=True)
class _Lag:
    steps: int
    count: int


@dataclass(frozen=True)
class Stuck:
    workspace_id: str
    customer_id: str
    effective_plan: str
    lapses_at: datetime | None
    failures: int
    kind: str
    error: str | None
    request_id: str | None
    failed_at: datetime | None
    next_try: datetime


@dataclass(frozen=True)
class Entitlement:
    workspace_id: str
    customer_id: str | None
    effective_plan: str
    limits: dict[str, int | None]
    reason: str
    synced_plan: str
    subscription_id: str | None
    status: str | None
    synced_at: datetime | None
    fresh_until: datetime | None
    revision: int
    synced_revision: int


@dataclass(frozen=True)
class EntitlementDetails(Entitlement):
    features: dict[str, Any]
    quotas: dict[str, int | None]
    addons: dict[str, int]
    seats: int | None
    price_id: str | None
    period_start: datetime | None
    period_end: datetime | None
    trial_end: datetime | None
    grace_until: datetime | None
    cancel_at: datetime | None
    changes_at: datetime | None


async def cached_figures(db: Session) -> Figures:
    return await db.value(Figures, "trueup.cached_figures", timeout=_FIGURES_SECONDS)


async def survey(db: Session) -> Survey:
    return Survey(
        figures=await db.value(Figures, "current_totals"),
        unknown_prices=await unknown_prices(db),
        unlinked_payers=await db.rows(UnlinkedPayer, "unlinked_payers"),
        stray_sales=await db.rows(StraySale, "stray_sales"),
        hidden_purchases=await db.rows(HiddenPurchase, "hidden_purchases"),
        double_payers=await db.rows(DoublePayer, "double_payers", None),
    )


async def status(db: Session, surveyed: Survey | None = None) -> Status:
    surveyed = surveyed or await survey(db)
    figures = await db.value(Figures, "current_figures") | surveyed.figures
    for figure in metrics.FIGURES:
        if figure.label:
            figures[figure.name] = dict.fromkeys(figure.values, 0) | figures[figure.name]
    return Status(
        **vars(await overview(db)),
        **vars(replace(surveyed, figures=figures)),
        workers=await db.rows(Worker, "workers"),
        broken_guards=await guards.broken(db),
        faulty_meters=await overage.faulty_meters(db),
    )


async def overview(db: Session) -> Overview:
    return await db.row(Overview, "overview")


async def payers_by_lag(db: Session, step: timedelta, most: int) -> dict[int, int]:
    """How many payers were last synced so many whole steps ago, from 1. The last count has all who are older."""
    return {row.steps: row.count for row in await db.rows(_Lag, "payers_by_lag", step, most)}


async def unknown_prices(db: Session) -> list[str]:
    return await db.values(str, "unknown_prices")


async def stuck(db: Session) -> dict[str, list[Stuck]]:
    """By kind of error; within each, those that lapse soonest come first."""
    causes: dict[str, list[Stuck]] = {}
    for row in await db.rows(Stuck, "stuck"):
        causes.setdefault(row.kind, []).append(row)
    return causes


async def entitlement(db: Session, workspace_id: str) -> Entitlement:
    return await db.row(Entitlement, "trueup.entitlement", workspace_id)


async def entitlement_details(db: Session, workspace_id: str) -> EntitlementDetails:
    return await db.row(EntitlementDetails, "trueup.entitlement_details", workspace_id)
