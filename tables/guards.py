"""The health of the guards on the application's tables."""

from dataclasses import dataclass

from tables.database import Database, Session

_OLD_GUARDS = (
    "Guards of the last release are slow in bulk, give `usage` no count, and can be lifted by any role that may "
    "insert. To renew them, run this as their owner:"
)


@dataclass(frozen=True)
class BrokenGuard:
    relation: str
    resource: str
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"The guard for {self.resource} on {self.relation} {self.problem}. {self.remedy}."


async def count(db: Session) -> int:
    return await db.value(int, "guard_count")


async def broken(db: Session) -> list[BrokenGuard]:
    return await db.rows(BrokenGuard, "broken_guards")


async def renewals(db: Session) -> list[str]:
    """A statement for each guard that the last release made."""
    return await db.values(str, "guard_renewals")


async def examine(db: Database) -> tuple[list[str], list[str]]:
    """For `trueup doctor`: what fails the check, and what is only worth a warning."""
    outdated = await renewals(db)
    return list(map(str, await broken(db))), [_OLD_GUARDS, *outdated] if outdated else []
