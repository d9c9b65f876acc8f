"""What the commands that act on a workspace take: its id, a reason, and an end."""

from datetime import UTC, datetime, timedelta

import click

from billing.catalogue import parse_duration
from runtime.errors import TrueupError
from tables import installation, operators
from tables.database import Database
from trueup.cli.common import confirm, workspace_id
from trueup.diagnosis.search import email_in
from trueup.diagnosis.times import ending

WHEN = "A duration such as 12h or 30d, or a time such as 2027-01-31T18:00Z (UTC if it has no zone)."

When = timedelta | datetime | None


def read_when(text: str) -> When:
    try:
        when = parse_duration(text) or datetime.fromisoformat(text)
        if isinstance(when, timedelta):
            datetime.now(UTC) + when  # Raises if it is past the calendar's end.
            return when
        return when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not understood. {WHEN}") from None


def read_reason(text: str) -> str:
    if not text.strip() or len(text) > 500 or not text.isprintable():
        raise click.BadParameter("give one line of 1 to 500 characters")
    return text.strip()


id_argument = click.argument("any_id", metavar="ID", type=workspace_id)
reason_option = click.option(
    "--reason", type=read_reason, metavar="TEXT", required=True, help="Why; `trueup explain` shows it."
)


async def end_of(db: Database, when: When) -> tuple[datetime | None, str]:
    """The time, and how to say it."""
    now = await installation.now(db)
    end = now + when if isinstance(when, timedelta) else when
    return end, ending(end, now)


async def workspace_of(db: Database, any_id: str) -> str:
    """An id that trueup does not know is taken for a workspace's, unless it is plainly Stripe's."""
    who = await operators.identify(db, any_id)
    if who.workspace_id is None and (who.customer_id or any_id.startswith(("cus_", "sub_", "acct_"))):
        raise TrueupError(
            f"{any_id} is an id of Stripe's, and no workspace is linked to it. Give the workspace's own id, or link "
            "the customer first."
        )
    return who.workspace_id or any_id


async def recipient_of(db: Database, any_id: str, yes: bool) -> str:
    """For a command that gives something. A slip would give it to a workspace that does not exist, and look done."""
    workspace = await workspace_of(db, any_id)
    if not (await operators.identify(db, workspace)).workspace_id:
        advice = " That is an email: `trueup explain` with it finds its workspace." if email_in(workspace) else ""
        confirm(yes, f"trueup has never heard of a workspace {workspace}.{advice} Is it a workspace's id all the same?")
    return workspace
