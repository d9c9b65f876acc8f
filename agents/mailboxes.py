"""One mailbox for each workspace: wake-ups collapse, one sync runs at a time, and the most pressing goes first."""

import asyncio
import heapq
import itertools
import math
from typing import NamedTuple

from billing import metrics
from tables.work import WakeUp

# Past this, wake-ups are dropped and the timer repeats them.
_CAPACITY = 50_000
# A longer pause is left to the timer.
_LONGEST_PAUSE_SECONDS = 60


class Letter(NamedTuple):
    """Ordered by its first three fields; `arrival` is unique."""

    background: bool
    turn: float
    arrival: int
    wakeup: WakeUp


def _turn(wakeup: WakeUp) -> float:
    """Paid workspaces go by how soon they lapse. An unpaid one goes before them if it may just have paid."""
    if wakeup.paid_synced_at is not None:
        return wakeup.paid_synced_at
    return -math.inf if wakeup.urgent or wakeup.cause == "link" else math.inf


class Mailboxes:
    def __init__(self, capacity: int = _CAPACITY) -> None:
        self.changed = asyncio.Event()
        self._capacity = capacity
        self._arrivals = itertools.count()
        # A workspace is in at most one of these two. The heap may also hold letters that `_waiting` has replaced.
        self._waiting: dict[str, Letter] = {}
        self._running: dict[str, Letter | None] = {}  # with what arrived during the run, which causes one more
        self._heap: list[Letter] = []
        self._paused: dict[str, asyncio.TimerHandle] = {}
        metrics.mailboxes.labels("waiting").set_function(lambda: len(self._waiting))
        metrics.mailboxes.labels("running").set_function(lambda: len(self._running))

    @property
    def running(self) -> int:
        return len(self._running)

    def post(self, wakeup: WakeUp) -> None:
        if len(self._waiting) >= self._capacity and wakeup.workspace_id not in self._waiting:
            metrics.wakeups.labels("dropped").inc()
        else:
            self._deliver(Letter(not wakeup.urgent, _turn(wakeup), next(self._arrivals), wakeup))

    def peek(self) -> WakeUp | None:
        while self._heap and self._waiting.get(self._heap[0].wakeup.workspace_id) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0].wakeup if self._heap else None

    def take(self, urgent: bool, most: int) -> list[Letter]:
        """Each letter taken must come back through `done` or `put_back`."""
        taken: list[Letter] = []
        while len(taken) < most and (wakeup := self.peek()) and wakeup.urgent == urgent:
            taken.append(self._waiting.pop(wakeup.workspace_id))
            self._running[wakeup.workspace_id] = None
            if paused := self._paused.pop(wakeup.workspace_id, None):
                paused.cancel()
        return taken

    def put_back(self, letter: Letter) -> None:
        """Return a letter unused, to the place that it had."""
        self.done(letter.wakeup)
        self._deliver(letter)

    def done(self, wakeup: WakeUp, again_in: float | None = None) -> None:
        workspace_id = wakeup.workspace_id
        if arrived := self._running.pop(workspace_id):
            self._deliver(arrived)
        elif again_in is not None and again_in <= _LONGEST_PAUSE_SECONDS:
            self._paused[workspace_id] = asyncio.get_running_loop().call_later(again_in, self._resume, wakeup)
        self.changed.set()

    def _resume(self, wakeup: WakeUp) -> None:
        del self._paused[wakeup.workspace_id]
        self.post(wakeup)

    def _deliver(self, letter: Letter) -> None:
        workspace_id = letter.wakeup.workspace_id
        if workspace_id in self._running:
            self._running[workspace_id] = min(letter, self._running[workspace_id] or letter)
        elif workspace_id not in self._waiting or letter < self._waiting[workspace_id]:
            self._waiting[workspace_id] = letter
            heapq.heappush(self._heap, letter)
            self.changed.set()
