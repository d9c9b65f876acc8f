"""Migrations, and what a process checks in the database before it starts work."""

from dataclasses import dataclass
from importlib.resources import files

from billing.errors import TrueupError
from tables.database import SQL, Connection, Database


@dataclass(frozen=True)
class Migration:
    version: int
    name: str
    sql: str


MIGRATIONS = tuple(
    Migration(int(file.name[:4]), file.name.removesuffix(".sql"), file.read_text("utf-8"))
    for file in sorted((files("tables") / "migrations").iterdir(), key=lambda file: file.name)
)
LATEST = MIGRATIONS[-1].version
NO_CATALOGUE = "There is no plan catalogue. Run `trueup plans apply FILE`."


async def migrate(db: Database, up_to: int = LATEST) -> list[Migration]:
    """Apply what is missing, all or nothing, and return it. A second runner waits and then finds nothing to do."""
    async with db.transaction() as connection:
        if connection.get_server_version().major < 15:
            raise TrueupError("trueup needs PostgreSQL 15 or newer. Upgrade the server.")
        await connection.execute(SQL["prepare_migrations"])
        current = await _version(connection)
        pending = [migration for migration in MIGRATIONS if current < migration.version <= up_to]
        for migration in pending:
            await connection.execute(migration.sql)
            await connection.execute(SQL["record_migration"], migration.version, migration.name)
        # Also with nothing pending: a restore without privileges gives PUBLIC its default rights back.
        await connection.execute(SQL["revoke_public"])
    return pending


async def version(db: Database) -> int:
    async with db.connection(timeout=5) as connection:
        return await _version(connection)


async def _version(connection: Connection) -> int:
    if not await connection.fetchval(SQL["has_migrations"]):
        return 0
    return int(await connection.fetchval(SQL["schema_version"]))


async def require_current(db: Database) -> None:
    """A newer schema is fine: each migration keeps the release before it working."""
    found = await version(db)
    if found < LATEST:
        state = f"trueup's schema is at version {found}" if found else "The database has no trueup schema"
        raise TrueupError(f"{state}, and this release needs version {LATEST}. Run `trueup migrate`.")


async def require_catalogue(db: Database) -> None:
    if not await db.value("has_catalogue"):
        raise TrueupError(NO_CATALOGUE)


async def require_read_committed(db: Database) -> None:
    """The fence relies on each statement seeing what was committed before it. Applications may use any level."""
    isolation = await db.value("isolation")
    if isolation != "read committed":
        raise TrueupError(
            f"trueup's own transactions must be READ COMMITTED, and its role's default is {isolation}. As that role, "
            "run: ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'read committed'"
        )


def mode_name(livemode: bool) -> str:
    return "live" if livemode else "test"


async def require_mode(db: Database, livemode: bool, *, remember: bool) -> None:
    """Refuse a key of the other mode. With `remember`, the first key decides which that is."""
    if remember:
        await db.fetch("remember_mode", livemode)
    if await db.value("mode") not in (None, livemode):
        key, stored = mode_name(livemode), mode_name(not livemode)
        raise TrueupError(
            f"STRIPE_API_KEY is a {key} key, but this database belongs to {stored} mode. Use the {stored} key. "
            f"If the database really is to change mode, run `trueup mode {key}`."
        )
