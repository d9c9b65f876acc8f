"""`trueup migrate`.

One transaction applies the numbered migrations, for tables and data, and then today's functions and views. From
its commit on, this release's processes can run. But a call of the application's that waited for that commit goes on
with its old text, so what only old texts use is dropped in a later transaction, which waits for those calls.
"""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files

from billing import ids
from billing.catalogue import MOST, MOST_ROLLOVER, RESETS, Catalogue
from billing.subscriptions import ENDED
from runtime.errors import TrueupError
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


def _read(path: str) -> str:
    return (files("tables") / path).read_text("utf-8")


MIGRATIONS = [
    Step(name.removesuffix(".sql"), _read(f"migrations/{name}"))
    for name in sorted(file.name for file in (files("tables") / "migrations").iterdir())
]
SCHEMA_FILES = re.findall(r"^\w\S+", _read("schema/contents.txt"), flags=re.MULTILINE)
# The schema's version. It also orders the texts of tables/schema/, so a release that changes those adds a migration.
LATEST = len(MIGRATIONS)
# What the SQL takes from Python.
_TERMS = {
    "ENDED": f"'{{{','.join(sorted(ENDED))}}}'::text[]",
    "CUSTOMER_ID": f"'{ids.CUSTOMER_ID}'",
    "MOST": str(MOST),
    "MOST_ROLLOVER": str(MOST_ROLLOVER),
    "RESETS": f"'{{{','.join(RESETS)}}}'::text[]",
    "LATEST": str(LATEST),
    "unsafe_guards": SQL["unsafe_guards"],
    **{priority.name: str(priority.value) for priority in Priority},
}


def _filled(*texts: str) -> str:
    return re.sub(r"\{\{(\w+)\}\}", lambda found: _TERMS[found[1]], "\n".join(texts))


_SCHEMA = _filled(*(_read(f"schema/{name}") for name in SCHEMA_FILES))
_NAMES = re.findall(r"^CREATE OR REPLACE \w+ trueup\.(\w+)", _SCHEMA, flags=re.MULTILINE)
DEFINITIONS = Step("functions and views", SQL["mark_definitions"] % ",".join(_NAMES) + _SCHEMA)
_CHECKSUM = hashlib.sha256(DEFINITIONS.sql.encode()).hexdigest()
_REFUSALS = _filled(SQL["refuse_beside_workers"], SQL["refuse_unrenewable_guards"])
# The transactions that follow the first. Each can be repeated. Work is queued once more under the last one's locks, for
# calls that were under way.
_CARRY_OVER = _filled(SQL["queue_due_work"], SQL["renew_guards"], SQL["remind_of_old_windows"])
_RETIRE = SQL["lock_for_migration"] + SQL["queue_due_work"] + SQL["drop_retired"]


async def version(db: Session) -> int:
    return await db.value(int, "schema_version") if await db.value(bool, "has_migrations") else 0


def newer_schema(found: int) -> TrueupError:
    return TrueupError(
        f"trueup's schema is at version {found}, which is newer than this release's {LATEST}. Use the release that "
        "migrated it, or restore a backup from before that."
    )


async def pending(db: Session) -> list[Step]:
    """The steps of the first transaction."""
    if (current := await version(db)) > LATEST:
        raise newer_schema(current)
    if current == LATEST and await db.optional(str, "definitions_checksum") == _CHECKSUM:
        return []
    if not current and await db.value(bool, "has_tables"):
        return await _recovery(db)
    return _steps_after(current)


async def is_finished(db: Session) -> bool:
    return not await pending(db) and await db.value(bool, "migration_is_finished")


def _record(migration: Step) -> str:
    return SQL["record_migration"] % (int(migration.name[:4]), migration.name)


def _steps_after(current: int) -> list[Step]:
    return [*(Step(each.name, each.sql + _record(each)) for each in MIGRATIONS[current:]), DEFINITIONS]


