"""Who is woken, and in what order."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum

from tables.database import Session

# A sweep holds the rows that it marks, so a large one is made in steps.
_SWEEP_STEP = 2000


class Priority(IntEnum):
    """Lower goes first. trueup.place decides which a workspace has; the numbers are stored, and leave room between."""

    URGENT = 10  # A request, a workspace named in `trueup sync`, or one known to differ from Stripe.
    LINK = 20
    WAVE = 22  # No workspace's: that of a listing which spares waiting events their reads.
    EVENT = 25  # One that shows no difference, such as a renewal.
    PAID = 30  # The last two are background work.
    UNPAID = 40

    @property
    def lane(self) -> "Priority":
        """As in trueup.lanes."""
        return min(self, Priority.PAID)


@dataclass(frozen=True, slots=True)
class WakeUp:
    """A hint that a workspace may be due."""

    workspace_id: str
    cause: str = "webhook"
    priority: Priority = Priority.URGENT
    paid_synced_at: float | None = None  # Within a priority, the oldest goes first.
    repeats: int = 0  # How many the timer has sent before this one, with no claim following.


@dataclass(frozen=True, slots=True)
class Tick:
    wakeups: list[WakeUp]
    due_jobs: list[str]


async def tick(db: Session, cap: int, lane_window: int, periods: Mapping[str, float]) -> Tick:
    """`periods` has the seconds of each timer that the caller runs."""
    return await db.row(Tick, "tick", cap, lane_window, periods)


async def sweep(db: Session, stale_seconds: float, cap: int) -> int:
    """Returns how many workspaces it marked due."""
    marked = 0
    for step in (*range(_SWEEP_STEP, cap, _SWEEP_STEP), cap):
        marked += await db.value(int, "trueup.sweep", timedelta(seconds=stale_seconds), step, timeout=60)
    return marked
