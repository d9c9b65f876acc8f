"""What an operator's commands do."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from tables.database import Session

# Each batch holds its rows for a moment, and a webhook that meets a held row takes the slower way through the inbox.
_BATCH = 500


@dataclass(frozen=True)
class Identity:
    workspace_id: str | None = None
    customer_id: str | None = None


@dataclass(frozen=True)
class Unsynced:
    workspace_id: str
    error: str | None


@dataclass(frozen=True)
class Obstacles:
    outage: str | None  # The kind of error that has stopped reads.
    has_worker: bool


async def identify(db: Session, any_id: str) -> Identity:
    """The workspace and the customer that an id stands for, as far as they are known."""
    return next(iter(await db.rows(Identity, "trueup.identify", any_id)), Identity())


async def set_override(
    db: Session, workspace_id: str, plan: str | None, seats: int | None, reason: str | None, until: datetime | None
) -> None:
    await db.run("trueup.set_override", workspace_id, plan, seats, reason, until)


async def grant_plan(
    db: Session, workspace_id: str, plan: str, reason: str, until: datetime | None, seats: int | None
) -> None:
    await db.run("trueup.grant_plan", workspace_id, plan, reason, until, seats)


async def revoke_plan(db: Session, workspace_id: str, plan: str) -> bool:
    return await db.value(bool, "trueup.revoke_plan", workspace_id, plan)


async def adjust(
    db: Session,
    workspace_id: str,
    replacements: Mapping[str, object],
    reason: str,
    until: datetime | None,
    only_on: str | None,
) -> None:
    await db.run("trueup.adjust", workspace_id, replacements, reason, until, only_on)


async def unadjust(db: Session, workspace_id: str, name: str | None) -> int:
    return await db.value(int, "trueup.unadjust", workspace_id, name)


async def forget_workspace(db: Session, workspace_id: str) -> bool:
    return await db.value(bool, "trueup.forget_workspace", workspace_id)


async def extend(db: Session, until: datetime | None, reason: str) -> int:
    """Returns how many workspaces have lapsed without an extension."""
    return await db.value(int, "trueup.extend", until, reason)


async def linked(db: Session, only_stuck: bool) -> AsyncIterator[list[str]]:
    last = ""
    while batch := await db.values(str, "trueup.linked_after", last, only_stuck, _BATCH):
        yield batch
        last = batch[-1]


async def mark_due(db: Session, workspace_ids: Sequence[str], urgent: bool) -> int:
    """Returns a revision that each of them passes once it has been read again."""
    return await db.value(int, "trueup.sync_by_hand", workspace_ids, urgent)


async def unsynced(db: Session, workspace_ids: Sequence[str], revision: int, since: datetime) -> list[Unsynced]:
    return await db.rows(Unsynced, "trueup.unsynced", workspace_ids, revision, since)


async def obstacles(db: Session) -> Obstacles:
    return await db.row(Obstacles, "trueup.obstacles")
