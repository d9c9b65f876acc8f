"""Who is woken, and in what order."""

from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum

from tables.database import Session

# A sweep holds the rows that it marks, so a large one is made in steps.
_SWEEP_STEP = 2000


class Priority(IntEnum):
    """Lower goes first. trueup.place decides which a workspace has; the numbers are stored, and leave room between."""

    URGENT = 10  # An event, a request, or a workspace named in `trueup sync`. All the others are background work.
    LINK = 20
    PAID = 30
    UNPAID = 40


@dataclass(frozen=True, slots=True)
class WakeUp:
    """A hint that a workspace may be due."""

    workspace_id: str
    cause: str = "webhook"
    priority: Priority = Priority.URGENT
    paid_synced_at: float | None = None  # Within a priority, the oldest goes first.
    repeats: int = 0  # How many the timer has sent before this one, with no claim following.

    @property
    def urgent(self) -> bool:
        return self.priority is Priority.URGENT


async def tick(db: Session, cap: int, background_window: int) -> list[WakeUp]:
    return await db.rows(WakeUp, "tick", cap, background_window)


async def sweep(db: Session, stale_seconds: float, cap: int) -> int:
    """Returns how many workspaces it marked due."""
    marked = 0
    for step in (*range(_SWEEP_STEP, cap, _SWEEP_STEP), cap):
        marked += await db.value(int, "sweep", timedelta(seconds=stale_seconds), step, timeout=60)
    return marked
