"""Results that everybody's overview shares, so that watching it costs the database little."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

T = TypeVar("T")

_LONGEST_SECONDS = 900


@dataclass
class _Entry:
    value: Any = None
    at: float = -math.inf
    cost: float = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Kept:
    def __init__(self) -> None:
        self._entries = defaultdict[str, _Entry](_Entry)

    async def get(self, name: str, times_cost: float, work_out: Callable[[], Awaitable[T]]) -> T:
        """A result is kept for so many times as long as it took. So a small installation's is always fresh."""
        entry = self._entries[name]
        async with entry.turn:
            began = time.monotonic()
            if began >= entry.at + min(entry.cost * times_cost, _LONGEST_SECONDS):
                entry.value = await work_out()
                entry.at = time.monotonic()
                entry.cost = entry.at - began
        return cast(T, entry.value)

    def expire(self, name: str) -> None:
        self._entries[name].at = -math.inf
