"""Indexes that `trueup migrate` adds to existing tables without stopping their writers."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from tables.database import SQL, Database, Session
from tables.errors import DatabaseError

# For the end of a migration's transaction.
BUILD_QUICK_ONES = SQL["build_quick_indexes"] % SQL["missing_indexes"]

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Index:
    name: str
    definition: str
    is_invalid: bool
    is_quick: bool

    def statements(self) -> list[str]:
        """Each must run by itself, outside any transaction."""
        drop = [SQL["drop_invalid_index"] % self.name] if self.is_invalid else []
        return [*drop, SQL["build_index"] % self.definition]


async def missing(db: Session) -> list[Index]:
    return await db.rows(Index, "missing_indexes")


async def build(db: Database, tell: Callable[[str], None]) -> None:
    """One runner at a time, since an index that another is still building looks like an invalid one."""
    has_waited = False
    while await missing(db):
        async with db.transaction() as turn:
            # A build waits for every older snapshot, so neither the holder of this lock nor a rival may sit on one.
            if await turn.value(bool, "try_lock_indexes"):
                await turn.script(SQL["drop_snapshot"])
                for index in await missing(db):
                    tell(f"Building the index {index.name}. It blocks nobody, and waits for open transactions.")
                    await _build(db, index)
                return
        if not has_waited:
            tell("Waiting for another `trueup migrate` to build its indexes.")
            has_waited = True
        await asyncio.sleep(_POLL_SECONDS)


async def _build(db: Database, index: Index) -> None:
    try:
        async with db.pool.connection(None) as connection:
            for statement in index.statements():
                await connection.execute(statement)
    except DatabaseError as error:
        raise DatabaseError(
            f"The schema is up to date, but the index {index.name} was not built. Run `trueup migrate` again, as a "
            f"role with no statement_timeout or lock_timeout. {error}"
        ) from error
