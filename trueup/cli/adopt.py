"""Moving an application over: `import` and `compare`."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from billing.catalogue import Catalogue, format_duration
from tables import adoption, installation, plans
from tables.adoption import Disagreement, Verdict
from tables.database import Database
from trueup.adoption import prices
from trueup.adoption.rows import read_links, read_plans
from trueup.adoption.sheet import Sheet, Wanted, read_file, read_query
from trueup.adoption.times import TimeReader
from trueup.cli.common import (
    FOUND_A_PROBLEM,
    SHOWN,
    F,
    json_option,
    print_json,
    print_table,
    progress,
    say,
    say_rest,
    with_database,
)

_OUTCOMES = {
    Verdict.LINKED: "newly linked",
    Verdict.UPDATED: "not yet synced, and given a new plan or time",
    Verdict.UNCHANGED: "imported before, and unchanged",
    Verdict.ALREADY_SYNCED: "already synced, and left as Stripe has them",
    "no_customer": "without a customer, so free with no link",
}
_DIFFERENCES = {
    Disagreement.WOULD_LOSE: "would get a lower plan from trueup",
    Disagreement.WOULD_GAIN: "would get a higher plan from trueup",
    Disagreement.NOT_LISTED: "have a plan in trueup, and are not in your list",
    Disagreement.UNCONFIRMED: "agree, but have not been read from Stripe yet",
}
_is_upper_uuid = re.compile(r"(?=.*[A-F])[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}").fullmatch


def _source_options(command: F) -> F:
    query = click.option("--query", metavar="SQL", help="Read the same columns from a SELECT, in place of a file.")
    column = click.option(
        "--column",
        "titles",
        type=_title,
        multiple=True,
        metavar="NAME=TITLE",
        help="Read NAME from the column of that title, as in workspace_id=id. May be repeated.",
    )
    return click.argument("file", required=False, type=click.Path(path_type=Path))(query(column(command)))


def _title(text: str) -> tuple[str, str]:
    name, _, title = text.partition("=")
    if not title.strip():
        raise click.BadParameter("write it like workspace_id=id")
    return name.strip().lower(), title


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a zone; write it like Europe/Berlin") from None


async def _read(db: Database, file: Path | None, query: str | None, wanted: Wanted) -> Sheet:
    if unknown := wanted.titles.keys() - wanted.names:
        raise click.UsageError(f"--column cannot give {min(unknown)!r}; it gives {', '.join(wanted.names)}.")
    if file and not query:
        sheet = read_file(file, wanted)
    elif query and not file:
        sheet = await read_query(db, query, wanted)
    else:
        raise click.UsageError("Give a FILE or --query, and not both.")
    await prices.name_plans(db, sheet, await plans.required(db))
    return sheet


def _problems(sheet: Sheet) -> list[dict[str, object]]:
    return [{"line": number, "problem": problem} for number, problem in sorted(sheet.problems)]


def _say_problems(sheet: Sheet) -> None:
    for number, problem in sorted(sheet.problems)[:SHOWN]:
        say(f"{sheet.unit} {number}: {problem}", fg="red")
    say_rest(len(sheet.problems))


@click.command("import")
@_source_options
@click.option("--dry-run", is_flag=True, help="Check everything, and change nothing.")
@click.option("--skip-invalid", is_flag=True, help="Import the sound rows although others are not.")
@click.option("--timezone", "zone", type=_zone, metavar="ZONE", help="The zone of times that have none. [default: UTC]")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read a date like 03/04/2026.")
@click.option("--chosen-ids", is_flag=True, help="Take customer ids that the application chose, unlike cus_ ones.")
@json_option
@with_database
async def import_(
    db: Database,
    file: Path | None,
    query: str | None,
    titles: Sequence[tuple[str, str]],
    dry_run: bool,
    skip_invalid: bool,
    zone: ZoneInfo | None,
    date_order: str | None,
    chosen_ids: bool,
    as_json: bool,
) -> int:
    """Link many workspaces at once, all or none. Safe to repeat; a synced row is never overwritten.

    FILE is CSV with workspace_id and customer_id. With plan (and seats, if its limits follow them) a payer stays paid
    until the first sync, for the freshness window counted from synced_at or else from now. Beside a status, plan may
    be a price, as in Stripe's export of subscriptions.
    """
    wanted = Wanted(("workspace_id", "customer_id"), ("plan", "synced_at", "seats", *prices.COLUMNS), dict(titles))
    sheet = await _read(db, file, query, wanted)
    times = TimeReader((row.get("synced_at", "") for _, row in sheet.rows), zone or ZoneInfo("UTC"), date_order)
    async with db.transaction() as transaction:
        catalogue, now = await plans.required(transaction), await installation.now(transaction)
        with progress() as bar:
            checking = bar.add_task("Checking", total=len(sheet.rows))
            links, no_customer = read_links(sheet, catalogue, times, now, chosen_ids=chosen_ids)
            bar.advance(checking, len(sheet.rows) - len(links))
            judged = await adoption.judge(transaction, links, "plan" in sheet.columns, partial(bar.advance, checking))
            sheet.problems += judged.conflicts
            if applied := not dry_run and (skip_invalid or not sheet.problems):
                writing = bar.add_task("Writing", total=len(judged.to_write))
                await adoption.write(transaction, judged.to_write, partial(bar.advance, writing))

    counts = {str(outcome): judged.counts[outcome] for outcome in _OUTCOMES} | {"no_customer": no_customer}
    warnings = _warnings(sheet, judged.to_write, catalogue, await plans.lapse_line(db))
    if times.assumed_zone and not zone:
        warnings.append("Times without a zone were read as UTC. --timezone changes that.")
    if as_json:
        print_json({"applied": applied, **counts, "problems": _problems(sheet), "warnings": warnings})
        return FOUND_A_PROBLEM * bool(sheet.problems)
    _say_problems(sheet)
    print_table((f"{count:>9,}", _OUTCOMES[outcome]) for outcome, count in counts.items() if count)
    for warning in warnings:
        say(f"! {warning}", fg="yellow")
    if applied:
        skipped = f", without the {len(sheet.problems):,} above" if sheet.problems else ""
        say(f"Imported{skipped}. Workers sync new links in the background; `trueup status` shows how many are left.")
    elif dry_run:
        say("Dry run; nothing was changed.")
    else:
        say(f"Nothing was imported. Fix the {sheet.unit}s above, or add --skip-invalid to leave them out.", err=True)
    return FOUND_A_PROBLEM * bool(sheet.problems)


def _warnings(
    sheet: Sheet, links: Sequence[adoption.Link], catalogue: Catalogue, lapse_line: datetime | None
) -> list[str]:
    """Each of these could leave a payer on free limits without any row being wrong."""
    warnings = []
    if sheet.ignored:
        warnings.append(f"These columns were not read: {', '.join(sheet.ignored)}.")
    if links and "plan" not in sheet.columns:
        warnings.append("There is no plan column, so each new link is free until its first sync.")
    if stale := sum(1 for link in links if link.synced_at and lapse_line and link.synced_at <= lapse_line):
        warnings.append(
            f"Payers whose synced_at is over {format_duration(catalogue.freshness)} old: {stale:,}. They have free "
            "limits until their first sync, which comes first. Leave synced_at out to count from now."
        )
    if any(_is_upper_uuid(link.workspace_id) for link in links):
        warnings.append("Some ids are UUIDs in capitals. If your column's type is uuid, they must be in lower case.")
    return warnings


@click.command()
@_source_options
@json_option
@with_database
async def compare(
    db: Database, file: Path | None, query: str | None, titles: Sequence[tuple[str, str]], as_json: bool
) -> int:
    """Compare the application's own plans with trueup's. Exits with 0 once it is safe to switch.

    FILE is CSV with workspace_id and plan.
    """
    sheet = await _read(db, file, query, Wanted(("workspace_id", "plan"), prices.COLUMNS, dict(titles)))
    async with db.transaction(readonly=True) as transaction:
        catalogue = await plans.required(transaction)
        theirs = read_plans(sheet, catalogue)
        differences = await adoption.compare(transaction, catalogue, theirs)
    kinds = Counter(difference.kind for difference in differences)
    agree = len(theirs) - len(differences) + kinds[Disagreement.NOT_LISTED]
    if as_json:
        counts = {kind.value: kinds[kind] for kind in _DIFFERENCES}
        print_json({"agree": agree, **counts, "differences": differences, "problems": _problems(sheet)})
    else:
        _say_problems(sheet)
        say(f"{agree:,} of {len(theirs):,} workspaces agree.")
        for kind in filter(kinds.get, _DIFFERENCES):
            say()
            say(f"{kinds[kind]:,} {_DIFFERENCES[kind]}:", bold=True)
            rows = [(d.workspace_id, d.theirs, d.ours, d.reason) for d in differences if d.kind == kind]
            print_table(rows[:SHOWN], ("workspace", "yours", "trueup's", "reason"))
            say_rest(len(rows))
    return FOUND_A_PROBLEM * bool(differences or sheet.problems)


COMMANDS = (import_, compare)
