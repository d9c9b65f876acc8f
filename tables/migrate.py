"""`trueup migrate`: numbered migrations for tables and data, then today's functions and views."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files

from billing import ids
from billing.catalogue import MOST, RESETS, Catalogue
from billing.errors import TrueupError
from billing.subscriptions import ENDED
from tables import access, indexes
from tables.database import BRIEF_LOCK_SECONDS, SQL, Database, Session
from tables.errors import DatabaseError
from tables.queue import Priority

PATIENCE_SECONDS = 300

# The one release whose functions do not say which version they belong to.
_UNMARKED_VERSION = 9


@dataclass(frozen=True)
class Step:
    name: str
    sql: str


@dataclass
class Migrated:
    applied: list[str]
    mended: list[str] = field(default_factory=list)
    faults: list[access.Fault] = field(default_factory=list)  # Those that need another role.


@dataclass(frozen=True)
class _Constraint:
    name: str
    validation: str
    breaches: str


def _read(folder: str) -> list[Step]:
    found = sorted((files("tables") / folder).iterdir(), key=lambda file: file.name)
    return [Step(file.name.removesuffix(".sql"), file.read_text("utf-8")) for file in found]


MIGRATIONS = _read("migrations")
# The schema's version. It also orders the texts of tables/schema/, so a release that changes those adds a migration.
LATEST = len(MIGRATIONS)
# What tables/schema/ takes from Python, as SQL.
_TERMS = {
    "ENDED": f"'{{{','.join(sorted(ENDED))}}}'::text[]",
    "CUSTOMER_ID": f"'{ids.CUSTOMER_ID}'",
    "MOST": str(MOST),
    "RESETS": f"'{{{','.join(RESETS)}}}'::text[]",
    "LATEST": str(LATEST),
    **{priority.name: str(priority.value) for priority in Priority},
}
DEFINITIONS = Step(
    "functions and views", re.sub(r"\{\{(\w+)\}\}", lambda m: _TERMS[m[1]], "\n".join(s.sql for s in _read("schema")))
)
_CHECKSUM = hashlib.sha256(DEFINITIONS.sql.encode()).hexdigest()


async def version(db: Session) -> int:
    return await db.value(int, "schema_version") if await db.value(bool, "has_migrations") else 0


async def pending(db: Session) -> list[Step]:
    """Nothing if a later release has migrated the database: its functions serve this release too."""
    current = await version(db)
    if current > LATEST or (current == LATEST and await db.optional(str, "definitions_checksum") == _CHECKSUM):
        return []
    if not current and await db.value(bool, "has_tables"):
        return await _recovery(db)
    return _steps_after(current)


def _record(migration: Step) -> str:
    return SQL["record_migration"] % (int(migration.name[:4]), migration.name)


def _steps_after(current: int) -> list[Step]:
    return [*(Step(each.name, each.sql + _record(each)) for each in MIGRATIONS[current:]), DEFINITIONS]


async def _recovery(db: Session) -> list[Step]:
    """After a restore of the structure alone, as from `pg_dump --schema-only`."""
    is_marked = await db.value(bool, "has_structure_version")
    restored = await db.value(int, "structure_version") if is_marked else _UNMARKED_VERSION
    if restored > LATEST:
        raise TrueupError("trueup's tables were restored empty, from a later release. Run that one's `trueup migrate`.")
    rows = "".join([SQL["first_rows"], *map(_record, MIGRATIONS[:restored])])
    return [Step("the first rows of tables that were restored empty", rows), *_steps_after(restored)]


def _text(steps: list[Step]) -> str:
    texts = [f"-- {step.name}\n{step.sql}" for step in steps]
    return "\n".join([*texts, indexes.BUILD_QUICK_ONES, SQL["close_migration"] % _CHECKSUM])


async def script(db: Session) -> str:
    """What `migrate` would run: one transaction, and then the indexes that are too large to build within it."""
    parts, missing = [], await indexes.missing(db)
    if steps := await pending(db):
        parts = ["BEGIN;", SQL["prepare_migrations"], SQL["lock_for_migration"], _text(steps), "COMMIT;\n"]
        missing = [index for index in missing if not index.is_quick]
    return "\n".join([*parts, *(statement for index in missing for statement in index.statements())])


def installation_script(catalogue: Catalogue | None) -> str:
    """For an empty database. One statement, so it is all or nothing in psql and fits any driver and transaction."""
    parts = [SQL["prepare_migrations"], _text(_steps_after(0))]
    if catalogue:
        # ASCII with no dollar sign, so that neither the client's encoding nor a feature's text can change the script.
        parts.append(SQL["first_catalogue"] % json.dumps(json.loads(catalogue.to_json())).replace("$", "\\u0024"))
    return SQL["install_at_once"] % "\n".join(parts)


async def migrate(
    db: Database, patience: float = PATIENCE_SECONDS, tell: Callable[[str], None] = lambda _: None
) -> Migrated:
    """Apply what is missing, all or nothing. A second runner waits and then finds nothing to do."""
    migrated = Migrated(await db.patiently(lambda: _attempt(db), patience, tell))
    # Also with nothing to apply: a restore without privileges takes every role's rights, and gives PUBLIC some.
    migrated.mended = await access.mend(db)
    migrated.faults = await access.faults(db)
    await indexes.build(db, tell)
    for constraint in await db.rows(_Constraint, "unvalidated_constraints"):
        await _validate(db, constraint)
    return migrated


async def _attempt(db: Database) -> list[str]:
    async with db.transaction(lock_seconds=BRIEF_LOCK_SECONDS) as transaction:
        await transaction.script(SQL["prepare_migrations"])
        if not (steps := await pending(transaction)):
            return []
        await transaction.commit_with(SQL["lock_for_migration"] + _text(steps))
    return [step.name for step in steps]


async def _validate(db: Database, constraint: _Constraint) -> None:
    """Reads the whole table, under a lock that blocks neither reads nor writes."""
    try:
        async with db.transaction(lock_seconds=PATIENCE_SECONDS) as transaction:
            await transaction.script(constraint.validation)
    except DatabaseError as error:
        if getattr(error.__cause__, "sqlstate", None) != "23514":
            raise
        raise TrueupError(
            f"The schema is up to date, but rows that were edited by hand break the rule {constraint.name}, and cannot "
            f"be synced. Correct them, and run `trueup migrate` again. They are: {constraint.breaches}"
        ) from None