async def _recovery(db: Session) -> list[Step]:
    """After a restore of the structure alone, as from `pg_dump --schema-only`."""
    is_marked = await db.value(bool, "has_structure_version")
    restored = await db.value(int, "trueup.structure_version") if is_marked else _UNMARKED_VERSION
    if restored > LATEST:
        raise TrueupError("trueup's tables were restored empty, from a later release. Run that one's `trueup migrate`.")
    rows = "".join([SQL["first_rows"], *map(_record, MIGRATIONS[:restored])])
    return [Step("the first rows of tables that were restored empty", rows), *_steps_after(restored)]


def _text(steps: list[Step]) -> str:
    texts = [f"-- {step.name}\n{step.sql}" for step in steps]
    return "\n".join([*texts, indexes.BUILD_QUICK_ONES, SQL["close_migration"] % _CHECKSUM])


async def _first_transaction(db: Session, steps: list[Step]) -> str:
    refusals = _REFUSALS if 0 < await version(db) < LATEST else ""
    return refusals + SQL["lock_for_migration"] + _text(steps)


async def script(db: Session) -> str:
    """What `migrate` would run."""

    def transaction(sql: str) -> str:
        return f"BEGIN;\nSET LOCAL lock_timeout = '{BRIEF_LOCK_SECONDS}s';\n{SQL['prepare_migrations']}{sql}\nCOMMIT;\n"

    steps, missing = await pending(db), await indexes.missing(db)
    builds = [statement for index in missing if not (steps and index.is_quick) for statement in index.statements()]
    if await is_finished(db):
        return "\n".join(builds)
    first = [await _first_transaction(db, steps)] if steps else []
    return "\n".join([*map(transaction, [*first, _CARRY_OVER]), *builds, transaction(_RETIRE)])


def installation_script(catalogue: Catalogue | None) -> str:
    """For an empty database. One statement, so it is all or nothing in psql and fits any driver and transaction."""
    parts = [SQL["prepare_migrations"], _text(_steps_after(0)), SQL["drop_retired"]]
    if catalogue:
        # ASCII with no dollar sign, so that neither the client's encoding nor a feature's text can change the script.
        parts.append(SQL["first_catalogue"] % json.dumps(json.loads(catalogue.to_json())).replace("$", "\\u0024"))
    return SQL["install_at_once"] % "\n".join(parts)


async def migrate(
    db: Database, patience: float = PATIENCE_SECONDS, tell: Callable[[str], None] = lambda _: None
) -> Migrated:
    """Apply what is missing. A second runner waits and then finds nothing to do."""

    async def follow_up(sql: str) -> None:
        try:
            await db.patiently(lambda: _follow_up(db, sql), patience, tell)
        except DatabaseError as error:
            raise _unfinished(error) from error

    migrated = Migrated(await db.patiently(lambda: _apply(db), patience, tell))
    # Also with nothing to apply: a restore without privileges takes every role's rights, and gives PUBLIC some.
    migrated.mended = await access.mend(db)
    migrated.faults = await access.faults(db)
    await follow_up(_CARRY_OVER)
    await indexes.build(db, tell)
    await follow_up(_RETIRE)
    for constraint in await db.rows(_Constraint, "unvalidated_constraints"):
        await _validate(db, constraint)
    return migrated


async def _apply(db: Database) -> list[str]:
    async with db.transaction(lock_seconds=BRIEF_LOCK_SECONDS) as transaction:
        await transaction.script(SQL["prepare_migrations"])
        if steps := await pending(transaction):
            await transaction.commit_with(await _first_transaction(transaction, steps))
    return [step.name for step in steps]


async def _follow_up(db: Database, sql: str) -> None:
    async with db.transaction(lock_seconds=BRIEF_LOCK_SECONDS) as transaction:
        await transaction.script(SQL["prepare_migrations"])
        if not await is_finished(transaction):
            await transaction.commit_with(sql)


def _unfinished(error: DatabaseError) -> TrueupError:
    why = str(error).replace(", and changed nothing", "")
    if getattr(error.__cause__, "sqlstate", None) == "2BP01":
        needs = getattr(error.__cause__, "detail", None) or str(error.__cause__)
        why = f"Some objects of yours use parts of trueup that are gone. Drop or change them:\n{needs}"
    return TrueupError(
        f"The schema is at version {LATEST}, and trueup can start. But `trueup migrate` has not finished, and must be "
        f"run again. {why}"
    )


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
