"""Setting an installation up: `migrate`, `plans`, `grant`, `topic` and `mode`."""

import asyncio
from importlib.resources import files
from pathlib import Path

import click

from billing.catalogue import read_catalogue
from billing.errors import TrueupError
from billing.settings import load_settings
from tables import plans as stored_plans
from tables import schema
from tables.database import Database
from trueup.cli.common import FOUND_A_PROBLEM, json_option, print_json, say, with_database


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the SQL that is still to be applied, and apply nothing.")
def migrate(dry_run: bool) -> None:
    """Create or upgrade the schema. Safe to repeat, and to run twice at once."""

    async def run() -> None:
        async with Database(load_settings()) as db:
            if dry_run:
                for migration in schema.MIGRATIONS[await schema.version(db) :]:
                    click.echo(f"-- {migration.name}\n{migration.sql}")
                return
            for migration in await schema.migrate(db):
                say(f"Applied {migration.name}")
            say(f"The schema is at version {await schema.version(db)}.")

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
@json_option
@with_database
async def apply(db: Database, file: Path, dry_run: bool, force: bool, as_json: bool) -> int:
    """Replace the catalogue with FILE, and derive every plan again from what Stripe last said."""
    preview = await stored_plans.apply(db, read_catalogue(file), dry_run=dry_run, force=force)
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


@click.command()
@click.argument("profile", type=click.Choice(["application", "migrations", "monitoring"]))
@click.argument("role")
@with_database
async def grant(db: Database, profile: str, role: str) -> None:
    """Give a Postgres ROLE the least that its job needs.

    \b
    application  read entitlements, link, unlink, request a sync, take a limit's guard
    migrations   the same, and enforce limits on tables that it owns
    monitoring   read everything, write nothing
    """
    await db.fetch("grant_access", role, profile)
    say(f"Role {role} has {profile} access.")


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
    await db.fetch("set_mode", mode == "live")
    say(f"The database now belongs to {mode} mode. Customers of the other mode will fail to sync until relinked.")


COMMANDS = (migrate, plans, grant, topic, mode)
