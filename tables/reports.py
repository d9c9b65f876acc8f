"""What the diagnosis commands read. The fields' names are also the keys of their JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from billing import metrics
from billing.subscriptions import Stored
from tables.database import Session
from tables.operators import Identity

# Keyed by the names in metrics.FIGURES.
Figures = dict[str, Any]

_RECENT = 10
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
class Status(Overview):
    figures: Figures
    workers: list[Worker]
    unknown_prices: list[str]
    unlinked_payers: list[UnlinkedPayer]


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
class Details:
    subscriptions: list[Stored] | None
    request_id: str | None
    plan: str | None
    seats: int | None
    override_plan: str | None
    override_seats: int | None
    override_reason: str | None
    override_until: datetime | None
    due_at: datetime | None
    cause: str | None
    lease_until: datetime | None
    failures: int
    stuck: bool
    failed_at: datetime | None
    error_kind: str | None
    error: str | None
    error_request_id: str | None


@dataclass(frozen=True)
class SeenEvent:
    event_id: str
    received_at: datetime
    type: str
    source: str


@dataclass(frozen=True)
class Change:
    at: datetime
    old_plan: str | None
    new_plan: str | None
    cause: str
    event_id: str | None
    request_id: str | None
    note: str | None


@dataclass(frozen=True)
class Explanation:
    """`entitlement` and `details` are None for a customer with no workspace."""

    now: datetime
    workspace_id: str | None
    customer_id: str | None
    entitlement: Entitlement | None
    details: Details | None
    outage_since: datetime | None
    extension_reason: str | None
    events: list[SeenEvent]
    changes: list[Change]


@dataclass(frozen=True)
class Derived:
    plan: str
    seats: int | None
    subscription_id: str | None
    status: str | None
    reason: str


async def cached_figures(db: Session) -> Figures:
    return await db.value(Figures, "cached_figures", timeout=_FIGURES_SECONDS)


async def status(db: Session) -> Status:
    overview, figures = await db.row(Overview, "overview"), await db.value(Figures, "current_figures")
    for figure in metrics.FIGURES:
        if figure.label:
            figures[figure.name] = dict.fromkeys(figure.values, 0) | figures[figure.name]
    return Status(
        **vars(overview),
        figures=figures,
        workers=await db.rows(Worker, "workers"),
        unknown_prices=await unknown_prices(db),
        unlinked_payers=await db.rows(UnlinkedPayer, "unlinked_payers"),
    )


async def unknown_prices(db: Session) -> list[str]:
    return await db.values(str, "unknown_prices")


async def some_payers(db: Session, count: int) -> list[str]:
    """The customers of the workspaces that were last seen paying."""
    return await db.values(str, "some_payers", count)


async def stuck(db: Session) -> dict[str, list[Stuck]]:
    """By kind of error; within each, those that lapse soonest come first."""
    causes: dict[str, list[Stuck]] = {}
    for row in await db.rows(Stuck, "stuck"):
        causes.setdefault(row.kind, []).append(row)
    return causes


async def entitlement(db: Session, workspace_id: str) -> Entitlement:
    return await db.row(Entitlement, "entitlement", workspace_id)


async def derive(db: Session, subscriptions: list[Stored]) -> Derived:
    return await db.row(Derived, "derive", subscriptions)


async def explain(db: Session, who: Identity) -> Explanation:
    overview, workspace_id = await db.row(Overview, "overview"), who.workspace_id
    return Explanation(
        now=overview.now,
        workspace_id=workspace_id,
        customer_id=who.customer_id,
        entitlement=await entitlement(db, workspace_id) if workspace_id else None,
        details=await db.row(Details, "workspace_details", workspace_id) if workspace_id else None,
        outage_since=overview.outage_since,
        extension_reason=overview.extension_reason,
        events=await db.rows(SeenEvent, "recent_events", who.customer_id, _RECENT),
        changes=await db.rows(Change, "recent_changes", workspace_id, _RECENT),
    )
