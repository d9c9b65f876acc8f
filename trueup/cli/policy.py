"""Exceptions that a person makes: `override` and `extend`."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import click

from billing.catalogue import parse_duration
from billing.errors import TrueupError
from tables import installation, operators, reports
from tables.database import Database
from trueup.cli.common import json_option, moment, print_json, say, with_database, workspace_id

# A slip of the finger must not switch lapsing off for years. An extension can be renewed.
_LONGEST_EXTENSION = timedelta(days=30)
_WHEN = "A duration such as 12h or 30d, or a time such as 2027-01-31T18:00Z (UTC if it has no zone)."


def _when(text: str) -> timedelta | datetime:
    try:
        when = parse_duration(text) or datetime.fromisoformat(text)
        if isinstance(when, timedelta):
            datetime.now(UTC) + when  # Raises if it is past the calendar's end.
            return when
        return when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not understood. {_WHEN}") from None


def _reason(text: str) -> str:
    if not text.strip() or len(text) > 500 or not text.isprintable():
        raise click.BadParameter("give one line of 1 to 500 characters")
    return text.strip()


def _from(now: datetime, when: timedelta | datetime | None) -> datetime | None:
    return now + when if isinstance(when, timedelta) else when


@click.command()
@click.argument("workspace", type=workspace_id)
@click.argument("plan", required=False)
@click.option("--reason", type=_reason, metavar="TEXT", help="Why; kept in the history.")
@click.option("--until", type=_when, metavar="WHEN", help=f"When it ends by itself. {_WHEN}")
@click.option("--seats", type=click.IntRange(0, 10**9), help="For a plan whose limits follow seats.")
@click.option("--clear", is_flag=True, help="End the override, and follow Stripe again.")
@json_option
@with_database
async def override(
    db: Database,
    workspace: str,
    plan: str | None,
    reason: str | None,
    until: timedelta | datetime | None,
    seats: int | None,
    clear: bool,
    as_json: bool,
) -> None:
    """Give WORKSPACE a PLAN, whatever Stripe says. It needs no customer, and syncs go on beneath it."""
    if (plan or until or seats is not None) if clear else not (plan and reason):
        raise click.UsageError("Give a PLAN and --reason, or --clear with no plan, end or seats.")
    now = await installation.now(db)
    end = _from(now, until)
    await operators.set_override(db, workspace, plan, seats, reason, end)
    row = await reports.entitlement(db, workspace)
    if as_json:
        print_json(asdict(row) | {"override_until": end})
    elif clear:
        say(f"{workspace} follows Stripe again, and is on {row.effective_plan} ({row.reason}).")
    else:
        say(f"{workspace} is on {plan} until {moment(end, now) if end else 'the override is cleared'}.")
        if not row.customer_id:
            say("It is linked to no Stripe customer. If you expected one, check the id.", fg="yellow")


@click.command()
@click.option("--until", type=_when, metavar="WHEN", help=f"At most 30 days ahead. {_WHEN}")
@click.option("--reason", type=_reason, metavar="TEXT", help="Why; kept in trueup.extensions.")
@click.option("--clear", is_flag=True, help="End the extension now.")
@json_option
@with_database
async def extend(
    db: Database, until: timedelta | datetime | None, reason: str | None, clear: bool, as_json: bool
) -> None:
    """Keep every paid plan fresh until a given time, for a long Stripe outage.

    Plans that have lapsed come back. A cancellation still takes effect as soon as it is read.
    """
    if until if clear else not (until and reason):
        raise click.UsageError("Give --until and --reason, or --clear.")
    now = await installation.now(db)
    end = _from(now, until)
    if end and not now < end <= now + _LONGEST_EXTENSION:
        raise TrueupError(f"The end, {moment(end, now)}, must be within the next 30 days. Change --until.")
    count = await operators.extend(db, end, reason or "ended by hand")
    if as_json:
        print_json({"extended_until": end, "past_freshness": count})
    elif end:
        say(f"No paid plan lapses before {moment(end, now)}. Workspaces that rely on this now: {count:,}.")
    else:
        say(f"There is no extension. Paid workspaces that have lapsed: {count:,}.")


COMMANDS = (override, extend)
