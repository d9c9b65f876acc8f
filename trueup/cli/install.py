"""Setting an installation up: `migrate`, `plans`, `grant`, `topic` and `mode`."""

import asyncio
from importlib.resources import files
from pathlib import Path

import click

from billing.catalogue_file import read_catalogue
from billing.errors import TrueupError
from billing.settings import load_settings
from tables import access, account
from tables import migrate as migration
from tables import plans as stored_plans
from tables.access import Profile
from tables.database import Database
from trueup.cli.common import FOUND_A_PROBLEM, json_option, patience_option, print_json, say, tell, with_database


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


@click.group()
def plans() -> None:
    """Manage the plan catalogue."""


@plans.command()
def example() -> None:
    """Print a catalogue to start from."""
    click.echo((files("trueup") / "plans.toml").read_text("utf-8"), nl=False)


@plans.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Apply even if that downgrades payers or drops a plan in use.")
@patience_option(stored_plans.PATIENCE_SECONDS)
@json_option
@with_database
async def apply(db: Database, file: Path, dry_run: bool, force: bool, patience: float, as_json: bool) -> int:
    """Replace the catalogue with FILE, and derive every plan again from what Stripe last said."""
    preview = await stored_plans.apply(
        db, read_catalogue(file), dry_run=dry_run, force=force, patience=patience, tell=tell
    )
    if as_json:
        print_json(preview)
        return FOUND_A_PROBLEM * preview.refused
    for change in preview.changes:
        say(f"  {change}")
    for move in preview.moves:
        say(f"  workspaces that move from {move.old_plan} to {move.new_plan}: {move.workspaces:,}")
    if preview.changes and not preview.moves:
        say("  no workspace changes plan")
    for problem in (*preview.harms, *preview.blockers):
        say(f"! {problem}", fg="red")
    if preview.refused:
        advice = "" if preview.blockers else " If this is what you mean, add --force."
        say(f"{'This would be refused' if dry_run else 'Refused'}; nothing was changed.{advice}", err=True)
    elif preview.applied:
        say("Applied.")
    else:
        say("Dry run; nothing was changed." if preview.changes else "The catalogue is already as in the file.")
    return FOUND_A_PROBLEM * preview.refused


_profile_argument = click.argument("profile", type=click.Choice([profile.value for profile in Profile]))


@click.command()
@_profile_argument
@click.argument("role")
@with_database
async def grant(db: Database, profile: str, role: str) -> None:
    """Give a Postgres ROLE the least that its job needs. `migrate` keeps it up to date.

    \b
    reader       read entitlements
    application  that, and link, unlink, request a sync and take a limit's guard
    migrations   what an application may, and enforce limits on tables that it owns
    operator     what an application may, and run override, extend and sync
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


COMMANDS = (migrate, plans, grant, revoke, topic, mode)
