"""Writing and reading the feed."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from tables.database import Session
from tables.timers import Run, State

# A single change waits for at most one batch.
BATCH = 1000


@dataclass(frozen=True)
class Change:
    id: int
    at: datetime
    workspace_id: str
    kind: Literal["entitlement", "quota", "credits", "window", "forgotten"]
    direction: str | None
    old: dict[str, Any] | None
    new: dict[str, Any] | None
    what_happened: str | None


@dataclass(frozen=True)
class Range:
    """The cursors that can be used."""

    pruned_id: int
    newest_id: int


@dataclass(frozen=True)
class TopicBatch:
    records: list[tuple[str, str | None]]
    corrections: int
    sent_id: int
    fill_after: str | None


async def write(db: Session) -> None:
    """Until there is nothing to do, or another worker is doing it."""
    while await db.value(bool, "trueup.write_feed", BATCH, timeout=30):
        pass


async def changes(db: Session, after_id: int | None) -> list[Change]:
    return await db.rows(Change, "changes", after_id, BATCH)


async def cursors(db: Session) -> Range:
    return await db.row(Range, "feed_range")


async def topic_batch(db: Session, sent_id: int, fill_after: str | None, seen: Mapping[str, int | None]) -> TopicBatch:
    # Twice the writer's, so that the topic catches up during a mass change.
    return await db.row(TopicBatch, "trueup.topic_batch", sent_id, fill_after, seen, 2 * BATCH)


async def save_topic(db: Session, run: Run, state: State) -> None:
    """Raises if another worker has taken the topic over."""
    await db.run("save_topic", run.token, state)
