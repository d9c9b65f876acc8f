"""What an operator does by hand: trials, grants, adjustments, overrides, extensions and erasure."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from datetime import timedelta

import click

from billing.catalogue import describe, parse_duration
from billing.catalogue_file import parse_value
from runtime.errors import TrueupError
from tables import installation, operators, reports
from tables.database import IDLE_SECONDS, Database, Session
from tables.reports import EntitlementDetails
from trueup.cli.arguments import (
    WHEN,
    When,
    end_of,
    id_argument,
    read_reason,
    read_when,
    reason_option,
    recipient_of,
    workspace_of,
)
from trueup.cli.common import (
    confirm,
    json_option,
    print_json,
    print_table,
    say,
    tell,
    with_database,
    yes_option,
)
from trueup.diagnosis import effects
from trueup.diagnosis.times import moment

# A slip of the finger must not switch lapsing off for years. An extension can be renewed.
_LONGEST_EXTENSION = timedelta(days=30)


def _replacement(text: str) -> tuple[str, object]:
    name, equals, value = map(str.strip, text.partition("="))
    if not (name and equals and text.isprintable()):
        raise click.BadParameter(f"{text!r} is not NAME=VALUE, such as members=400")
    return name, parse_value(value)


def _length(text: str) -> timedelta:
    if not (length := parse_duration(text.removeprefix("-"))):
        raise click.BadParameter(f"{text!r} is not a length of time, such as 7d, 12h or -2d")
    return -length if text.startswith("-") else length


_until_option = click.option("--until", type=read_when, metavar="WHEN", help=f"When it ends by itself. {WHEN}")
_seats_option = click.option("--seats", type=click.IntRange(0, 10**9), help="For a plan whose limits follow seats.")


def _report(row: EntitlementDetails, as_json: bool, done: str) -> None:
    if as_json:
        print_json(row)
    else:
        say(f"{done} It is on {row.effective_plan} ({row.reason}).")


async def _give(
    db: Database, workspace: str, as_json: bool, act: Callable[[Session], Awaitable[object]], done: str
) -> None:
    """Says what the act has changed, or that it has changed nothing."""
    async with db.transaction(idle_seconds=IDLE_SECONDS) as transaction:
        before = await effects.look(transaction, workspace)
        await act(transaction)
        effect = effects.Effect(before, await effects.look(transaction, workspace))
    row = await reports.entitlement_details(db, workspace)
    if as_json:
        print_json(asdict(row) | {"adds_nothing": bool(effect.in_vain)})
        return
    _report(row, False, done)
    print_table((each.what, each.before, "->", each.after) for each in effect.differences)
    if effect.in_vain:
        say(effect.in_vain, fg="yellow")


@click.command("extend-trial", context_settings={"ignore_unknown_options": True})
@id_argument
@click.argument("by", type=_length)
@reason_option
@json_option
@with_database
async def extend_trial(db: Database, any_id: str, by: timedelta, reason: str, as_json: bool) -> None:
    """Move the end of the trial that the application started, BY 7d for example, or by -2d.

    If the trial is over, the time counts from now. A trial that Stripe runs is changed at Stripe.
    """
    workspace = await workspace_of(db, any_id)
    await _give(
        db,
        workspace,
        as_json,
        lambda tx: operators.extend_trial(tx, workspace, by, reason),
        f"The end of {workspace}'s trial has moved.",
    )


@click.command("grant-plan")
@id_argument
@click.argument("plan")
@reason_option
@_until_option
@_seats_option
@yes_option
@json_option
@with_database
async def grant_plan(
    db: Database, any_id: str, plan: str, reason: str, until: When, seats: int | None, yes: bool, as_json: bool
) -> None:
    """Give a workspace at least PLAN. If it pays for a higher one, it has that.

    ID is a workspace's, a customer's or a subscription's. A repeat for the same plan replaces the grant, unless it
    ends sooner: the longer one then applies again afterwards.
    """
    workspace, (end, words) = await recipient_of(db, any_id, yes), await end_of(db, until)
    done = f"{workspace} has a grant of {plan} {words}."
    await _give(db, workspace, as_json, lambda tx: operators.grant_plan(tx, workspace, plan, reason, end, seats), done)


@click.command("revoke-plan")
@id_argument
@click.argument("plan")
@json_option
@with_database
async def revoke_plan(db: Database, any_id: str, plan: str, as_json: bool) -> None:
    """Take back a workspace's grant of PLAN."""
    workspace = await workspace_of(db, any_id)
    if not await operators.revoke_plan(db, workspace, plan):
        raise TrueupError(f"{workspace} has no grant of {plan}. `trueup explain` lists those that it has.")
    _report(await reports.entitlement_details(db, workspace), as_json, f"{workspace} no longer has a grant of {plan}.")


