"""Running named queries and functions, with results checked against a type, by column name."""

import asyncio
import contextlib
import functools
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from importlib.resources import files
from typing import Any, Self, TypeVar

import asyncpg
from pydantic import TypeAdapter

from runtime.settings import Settings
from tables.errors import BlockedError, Blocker, DatabaseError
from tables.pool import Connection, Pool

T = TypeVar("T")

_STATEMENT_SECONDS = 5
_LOCK_SECONDS = 10
# Postgres ends a command that is suspended between a statement and its commit, and so frees its rows.
IDLE_SECONDS = 2
# How long to queue for a lock that others would have to queue behind.
BRIEF_LOCK_SECONDS = 0.25


def _load_queries() -> dict[str, str]:
    queries: dict[str, str] = {}
    for file in (files("tables") / "queries").iterdir():
        _, *parts = re.split(r"^-- name: (\w+)\n", file.read_text("utf-8"), flags=re.MULTILINE)
        queries |= zip(parts[::2], parts[1::2], strict=True)
    return queries


SQL = _load_queries()


def statement(query: str, arguments: int) -> str:
    """A query is a name from tables/queries/, or else "trueup.NAME" for a plain call of that function."""
    return SQL.get(query) or f"SELECT * FROM {query}({', '.join(f'${n + 1}' for n in range(arguments))})"


@functools.cache
def _list_of(shape: Any) -> TypeAdapter[list[Any]]:
    return TypeAdapter(list[shape])


def _typed(shape: Any, values: list[Any]) -> list[Any]:
    return _list_of(shape).validate_python(values)


class Session(ABC):
    """Somewhere to run a query. Only a service has a `timeout`; a command waits for as long as its user does."""

    @abstractmethod
    async def fetch(self, sql: str, args: Sequence[object], timeout: float) -> list[asyncpg.Record]: ...

    async def run(self, query: str, *args: object, timeout: float = _STATEMENT_SECONDS) -> None:
        await self.fetch(statement(query, len(args)), args, timeout)

    async def rows(self, shape: type[T], query: str, *args: object, timeout: float = _STATEMENT_SECONDS) -> list[T]:
        return _typed(shape, [dict(row) for row in await self.fetch(statement(query, len(args)), args, timeout)])

    async def row(self, shape: type[T], query: str, *args: object) -> T:
        (only,) = await self.rows(shape, query, *args)
        return only

    async def values(self, shape: type[T], query: str, *args: object, timeout: float = _STATEMENT_SECONDS) -> list[T]:
        """Of a query with one column, leaving out NULLs."""
        return _typed(
            shape,
            [value for (value,) in await self.fetch(statement(query, len(args)), args, timeout) if value is not None],
        )

    async def value(self, shape: type[T], query: str, *args: object, timeout: float = _STATEMENT_SECONDS) -> T:
        (only,) = await self.values(shape, query, *args, timeout=timeout)
        return only

    async def optional(
        self, shape: type[T], query: str, *args: object, timeout: float = _STATEMENT_SECONDS
    ) -> T | None:
        return next(iter(await self.values(shape, query, *args, timeout=timeout)), None)


class Transaction(Session):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, args: Sequence[object], timeout: float = 0) -> list[asyncpg.Record]:
        return await self._connection.fetch(sql, *args)

    async def script(self, sql: str) -> None:
        await self._connection.execute(sql)

    async def commit_with(self, sql: str) -> None:
        """In one message, so that the locks which `sql` takes are freed even if this process freezes."""
        await self.script(f"{sql}\n;COMMIT")

    async def roll_back(self) -> None:
        await self.script("ROLLBACK")


@contextlib.asynccontextmanager
async def begin(
    connection: Connection, readonly: bool, lock_seconds: float, idle_seconds: float
) -> AsyncIterator[Transaction]:
    await connection.execute(
        f"BEGIN ISOLATION LEVEL READ COMMITTED{' READ ONLY' * readonly}; "
        f"SET LOCAL lock_timeout = '{lock_seconds}s'; SET LOCAL jit = off; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s'"
    )
    try:
        yield Transaction(connection)
        if connection.is_in_transaction():
            await connection.execute("COMMIT")
    except Exception:
        with contextlib.suppress(asyncpg.InterfaceError):  # The connection is gone.
            await connection.execute("ROLLBACK")
        raise


class Database(Session):
    """Each query is a transaction of its own.

    A service sends it as one statement, so that it holds no lock while frozen, and gives up after a timeout. A command
    runs it as `transaction` does.
    """

    def __init__(self, settings: Settings, *, service: bool = False) -> None:
        self.pool = Pool(settings, must_write=service, is_schema_fixed=service)
        self._service = service

    async def __aenter__(self) -> Self:
        await self.pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.pool.close()

    async def fetch(self, sql: str, args: Sequence[object], timeout: float) -> list[asyncpg.Record]:
        if self._service:
            async with self.pool.connection(timeout) as connection:
                return await connection.fetch(sql, *args)
        async with self.transaction(idle_seconds=IDLE_SECONDS) as transaction:
            return await transaction.fetch(sql, args)

    @contextlib.asynccontextmanager
    async def transaction(
        self, *, readonly: bool = False, lock_seconds: float = _LOCK_SECONDS, idle_seconds: float = 0
    ) -> AsyncIterator[Transaction]:
        """For commands. A lock that is not had in `lock_seconds` raises a BlockedError which names its holder."""
        async with self.pool.connection(None) as connection:
            blockers: list[Blocker] = []
            try:
                async with begin(connection, readonly, lock_seconds, idle_seconds) as transaction:
                    pid = await connection.fetchval("SELECT pg_backend_pid()")
                    watching = asyncio.create_task(self._watch(pid, blockers, lock_seconds / 5))
                    try:
                        yield transaction
                    finally:
                        watching.cancel()
            except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError) as error:
                raise BlockedError(blockers) from error

    async def _watch(self, pid: int, blockers: list[Blocker], every: float) -> None:
        """Postgres says who is in the way only while a statement waits, so a second connection looks meanwhile."""
        with contextlib.suppress(DatabaseError):
            while True:
                await asyncio.sleep(every)
                async with self.pool.connection(None) as connection:
                    blockers[:] = await Transaction(connection).rows(Blocker, "blockers", pid) or blockers

    async def patiently(self, attempt: Callable[[], Awaitable[T]], seconds: float, tell: Callable[[str], None]) -> T:
        """Repeat an attempt that is blocked, for up to `seconds`, and `tell` whom it waits for.

        While an attempt queues for a lock, others queue behind it. So the next begins only once those who blocked
        the last have ended their transactions.
        """
        deadline, told = time.monotonic() + seconds, set[int]()
        while True:
            try:
                return await attempt()
            except BlockedError as error:
                blocked = error
            if (pids := {blocker.pid for blocker in blocked.blockers}) - told:
                told |= pids
                tell(f"Waiting for {blocked.who} to end its transaction.")
            while True:
                if time.monotonic() >= deadline:
                    raise DatabaseError(f"Gave up after {seconds:g} s, and changed nothing. {blocked}")
                await asyncio.sleep(random.uniform(0.5, 1))
                if not await self.value(bool, "any_still_open", [each.transaction for each in blocked.blockers]):
                    break
