"""The connections of one process. It never has more of them at the server than TRUEUP_POOL_SIZE.

Closing a socket does not end a statement that waits, and a new connection in its place would be one more at the
server. So a statement that is given up on is cancelled, and its connection keeps its place in the pool until the
server has let go of it, or until TCP finds that the server is gone.

Nothing here depends on a session (no named statements, settings or session locks), so it works through PgBouncer
in transaction mode. For the same reason the only arrays that a query takes or gives are of text. For any other, asyncpg
looks the type up with a query that takes seconds under JIT, and it switches JIT off by a setting of the session.
"""

import asyncio
import contextlib
import math
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
import orjson

from runtime import metrics
from runtime.settings import Settings
from tables.address import read_address, unusable
from tables.errors import DatabaseUnavailableError, explain

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.pool.PoolConnectionProxy

_CLOSE_SECONDS = 1
# A server that has vanished, as in a failover, is noticed in about ten seconds. Each system has some of these.
_KEEPALIVE = {"TCP_KEEPIDLE": 4, "TCP_KEEPALIVE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 10_000}
_DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


@dataclass(frozen=True)
class Login:
    """In place of the role and password in DATABASE_URL."""

    role: str
    password: str = field(repr=False)


class _Remembering(asyncpg.Connection):
    """Asks the server for a query's types only once, where asyncpg would make a round trip for them each time.

    The query's text is still sent with its arguments, so nothing is kept in the session.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._described: dict[str, Any] = {}

    async def _get_statement(self, query: str, *args: Any, **options: Any) -> Any:
        if query not in self._described:
            self._described[query] = await super()._get_statement(query, *args, **options)  # type: ignore[misc]
        return self._described[query]


class Pool:
    def __init__(
        self, settings: Settings, *, must_write: bool, login: Login | None = None, is_schema_fixed: bool = False
    ) -> None:
        self._login = login
        self._kind: Any = _Remembering if is_schema_fixed else asyncpg.Connection
        self.ran_out_at = -math.inf  # Monotonic time at which the server last had no disk space for a statement.
        self._address = read_address(settings.require("database_url"))
        self._size = settings.pool_size
        self._closing: set[asyncio.Task[None]] = set()
        self._closed_at = -math.inf  # Monotonic time at which the last of those ended.
        # Only for a choice of hosts. PgBouncer would go on reporting a standby after its promotion.
        self._target: Any = "read-write" if must_write and self._address.has_choice else None

    async def open(self) -> None:
        # No connection is made yet, so a process can start while Postgres is away.
        self._pool = await asyncpg.create_pool(
            self._address.url,
            user=self._login.role if self._login else None,
            password=self._login.password if self._login else None,
            min_size=0,
            max_size=self._size,
            timeout=self._address.connect_seconds,
            statement_cache_size=0,
            connection_class=self._kind,
            server_settings={"application_name": "trueup"},
            target_session_attrs=self._target,
            init=_prepare,
            reset=_leave_as_is,
        )

    async def close(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=_CLOSE_SECONDS)
        self._pool.terminate()

    async def drain(self) -> None:
        """Close it, and wait until the server has let go of each connection."""
        await asyncio.gather(*self._closing)
        with contextlib.suppress(*_DRIVER_ERRORS):
            await self._pool.close()

    def report(self) -> None:
        for state, count in (("busy", self._busy()), ("idle", self._pool.get_idle_size()), ("max", self._size)):
            metrics.db_connections.labels(state).set(count)

    def _busy(self) -> int:
        return self._pool.get_size() - self._pool.get_idle_size() + len(self._closing)

    def _stalled_since(self, moment: float) -> bool:
        """A caller that queued behind a stall may get its place too late to connect. The stall is still the cause."""
        return bool(self._closing) or self._closed_at > moment or self._busy() == self._size

    @contextlib.asynccontextmanager
    async def connection(self, timeout: float | None) -> AsyncIterator[Connection]:
        connection, began = None, time.monotonic()
        try:
            async with asyncio.timeout(timeout):
                try:
                    connection = await self._pool.acquire()
                except (ValueError, ssl.SSLError) as error:
                    # A handshake that broke off may succeed next time.
                    if isinstance(error, ssl.SSLError) and not re.search("PEM|X509|VERIFY|KEY", str(error)):
                        raise
                    raise unusable(error) from None
                try:
                    yield connection
                except asyncio.CancelledError:
                    self._give_up(connection)
                    raise
                except BaseException:
                    await self._pool.release(connection)
                    raise
                await self._pool.release(connection)
        except _DRIVER_ERRORS as error:
            metrics.db_errors.inc()
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                # After a failover, new connections may reach the new primary.
                await self._pool.expire_connections()
            elif isinstance(error, asyncpg.DiskFullError):
                self.ran_out_at = time.monotonic()
            elif isinstance(error, TimeoutError) and (connection or self._stalled_since(began)):
                raise DatabaseUnavailableError(
                    f"Postgres did not finish a statement in {timeout} s, so it was cancelled. Look in "
                    "pg_stat_activity for a lock, a missing synchronous standby or overload."
                ) from error
            raise explain(error) from error

    def _give_up(self, connection: Connection) -> None:
        async def close() -> None:
            # This cancels the statement, waits for the server to hang up, and only then frees the place in the pool.
            with contextlib.suppress(*_DRIVER_ERRORS):
                await connection.close()
            self._closed_at = time.monotonic()

        task = asyncio.create_task(close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


async def _prepare(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    # asyncpg has no setting for keepalives, nor a public way to its socket.
    line = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]  # noqa: SLF001
    if line.family != socket.AF_UNIX:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & vars(socket).keys():
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
    await connection.set_type_codec(
        "jsonb",
        schema="pg_catalog",
        format="binary",
        encoder=lambda value: b"\x01" + orjson.dumps(value),
        decoder=lambda data: orjson.loads(data[1:]),
    )


async def _leave_as_is(_: object) -> None:
    """There is no session state to reset, and the default would cost a round trip for each statement."""
