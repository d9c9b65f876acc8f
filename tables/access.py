"""Profiles: what each Postgres role may do. tables/schema/upkeep/access.sql lists their rights."""

from dataclasses import dataclass
from enum import StrEnum

from tables.database import Session


class Profile(StrEnum):
    READER = "reader"
    APPLICATION = "application"
    CASHIER = "cashier"
    MIGRATIONS = "migrations"
    OPERATOR = "operator"
    MONITORING = "monitoring"
    GATEWAY = "gateway"


@dataclass(frozen=True)
class Fault:
    problem: str
    remedy: str  # SQL
    can_mend: bool  # by `trueup migrate`

    def __str__(self) -> str:
        cure = "Run `trueup migrate`." if self.can_mend else f"As the owner or a superuser, run: {self.remedy};"
        return f"{self.problem}. {cure}"


async def grant(db: Session, role: str, profile: Profile) -> None:
    await db.run("grant_access", role, profile.value)


async def revoke(db: Session, role: str, profile: Profile) -> bool:
    """Returns whether the role had the profile."""
    return await db.value(bool, "revoke_access", role, profile.value)


async def faults(db: Session) -> list[Fault]:
    return await db.rows(Fault, "access_faults")


async def mend(db: Session) -> list[str]:
    """Returns the problems that are no more."""
    return await db.values(str, "mend_access")
