"""The connection pool and the named queries.

Nothing here depends on a session (no named statements, settings or session locks), so it works through PgBouncer
in transaction mode.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import asyncpg
import orjson

from billing import metrics
from billing.errors import TrueupError
from billing.settings import Settings

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.pool.PoolConnectionProxy

_CONNECT_SECONDS = 5
_STATEMENT_SECONDS = 5
_GOING_AWAY = (asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError, asyncpg.TooManyConnectionsError)
_BAD_URL = "DATABASE_URL is not a Postgres address. Write it as postgresql://user:password@host:port/database."


class DatabaseError(TrueupError):
    """Postgres could not be reached, or refused a statement."""


class DatabaseUnreachableError(DatabaseError):
    """Waiting may be enough."""


def _load_queries() -> dict[str, str]:
    queries: dict[str, str] = {}
    for file in (files("tables") / "queries").iterdir():
        _, *parts = re.split(r"^-- name: (\w+)\n", file.read_text("utf-8"), flags=re.MULTILINE)
        queries |= zip(parts[::2], parts[1::2], strict=True)
    return queries


SQL = _load_queries()


class Database:
    def __init__(self, settings: Settings) -> None:
        self._url = settings.require("database_url")
        self._size = settings.pool_size

    async def __aenter__(self) -> Self:
        # No connection is made yet, so a process can start while Postgres is away.
        self._pool = await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=self._size,
            timeout=_CONNECT_SECONDS,
            statement_cache_size=0,
            server_settings={"application_name": "trueup"},
            init=_use_json,
            reset=_leave_as_is,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.terminate()

    def report_pool(self) -> None:
        idle = self._pool.get_idle_size()
        for state, count in (("busy", self._pool.get_size() - idle), ("idle", idle), ("max", self._size)):
            metrics.db_connections.labels(state).set(count)

    async def fetch(
        self, query: str, *args: object, timeout: float | None = _STATEMENT_SECONDS
    ) -> list[asyncpg.Record]:
        """Run one named query as its own transaction."""
        async with self.connection(timeout) as connection:
            return await connection.fetch(SQL[query], *args)

    async def value(self, query: str, *args: object, timeout: float | None = _STATEMENT_SECONDS) -> Any:
        rows = await self.fetch(query, *args, timeout=timeout)
        return rows[0][0] if rows else None

    @asynccontextmanager
    async def transaction(self, *, readonly: bool = False) -> AsyncIterator[Connection]:
        """For commands only. A service never holds a transaction open, since it could freeze inside one."""
        async with self.connection(None) as connection:  # noqa: SIM117
            async with connection.transaction(isolation="read_committed", readonly=readonly):
                await connection.execute("SET LOCAL lock_timeout = '10s'")
                yield connection

    @asynccontextmanager
    async def connection(self, timeout: float | None) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(timeout):
                try:
                    connection = await self._pool.acquire()
                except ValueError:  # Its text may quote part of the password.
                    raise DatabaseError(_BAD_URL) from None
                try:
                    yield connection
                except asyncio.CancelledError:
                    # Otherwise the pool would wait for a server that may never confirm the cancellation.
                    with suppress(asyncpg.InterfaceError):
                        connection.terminate()
                    raise
                finally:
                    await self._pool.release(connection)
        except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError) as error:
            metrics.db_errors.inc()
            raise _explain(error) from error


def _explain(error: Exception) -> DatabaseError:
    if not isinstance(error, asyncpg.PostgresError) or isinstance(error, _GOING_AWAY):
        cause = str(error) or "no answer in time"
        return DatabaseUnreachableError(f"Cannot reach Postgres: {cause}. Check DATABASE_URL and that it is up.")
    advice = getattr(error, "hint", None) or ""
    if isinstance(error, asyncpg.LockNotAvailableError):
        advice = "Another transaction holds what this needs; try again when it has ended."
    elif isinstance(error, asyncpg.InvalidAuthorizationSpecificationError | asyncpg.InvalidCatalogNameError):
        advice = "Check DATABASE_URL."
    return DatabaseError(f"Postgres: {error.args[0]}. {advice}".strip())


async def _use_json(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    await connection.set_type_codec(
        "jsonb",
        schema="pg_catalog",
        format="binary",
        encoder=lambda value: b"\x01" + orjson.dumps(value),
        decoder=lambda data: orjson.loads(data[1:]),
    )


async def _leave_as_is(_: object) -> None:
    """There is no session state to reset, and the default would cost a round trip for each statement."""