@click.command()
@id_argument
@click.argument("replacements", metavar="NAME=VALUE...", nargs=-1, required=True, type=_replacement)
@reason_option
@_until_option
@click.option("--only-on", metavar="PLAN", help="Only while it is on this plan.")
@yes_option
@json_option
@with_database
async def adjust(
    db: Database,
    any_id: str,
    replacements: tuple[tuple[str, object], ...],
    reason: str,
    until: When,
    only_on: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Replace single limits, quotas or features for one workspace.

    Write each value as the catalogue would: members=400 sso=true projects=unlimited 'regions=["us", "eu"]'
    """
    workspace, (end, words) = await recipient_of(db, any_id, yes), await end_of(db, until)
    given = dict(replacements)
    values = ", ".join(f"{name} {describe(value)}" for name, value in given.items())
    done = f"{workspace} has {values}{f' while on {only_on},' if only_on else ''} {words}."
    await _give(db, workspace, as_json, lambda tx: operators.adjust(tx, workspace, given, reason, end, only_on), done)


@click.command()
@id_argument
@click.argument("name", required=False)
@json_option
@with_database
async def unadjust(db: Database, any_id: str, name: str | None, as_json: bool) -> None:
    """Remove a workspace's adjustment of NAME, or all of them."""
    workspace = await workspace_of(db, any_id)
    if not (removed := await operators.unadjust(db, workspace, name)):
        raise TrueupError(f"{workspace} has no adjustment{f' of {name}' if name else ''}. See `trueup explain`.")
    _report(
        await reports.entitlement_details(db, workspace), as_json, f"Adjustments removed from {workspace}: {removed}."
    )


@click.command()
@id_argument
@click.argument("plan", required=False)
@click.option("--reason", type=read_reason, metavar="TEXT", help="Why; kept in the history.")
@_until_option
@_seats_option
@click.option("--clear", is_flag=True, help="End the override, and follow Stripe again.")
@yes_option
@json_option
@with_database
async def override(
    db: Database,
    any_id: str,
    plan: str | None,
    reason: str | None,
    until: When,
    seats: int | None,
    clear: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Hold a workspace on PLAN, even if it pays for a higher one. It needs no customer, and syncs go on beneath it.

    ID is a workspace's, a customer's or a subscription's.
    """
    if (plan or until or seats is not None) if clear else not (plan and reason):
        raise click.UsageError("Give a PLAN and --reason, or --clear with no plan, end or seats.")
    workspace, (end, words) = await recipient_of(db, any_id, yes or clear), await end_of(db, until)
    await operators.set_override(db, workspace, plan, seats, reason, end)
    row = await reports.entitlement(db, workspace)
    if as_json:
        print_json(asdict(row) | {"override_until": end})
    elif clear:
        say(f"{workspace} follows Stripe again, and is on {row.effective_plan} ({row.reason}).")
    else:
        say(f"{workspace} is on {plan} {words if end else 'until the override is cleared'}.")


@click.command()
@click.option("--until", type=read_when, metavar="WHEN", help=f"At most 30 days ahead. {WHEN}")
@click.option("--reason", type=read_reason, metavar="TEXT", help="Why; kept in trueup.extensions.")
@click.option("--clear", is_flag=True, help="End the extension now.")
@json_option
@with_database
async def extend(db: Database, until: When, reason: str | None, clear: bool, as_json: bool) -> None:
    """Keep every paid plan fresh until a given time, for a long Stripe outage.

    Plans that have lapsed come back. A cancellation still takes effect as soon as it is read.
    """
    if until if clear else not (until and reason):
        raise click.UsageError("Give --until and --reason, or --clear.")
    (end, _), now = await end_of(db, until), await installation.now(db)
    if end and not now < end <= now + _LONGEST_EXTENSION:
        raise TrueupError(f"The end, {moment(end, now)}, must be within the next 30 days. Change --until.")
    count = await operators.extend(db, end, reason or "ended by hand")
    if as_json:
        print_json({"extended_until": end, "past_freshness": count})
    elif end:
        say(f"No paid plan lapses before {moment(end, now)}. Workspaces that rely on this now: {count:,}.")
    else:
        say(f"There is no extension. Paid workspaces that have lapsed: {count:,}.")


@click.command("forget-workspace")
@id_argument
@yes_option
@json_option
@with_database
async def forget_workspace(db: Database, any_id: str, yes: bool, as_json: bool) -> None:
    """Erase a workspace and its customer from trueup's tables, history included. It changes nothing at Stripe.

    ID is a workspace's, a customer's or a subscription's.
    """
    row = await reports.entitlement(db, await workspace_of(db, any_id))
    customer = f"the customer {row.customer_id}" if row.customer_id else "no customer"
    tell(f"Workspace {row.workspace_id} is on {row.effective_plan} ({row.reason}), and has {customer}.")
    confirm(yes)
    erased = await operators.forget_workspace(db, row.workspace_id)
    if as_json:
        print_json({"workspace_id": row.workspace_id, "erased": erased})
    else:
        say(f"{row.workspace_id} is erased." if erased else f"trueup had nothing of {row.workspace_id}. Check the id.")


COMMANDS = (extend_trial, grant_plan, revoke_plan, adjust, unadjust, override, extend, forget_workspace)
