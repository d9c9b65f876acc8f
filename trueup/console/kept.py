"""Results that everybody's overview shares, so that watching it costs the database little, and keeps nobody waiting."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from runtime.errors import TrueupError
from tables.errors import DatabaseUnavailableError

T = TypeVar("T")

_LONGEST_SECONDS = 900
_WAIT_SECONDS = 1
# Past its time by more than this, as when nobody has looked, a result could say that all is well when it is not.
_OVERDUE_SECONDS = 60


class Kept(Generic[T]):
    """A result is kept for `times_cost` times as long as it took. So a small installation's is always fresh."""

    def __init__(self, times_cost: float) -> None:
        self._times_cost = times_cost
        self._value: T | None = None
        self._ends = -math.inf
        self._renewal: asyncio.Task[TrueupError | None] | None = None

    async def get(self, work_out: Callable[[], Awaitable[T]]) -> T | None:
        """None while the first result, or one in place of an overdue one, is being worked out."""
        if not self._renewal and time.monotonic() >= self._ends:
            self._renewal = asyncio.create_task(self._renew(work_out))
        if renewal := self._renewal:
            await asyncio.wait([renewal], timeout=_WAIT_SECONDS)
            if renewal.done() and self._renewal is renewal:
                self._renewal = None
            if renewal.done() and (error := renewal.result()):
                raise error
        return self._value if time.monotonic() < self._ends + _OVERDUE_SECONDS else None

    def expire(self) -> None:
        self._ends = min(self._ends, time.monotonic())

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()

    async def _renew(self, work_out: Callable[[], Awaitable[T]]) -> TrueupError | None:
        began = time.monotonic()
        try:
            self._value = await work_out()
        except DatabaseUnavailableError as error:
            return error
        except TrueupError as error:
            return TrueupError(str(error))  # It may be of another person's sign-in, and must not end the asker's.
        self._ends = time.monotonic() + min((time.monotonic() - began) * self._times_cost, _LONGEST_SECONDS)
        self._renewal = None  # One that has failed stays until somebody has been told.
        return None
