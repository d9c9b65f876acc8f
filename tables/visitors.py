"""The console's connections. Each person's queries run as their own role, and all share TRUEUP_POOL_SIZE places."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import asyncpg

from runtime.errors import TrueupError
from runtime.settings import Settings
from tables.address import read_address
from tables.database import Session, Transaction, begin
from tables.errors import DatabaseUnavailableError, LoginRefusedError
from tables.pool import Connection, Login, Pool

# Postgres checks a password only when a connection is made. So this is how long a changed one goes on working.
_REUSE_SECONDS = 60
_WAIT_SECONDS = 10
_STATEMENT_SECONDS = 30
_LOCK_SECONDS = 3
# An act holds rows that the application may be waiting for.
_IDLE_SECONDS = {"acting": 1, "reading": 30}
# Postgres would cut a longer name short, and so take it for another.
_LONGEST_ROLE_BYTES = 63


class NotAdmittedError(TrueupError):
    """It is known who this is, and they may not come in."""


@dataclass(frozen=True)
class _Line:
    """A pool of one connection."""

    login: Login | None
    pool: Pool
    ends: float


class Connections:
    def __init__(self, settings: Settings) -> None:
        read_address(settings.require("database_url"))  # A bad one is to stop the start, and not the first sign-in.
        self._size = settings.pool_size
        self._settings = settings.model_copy(update={"pool_size": 1})
        self._places = asyncio.Semaphore(self._size)
        self._busy = 0
        self._idle: list[_Line] = []

    async def close(self) -> None:
        for line in self._idle:
            await line.pool.close()

    async def close_old(self) -> None:
        """So that no password outlives its session by long."""
        for line in [line for line in self._idle if line.ends <= time.monotonic()]:
            self._idle.remove(line)
            await line.pool.close()

    @contextlib.asynccontextmanager
    async def borrow(self, login: Login | None) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await self._places.acquire()
        except TimeoutError:
            raise DatabaseUnavailableError(
                "All of the console's connections are busy. Try again, or raise TRUEUP_POOL_SIZE."
            ) from None
        self._busy += 1
        try:
            line = await self._line_for(login)
            try:
                async with line.pool.connection(None) as connection:
                    yield connection
            except BaseException:
                await line.pool.drain()
                raise
            self._idle.append(line)
        finally:
            self._busy -= 1
            self._places.release()

    async def _line_for(self, login: Login | None) -> _Line:
        if own := next((line for line in reversed(self._idle) if line.login == login), None):
            self._idle.remove(own)
            if time.monotonic() < own.ends:
                return own
            await own.pool.drain()
        elif self._busy + len(self._idle) > self._size:
            await self._idle.pop(0).pool.drain()
        pool = Pool(self._settings, must_write=True, login=login)
        await pool.open()
        return _Line(login, pool, time.monotonic() + _REUSE_SECONDS)


@dataclass(frozen=True)
class Rights:
    role: str
    functions: list[str]  # Those of trueup's that it may call, of the ones that were asked about.


class Visitor(Session):
    """With no `login`, it connects as DATABASE_URL says, and then takes `role` if that is given."""

    def __init__(self, connections: Connections, login: Login | None = None, role: str | None = None) -> None:
        self._connections = connections
        self._login = login
        self._role = role

    async def fetch(self, sql: str, args: Sequence[object], timeout: float) -> list[asyncpg.Record]:
        async with self.transaction() as transaction:
            return await transaction.fetch(sql, args)

    @contextlib.asynccontextmanager
    async def transaction(self, *, acting: bool = False) -> AsyncIterator[Transaction]:
        idle_seconds = _IDLE_SECONDS["acting" if acting else "reading"]
        async with (
            self._connections.borrow(self._login) as connection,
            begin(connection, not acting, _LOCK_SECONDS, idle_seconds) as transaction,
        ):
            await transaction.script(f"SET LOCAL statement_timeout = '{_STATEMENT_SECONDS}s'")
            if self._role is not None and not await transaction.values(str, "take_role", self._role):
                raise NotAdmittedError(
                    f"The console may not act as a Postgres role named {self._role}. Ask whoever runs trueup to "
                    "create it, and to grant it to the console's role."
                )
            yield transaction


def is_role_name(name: str) -> bool:
    return name.isprintable() and 0 < len(name.encode()) <= _LONGEST_ROLE_BYTES


async def log_in(connections: Connections, login: Login) -> Visitor:
    """Raises LoginRefusedError if the role or the password is wrong."""
    if not is_role_name(login.role):
        raise LoginRefusedError("Postgres has no such role.")
    async with connections.borrow(login):
        pass
    # With `trust` or `peer`, or a client certificate, Postgres takes any password. Only trying another shows that.
    try:
        async with connections.borrow(Login(login.role, secrets.token_urlsafe())):
            raise NotAdmittedError(
                "Postgres does not ask this role for its password, so anybody could sign in as it. Ask whoever runs "
                "trueup to require scram-sha-256 in pg_hba.conf."
            )
    except LoginRefusedError:
        return Visitor(connections, login)


async def rights(db: Session, functions: Sequence[str]) -> Rights:
    return await db.row(Rights, "rights", functions)
