"""What `trueup explain` reads. The fields' names are also the keys of its JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from billing.catalogue import Quota
from billing.subscriptions import Stored
from tables import balances, overage, reports
from tables.balances import Account, Hold, Lot, Member, Revocation
from tables.database import Session
from tables.operators import Identity
from tables.reports import DoublePayer, EntitlementDetails

_RECENT = 10


@dataclass(frozen=True)
class Details:
    subscriptions: list[Stored] | None
    request_id: str | None
    plan: str | None
    seats: int | None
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
class Source:
    """Something that gives the workspace a plan, and what it comes to."""

    kind: str  # override, stripe, purchased, trial, granted, or none for the first plan.
    plan: str
    seats: int | None
    states: list[str]  # The `when` tables that apply.
    began: datetime | None
    ends: datetime | None
    limits: dict[str, int | None]
    allowances: dict[str, Quota]
    features: dict[str, Any]
    addons: dict[str, int]
    adjusted: dict[str, int] | None  # The layer of each adjustment that applies.


@dataclass(frozen=True)
class Standing(EntitlementDetails):
    """With the steps that the resolution took."""

    source: str  # The kind of the first of the sources, which gives the plan.
    sources: list[Source]
    raised_by: dict[str, list[int]] | None  # Where a value is the best of several: its sources' places, from 1.
    quota_stops: dict[str, int | None]


@dataclass(frozen=True)
class Act:
    until: datetime | None
    reason: str
    role: str
    at: datetime
    layer: int


@dataclass(frozen=True)
class Grant(Act):
    plan: str
    is_trial: bool
    is_override: bool
    seats: int | None
    sale: str | None

    @property
    def kind(self) -> str:
        if self.sale:
            return "purchased"
        return "override" if self.is_override else "trial" if self.is_trial else "granted"


@dataclass(frozen=True)
class Adjustment(Act):
    name: str
    only_on: str | None


@dataclass(frozen=True)
class Usage:
    name: str
    kind: str
    used: int | None
    included: int | None
    stop_at: int | None
    resets_at: datetime | None


@dataclass(frozen=True)
class SaleLine:
    id: str  # Of the Checkout Session or the invoice, or of a payment that add_credits has named.
    payment: str | None
    customer_id: str | None
    workspace_id: str | None  # That has its plan.
    credited_to: str | None  # That has its credits. Empty if that has been forgotten.
    status: str
    paid_at: datetime | None
    price_id: str | None
    quantity: float
    purchase: str | None
    plan: str | None
    credits: dict[str, int]  # For each unit.
    is_given: bool
    returned: float  # The share that has gone back to the buyer.
    cause: str | None
    returns: list[str]
    problem: str | None


@dataclass(frozen=True)
class UnreadSubject:
    kind: str
    id: str
    since: datetime
    error: str | None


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
    customer_id: str | None


@dataclass(frozen=True)
class News:
    """A row of the feed."""

    at: datetime
    what: str  # What what_happened says, or else the row's kind.
    new: dict[str, Any]


@dataclass(frozen=True)
class Explanation:
    """`entitlement` and `details` are None for a customer with no workspace."""

    now: datetime
    workspace_id: str | None
    customer_id: str | None
    entitlement: Standing | None
    details: Details | None
    next: Standing | None  # As it will be at `changes_at`.
    grants: list[Grant]
    adjustments: list[Adjustment]
    usage: list[Usage]
    balances: list[Account]
    credits: list[Lot]
    revocations: list[Revocation]
    sales: list[SaleLine]
    unread: list[UnreadSubject]
    unreported_overage: list[overage.Unreported]
    meter_differences: list[overage.Difference]
    holds: list[Hold]
    members: list[Member]
    double_payer: DoublePayer | None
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


async def derive(db: Session, subscriptions: list[Stored]) -> Derived:
    return await db.row(Derived, "derive", subscriptions)


async def standing_at(db: Session, workspace_id: str, moment: datetime) -> Standing:
    return await db.row(Standing, "standing_at", workspace_id, moment)


async def details(db: Session, workspace_id: str) -> Details:
    return await db.row(Details, "workspace_details", workspace_id)


async def grants(db: Session, workspace_id: str | None) -> list[Grant]:
    return await db.rows(Grant, "grants", workspace_id)


async def sales(db: Session, who: Identity) -> list[SaleLine]:
    return await db.rows(SaleLine, "sales", who.workspace_id, who.customer_id)


async def changes(db: Session, workspace_id: str | None, count: int) -> list[Change]:
    return await db.rows(Change, "recent_changes", workspace_id, count)


async def news(db: Session, workspace_id: str, count: int) -> list[News]:
    return await db.rows(News, "recent_news", workspace_id, count)


async def explain(db: Session, who: Identity) -> Explanation:
    overview, workspace = await reports.overview(db), who.workspace_id
    standing = await standing_at(db, workspace, overview.now) if workspace else None
    later = standing and standing.changes_at
    return Explanation(
        now=overview.now,
        workspace_id=workspace,
        customer_id=who.customer_id,
        entitlement=standing,
        details=await details(db, workspace) if workspace else None,
        next=await standing_at(db, workspace, later) if workspace and later else None,
        grants=await grants(db, workspace),
        adjustments=await db.rows(Adjustment, "adjustments", workspace),
        usage=await db.rows(Usage, "trueup.usage", workspace) if workspace else [],
        balances=await balances.accounts(db, workspace) if workspace else [],
        credits=await db.rows(Lot, "lots", workspace) if workspace else [],
        revocations=await db.rows(Revocation, "revocations", workspace),
        sales=await sales(db, who),
        unread=await db.rows(UnreadSubject, "unread", workspace),
        unreported_overage=await overage.unreported(db, workspace) if workspace else [],
        meter_differences=await overage.differences(db, workspace) if workspace else [],
        holds=await db.rows(Hold, "open_holds", workspace),
        members=await db.rows(Member, "members", workspace) if workspace else [],
        double_payer=next(iter(await db.rows(DoublePayer, "double_payers", workspace or "")), None),
        outage_since=overview.outage_since,
        extension_reason=overview.extension_reason,
        events=await db.rows(SeenEvent, "recent_events", who.customer_id, _RECENT),
        changes=await changes(db, workspace, _RECENT),
    )
