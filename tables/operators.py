"""What an operator's commands do."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tables.database import Session, Transaction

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


async def extend_trial(db: Session, workspace_id: str, by: timedelta, reason: str) -> datetime:
    return await db.value(datetime, "trueup.extend_trial", workspace_id, by, reason)


async def link(db: Session, workspace_id: str, customer_id: str, reason: str, *, may_replace: bool) -> None:
    await db.run("trueup.link_by_hand", workspace_id, customer_id, reason, may_replace)


async def unlink(db: Session, workspace_id: str, reason: str) -> str | None:
    """Returns the customer that it had."""
    return await db.optional(str, "trueup.unlink_by_hand", workspace_id, reason)


async def remove(db: Session, workspace_id: str, *, is_grant: bool, name: str, layer: int, reason: str) -> bool:
    return await db.value(bool, "trueup.remove_by_hand", workspace_id, is_grant, name, layer, reason)


async def add_note(db: Session, workspace_id: str, note: str) -> None:
    await db.run("trueup.add_note", workspace_id, note)


async def take_turn(db: Transaction, workspace_ids: Sequence[str]) -> str:
    """Waits for others who act on these workspaces. Returns a mark, which any act or change of plan alters."""
    await db.run("lock_acts", workspace_ids)
    return await db.value(str, "mark_of_acts", workspace_ids)


async def link_of(db: Session, *, workspace_id: str | None = None, customer_id: str | None = None) -> Identity:
    """Unlike `identify`, it does not take one kind of id for the other."""
    found = await db.rows(Identity, "link_of", workspace_id, customer_id)
    return next(iter(found), Identity(workspace_id, customer_id))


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


async def is_waiting(db: Session, workspace_id: str) -> bool:
    """For a sync that has not failed."""
    return await db.value(bool, "is_waiting", workspace_id)


async def obstacles(db: Session) -> Obstacles:
    return await db.row(Obstacles, "trueup.obstacles")
