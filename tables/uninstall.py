"""`trueup uninstall`. It reads Postgres's own catalogue alone, so it also clears up an old or half-dropped schema."""

from collections.abc import Callable
from dataclasses import dataclass

from runtime.errors import TrueupError
from tables.database import SQL, Database, Session

# Short, since the application queues behind each table that it has locked so far.
_LOCK_SECONDS = 0.1


@dataclass(frozen=True)
class Installed:
    database: str
    schemas: list[str]
    guarded_tables: list[str]


async def installed(db: Session) -> Installed:
    """Raises if removing it would take anything of the application's with it."""
    if dependents := await db.values(str, "dependents"):
        raise TrueupError("\n  ".join(["These depend on trueup. Drop or change them first:", *dependents]))
    return await db.row(Installed, "installed")


async def remove(db: Database, patience: float, tell: Callable[[str], None]) -> None:
    async def attempt() -> None:
        async with db.transaction(lock_seconds=_LOCK_SECONDS) as transaction:
            await installed(transaction)
            await transaction.commit_with(SQL["uninstall"])

    await db.patiently(attempt, patience, tell)
