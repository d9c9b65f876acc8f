"""Setting an installation up and taking it down: `migrate`, `schema`, `grant`, `topic`, `mode` and `uninstall`."""

import asyncio
from pathlib import Path

import click

from billing.catalogue_file import read_catalogue
from runtime.errors import TrueupError
from runtime.settings import load_settings
from tables import access, account
from tables import migrate as migration
from tables import uninstall as removal
from tables.access import Profile
from tables.database import Database
from trueup.cli.common import confirm, patience_option, say, tell, with_database, yes_option

_CONTENTS = {
    "trueup": "every link, plan, trial, grant, adjustment, counter and row of history",
    "trueup_limits": "the guards' functions and views",
}


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the SQL that is still to be applied, and apply nothing.")
@patience_option(migration.PATIENCE_SECONDS)
def migrate(dry_run: bool, patience: float) -> None:
    """Create or upgrade the schema. Stop the workers first; the application can keep running. Safe to repeat."""

    async def run() -> None:
        async with Database(load_settings()) as db:
            if dry_run:
                click.echo(await migration.script(db), nl=False)
                return
            migrated = await migration.migrate(db, patience, tell)
            for name in migrated.applied:
                say(f"Applied {name}")
            for problem in migrated.mended:
                say(f"Mended: {problem}.")
            for fault in migrated.faults:
                say(f"! {fault}", fg="red", err=True)
            say(f"The schema is at version {await migration.version(db)}.")

    asyncio.run(run())


@click.command()
@click.option("--plans", "file", type=click.Path(path_type=Path), metavar="FILE", help="Also install this catalogue.")
def schema(file: Path | None) -> None:
    """Print a SQL script that installs trueup in an empty database, such as your test suite's. Needs no database."""
    click.echo(migration.installation_script(read_catalogue(file) if file else None), nl=False)


_profile_argument = click.argument("profile", type=click.Choice([profile.value for profile in Profile]))


@click.command()
@_profile_argument
@click.argument("role")
@with_database
async def grant(db: Database, profile: str, role: str) -> None:
    """Give a Postgres ROLE the least that its job needs. `migrate` keeps it up to date.

    \b
    reader       read entitlements, usage and the catalogue
    application  that, and link, unlink, request a sync, start a trial, count usage, set caps and lock a limit
    cashier      what an application may, and add and revoke credits
    migrations   what an application may, enforce limits on tables that it owns, and suspend limits
    operator     what a cashier may, and grant plans, adjust, override, extend, sync and forget
    monitoring   read everything, write nothing
    gateway      run `trueup gateway`: take in events, and nothing else
    """
    await access.grant(db, role, Profile(profile))
    say(f"Role {role} has {profile} access.")


@click.command()
@_profile_argument
@click.argument("role")
@with_database
async def revoke(db: Database, profile: str, role: str) -> None:
    """Take a profile from a ROLE. It keeps what its other profiles give."""
    if not await access.revoke(db, role, Profile(profile)):
        raise TrueupError(f"Role {role} was not given the {profile} profile. The table trueup.profiles says who was.")
    say(f"Role {role} no longer has the {profile} profile.")


@click.command()
def topic() -> None:
    """Create the Kafka topics, for when the services' own user may not, or mend the changes topic."""
    from runtime.logs import configure_logs
    from streams.changes import CONFIG, keep_tombstones
    from streams.topic import ensure_topic

    settings = load_settings()
    configure_logs(settings)
    if not settings.kafka_servers:
        raise TrueupError("KAFKA_BOOTSTRAP_SERVERS is not set. Without a broker there is no topic to create.")
    created = {settings.topic: asyncio.run(ensure_topic(settings))}
    if settings.changes_topic:
        created[settings.changes_topic] = asyncio.run(ensure_topic(settings, settings.changes_topic, CONFIG))
    for name, is_new in created.items():
        if is_new:
            say(f"Created {name} with {settings.topic_partitions} partitions.")
        elif name == settings.changes_topic and asyncio.run(keep_tombstones(settings, name)):
            say(f"{name} exists already, and now keeps tombstones for as long as the feed keeps rows.")
        else:
            say(f"{name} exists already, and was left as it is.")


@click.command()
@click.argument("mode", type=click.Choice(["live", "test"]))
@with_database
async def mode(db: Database, mode: str) -> None:
    """Change the Stripe mode that this database belongs to. Stop every trueup process first."""
    await account.set_mode(db, mode == "live")
    say(f"The database now belongs to {mode} mode. Customers of the other mode will fail to sync until relinked.")


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@yes_option
@patience_option(migration.PATIENCE_SECONDS)
def uninstall(dry_run: bool, yes: bool, patience: float) -> None:
    """Remove trueup and its guards from the database. Stop every trueup process first."""

    async def look() -> removal.Installed:
        async with Database(load_settings()) as db:
            return await removal.installed(db)

    async def remove() -> None:
        async with Database(load_settings()) as db:
            await removal.remove(db, patience, tell)

    found = asyncio.run(look())
    if not found.schemas:
        say(f"trueup is not installed in the database {found.database}.")
        return
    say(f"This removes, from the database {found.database}:")
    for name in found.schemas:
        say(f"  the schema {name}, with {_CONTENTS[name]}")
    for name in found.guarded_tables:
        say(f"  the guards on {name}, whose rows stay and will have no limit")
    say("Code that calls trueup will fail. Roles, the Kafka topic and Stripe are left as they are.")
    if not dry_run:
        confirm(yes)
        asyncio.run(remove())
        say("Removed.")


COMMANDS = (migrate, schema, grant, revoke, topic, mode, uninstall)
