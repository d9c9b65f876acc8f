"""Setting an installation up: `migrate`, `grant`, `topic` and `mode`."""

import asyncio

import click

from billing.errors import TrueupError
from billing.settings import load_settings
from tables import access, account
from tables import migrate as migration
from tables.access import Profile
from tables.database import Database
from trueup.cli.common import patience_option, say, tell, with_database


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the SQL that is still to be applied, and apply nothing.")
@patience_option(migration.PATIENCE_SECONDS)
def migrate(dry_run: bool, patience: float) -> None:
    """Create or upgrade the schema. Safe to repeat, to run twice at once, and to run under traffic."""

    async def run() -> None:
        async with Database(load_settings()) as db:
            if dry_run:
                for step in await migration.pending(db):
                    click.echo(f"-- {step.name}\n{step.sql}")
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


_profile_argument = click.argument("profile", type=click.Choice([profile.value for profile in Profile]))


@click.command()
@_profile_argument
@click.argument("role")
@with_database
async def grant(db: Database, profile: str, role: str) -> None:
    """Give a Postgres ROLE the least that its job needs. `migrate` keeps it up to date.

    \b
    reader       read entitlements and the catalogue
    application  that, and link, unlink, request a sync, start a trial and take a limit's guard
    migrations   what an application may, and enforce limits on tables that it owns
    operator     what an application may, and grant plans, adjust, override, extend and sync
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
    """Create the Kafka topic, for when the services' own user may not."""
    from streams.topic import ensure_topic
    from trueup.logs import configure_logs

    settings = load_settings()
    configure_logs(settings)
    if not settings.kafka_servers:
        raise TrueupError("KAFKA_BOOTSTRAP_SERVERS is not set. Without a broker there is no topic to create.")
    if asyncio.run(ensure_topic(settings)):
        say(f"Created {settings.topic} with {settings.topic_partitions} partitions.")
    else:
        say(f"{settings.topic} exists already, and was left as it is.")


@click.command()
@click.argument("mode", type=click.Choice(["live", "test"]))
@with_database
async def mode(db: Database, mode: str) -> None:
    """Change the Stripe mode that this database belongs to. Stop every trueup process first."""
    await account.set_mode(db, mode == "live")
    say(f"The database now belongs to {mode} mode. Customers of the other mode will fail to sync until relinked.")


COMMANDS = (migrate, grant, revoke, topic, mode)
