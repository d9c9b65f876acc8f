"""Group commit."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def let_gather(handled: int) -> None:
    """Pause after a batch, so that under load the next is large. A round trip costs as much as dozens of items.

    The pause grows with the batch, so a quiet system never waits.
    """
    if handled > 1:
        await asyncio.sleep(min(handled * 0.003, 0.03))


class Batcher(Generic[T, R]):
    """Runs one batch at a time; what arrives meanwhile forms the next. A lone item therefore waits for nothing,
    and every item is served by a run that began after it was submitted."""

    def __init__(
        self, run: Callable[[list[T]], Awaitable[Sequence[R]]], limit: int = 200, *, patient: bool = False
    ) -> None:
        self._run = run
        self._limit = limit
        self._patient = patient
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: T) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._limit], self._waiting[self._limit :]
            try:
                results = await self._run([item for item, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                # Those that waited behind a failure share it, so that nobody waits out several timeouts.
                batch, self._waiting = batch + self._waiting, []
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            if self._patient and len(self._waiting) < self._limit:
                await let_gather(len(batch))
        self._task = None
