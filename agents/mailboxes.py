"""One mailbox for each workspace: wake-ups collapse, one sync runs at a time, and the highest priority goes first."""

import asyncio
import heapq
import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from runtime import metrics
from tables.queue import Priority, WakeUp

# Past this many waiting workspaces, wake-ups are dropped and the timer repeats them.
_CAPACITY = 50_000
# A longer pause before the next try is left to the timer.
_LONGEST_PAUSE_SECONDS = 60


class _Place(NamedTuple):
    """A wake-up's place in the order. `arrival` is unique, so wake-ups themselves are never compared."""

    priority: int
    paid_synced_at: float  # A workspace with no paid plan goes first: it may just have paid.
    arrival: int
    wakeup: WakeUp


class Mailboxes:
    def __init__(self, capacity: int = _CAPACITY) -> None:
        self.changed = asyncio.Event()
        self._capacity = capacity
        self._arrivals = itertools.count()
        # A workspace is waiting or running, never both.
        self._waiting: dict[str, _Place] = {}
        self._running: dict[str, _Place] = {}
        self._arrived_meanwhile: dict[str, _Place] = {}  # during a run, and so the cause of one more
        # By lane: all of `_waiting`, and places that a better one has replaced there.
        self._heaps: defaultdict[Priority, list[_Place]] = defaultdict(list)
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
            synced_at = -math.inf if wakeup.paid_synced_at is None else wakeup.paid_synced_at
            self._deliver(_Place(wakeup.priority, synced_at, next(self._arrivals), wakeup))

    def lanes(self) -> list[Priority]:
        """Those in which someone waits, highest first."""
        return sorted(filter(self._peek, self._heaps))

    def take(self, lane: Priority, most: int) -> list[WakeUp]:
        """Each wake-up taken must come back through `done` or `put_back`."""
        taken: list[WakeUp] = []
        while len(taken) < most and (wakeup := self._peek(lane)):
            taken.append(wakeup)
            self._running[wakeup.workspace_id] = self._waiting.pop(wakeup.workspace_id)
            if paused := self._paused.pop(wakeup.workspace_id, None):
                paused.cancel()
        return taken

    def put_back(self, wakeup: WakeUp) -> None:
        """Return a wake-up unused, to the place that it had."""
        place = self._running[wakeup.workspace_id]
        self.done(wakeup)
        self._deliver(place)

    def done(self, wakeup: WakeUp, again_in: float | None = None) -> None:
        workspace_id = wakeup.workspace_id
        del self._running[workspace_id]
        if arrived := self._arrived_meanwhile.pop(workspace_id, None):
            self._deliver(arrived)
        elif again_in is not None and again_in <= _LONGEST_PAUSE_SECONDS:
            self._paused[workspace_id] = asyncio.get_running_loop().call_later(again_in, self._resume, wakeup)
        self.changed.set()

    def _peek(self, lane: Priority) -> WakeUp | None:
        heap = self._heaps[lane]
        while heap and self._waiting.get(heap[0].wakeup.workspace_id) is not heap[0]:
            heapq.heappop(heap)
        return heap[0].wakeup if heap else None

    def _resume(self, wakeup: WakeUp) -> None:
        del self._paused[wakeup.workspace_id]
        self.post(wakeup)

    def _deliver(self, place: _Place) -> None:
        workspace_id = place.wakeup.workspace_id
        if workspace_id in self._running:
            self._arrived_meanwhile[workspace_id] = min(place, self._arrived_meanwhile.get(workspace_id, place))
        elif workspace_id not in self._waiting or place < self._waiting[workspace_id]:
            self._waiting[workspace_id] = place
            heapq.heappush(self._heaps[place.wakeup.priority.lane], place)
            self.changed.set()
