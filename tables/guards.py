"""The health of the guards on the application's tables."""

from dataclasses import dataclass

from tables.database import Database, Session

_MOST_NAMED = 20


@dataclass(frozen=True)
class BrokenGuard:
    relation: str
    resource: str
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"The guard for {self.resource} on {self.relation} {self.problem}. {self.remedy}."


@dataclass(frozen=True)
class _Outdated:
    relation: str
    resource: str
    owner: str

    def __str__(self) -> str:
        return (
            f"The guard for {self.resource} on {self.relation} is of an earlier release, and lacks this one's fixes. "
            f"Run SELECT trueup.restore_limits() as role {self.owner}."
        )


@dataclass(frozen=True)
class _Misspelled:
    """The ids are SQL literals."""

    stored: str
    spelling: str
    customer: str | None
    among: int

    def __str__(self) -> str:
        fault = f"Workspace {self.stored} is {self.spelling} in the guarded tables, whose rows do not get its limits."
        if self.customer:
            unlink, link = f"unlink_customer({self.stored})", f"link_customer({self.spelling}, {self.customer})"
            return f"{fault} Run: SELECT trueup.{unlink}, trueup.{link};"
        return f"{fault} Give the same to {self.spelling}, and run: SELECT trueup.forget_workspace({self.stored});"


async def count(db: Session) -> int:
    return await db.value(int, "guard_count")


async def broken(db: Session) -> list[BrokenGuard]:
    return await db.rows(BrokenGuard, "trueup.broken_guards")


async def examine(db: Database) -> tuple[list[str], list[str]]:
    """For `trueup doctor`: what fails the check, and what is only worth a warning."""
    faults = [*await broken(db), *await db.rows(BrokenGuard, "failing_counts")]
    doubts = [*await db.rows(BrokenGuard, "guards_of_dropped_tables"), *await db.rows(_Outdated, "outdated_guards")]
    return [*map(str, faults), *await _misspellings(db)], list(map(str, doubts))


async def _misspellings(db: Session) -> list[str]:
    named = await db.rows(_Misspelled, "misspelled_workspaces", _MOST_NAMED)
    lines = list(map(str, named))
    if named and (more := named[0].among - len(named)):
        lines.append(f"There are {more} more such workspaces. `trueup.respelled(workspace_id)` gives each one's id.")
    return lines
