"""What a process checks in the database before it starts work, and while it runs."""

import time
from dataclasses import dataclass
from datetime import datetime

from runtime.errors import TrueupError
from tables import migrate
from tables.database import Database, Session
from tables.errors import DatabaseUnavailableError

NO_CATALOGUE = "There is no plan catalogue. Run `trueup plans apply FILE`."

_READY_SECONDS = 2
# On a full disk a small write may still find room, so one that succeeds proves little for a while.
_FULL_FOR_SECONDS = 10


@dataclass(frozen=True)
class Server:
    version: str
    standby: bool
    durable: bool


async def server(db: Session) -> Server:
    return await db.row(Server, "server_facts")


async def now(db: Session) -> datetime:
    return await db.value(datetime, "now")


async def require_current(db: Session) -> None:
    if (found := await migrate.version(db)) > migrate.LATEST:
        raise migrate.newer_schema(found)
    if found < migrate.LATEST:
        state = f"trueup's schema is at version {found}" if found else "The database has no trueup schema"
        raise TrueupError(f"{state}, and this release needs version {migrate.LATEST}. Run `trueup migrate`.")


async def has_catalogue(db: Session) -> bool:
    return await db.value(bool, "has_catalogue")


async def require_catalogue(db: Session) -> None:
    if not await has_catalogue(db):
        raise TrueupError(NO_CATALOGUE)


async def require_read_committed(db: Session) -> None:
    """The fence relies on each statement seeing what was committed before it. Applications may use any level."""
    isolation = await db.value(str, "isolation")
    if isolation != "read committed":
        raise TrueupError(
            f"trueup's own transactions must be READ COMMITTED, and its role's default is {isolation}. As that role, "
            "run: ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'read committed'"
        )


async def require_writable(db: Database) -> None:
    """Raise if an event could not be stored now."""
    await db.run("trueup.rehearse_event", timeout=_READY_SECONDS)
    if time.monotonic() - db.pool.ran_out_at < _FULL_FOR_SECONDS:
        raise DatabaseUnavailableError("Postgres has just run out of disk space. Free some on its host.")
