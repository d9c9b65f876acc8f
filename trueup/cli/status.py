"""The whole installation at a glance: `status`, `stuck` and `over-limits`."""

from collections.abc import Iterator
from dataclasses import astuple
from decimal import Decimal

import click

from runtime.errors import ERROR_ADVICE
from tables import account, lists, reports
from tables.database import Database
from tables.lists import Listing
from tables.reports import Status
from trueup.cli.common import (
    FOUND_A_PROBLEM,
    SHOWN,
    heading,
    json_option,
    print_json,
    print_table,
    say,
    say_rest,
    with_database,
)
from trueup.diagnosis.installation import health
from trueup.diagnosis.times import span

_STEP = 1000
_LANES = {
    "urgent": "Changes and requests waiting",
    "link": "New links waiting",
    "event": "Other events waiting",
    "background": "Background syncs waiting",
}


@click.command()
@json_option
@with_database
async def status(db: Database, as_json: bool) -> int:
    """Say whether anyone who paid is about to lose their plan. Exits with 3 if something needs attention."""
    report = await health(db)
    problems, notices = report.problems, report.notices
    if as_json:
        print_json(report)
        return FOUND_A_PROBLEM * bool(problems)

    for problem in problems:
        say(f"! {problem}", fg="red", bold=True)
    for notice in notices:
        say(f"? {notice}", fg="yellow", bold=True)
    if not (problems or notices):
        say("All is well.", fg="green", bold=True)
    for title, rows in (("Customers", _customers(report)), ("Work", _work(report))):
        heading(title)
        print_table(rows)
    if report.workers:
        heading("Workers")
        print_table(_workers(report), ("worker", "last sign of life", "version", "transport", "partitions"))
    doubles = [(payer.workspace_id, payer.customer_id, payer) for payer in report.double_payers]
    for title, header, listed in (
        (
            "Payers linked to no workspace",
            ("customer", "subscription", "plan"),
            list(map(astuple, report.unlinked_payers)),
        ),
        (
            "Paid sales that gave nothing",
            ("sale", "problem", "customer", "price", "product", "paid at"),
            list(map(astuple, report.stray_sales)),
        ),
        (
            "Overrides that hide a purchase",
            ("workspace", "override", "pays for"),
            list(map(astuple, report.hidden_purchases)),
        ),
        ("Customers who pay more than once", ("workspace", "customer", "subscriptions"), doubles),
    ):
        if listed:
            heading(title)
            print_table(listed[:SHOWN], header)
            say_rest(len(listed))
    return FOUND_A_PROBLEM * bool(problems)


def _customers(report: Status) -> Iterator[tuple[str, str]]:
    f = report.figures
    mode = "" if report.livemode is None else f" ({account.mode_name(report.livemode)} mode)"
    yield "Workspaces", f"{f['paid_workspaces']:,} paid of {f['linked_workspaces']:,} linked{mode}"
    yield "In grace", f"{f['grace_workspaces']:,}"
    yield "In trial", "{stripe:,} at Stripe, {application:,} through the application".format(**f["trial_workspaces"])
    yield "Lapsed now", f"{f['lapsed_workspaces']:,}"
    if f["freshness_seconds"] and f["paid_workspaces"] > f["lapsed_workspaces"]:
        yield "Next lapse, if nothing syncs", f"in {span(f['next_lapse_seconds'])}"
    ages = sorted((int(hours), count) for hours, count in f["paid_workspaces_older_than"].items())
    yield "Paid, last synced over", ", ".join(f"{hours} h: {count:,}" for hours, count in ages)
    yield "Downgrades in the last hour", f"{f['downgrades_last_hour']:,}"
    yield "Free on an unknown price", f"{f['unknown_price_workspaces']:,}"
    if report.extension_reason:
        yield "Freshness extended", f"for {span(f['freshness_extension_seconds'])}: {report.extension_reason}"


def _work(report: Status) -> Iterator[tuple[str, str]]:
    f = report.figures
    for lane, name in _LANES.items():
        count, age, clears_in = (
            f[f"backlog_{figure}"][lane] for figure in ("workspaces", "age_seconds", "clears_in_seconds")
        )
        yield name, f"{count:,}, the oldest for {span(age)}; clear in about {span(clears_in)}" if count else "0"
    if f["unread_sales"]:
        yield "Sales waiting", f"{f['unread_sales']:,}, the oldest for {span(f['oldest_unread_sale_age_seconds'])}"
    if count := f["unreported_overage_workspaces"]:
        yield (
            "Workspaces with overage to send",
            f"{count:,}, the oldest for {span(f['oldest_unreported_overage_age_seconds'])}",
        )
    failing = ", ".join(f"{count:,} {kind}" for kind, count in f["failing_workspaces"].items() if count)
    yield "Failing", f"{failing}; {f['stuck_workspaces']:,} stuck" if failing else "0"
    delay = max(f["feed_delay_seconds"].values())
    yield "Feed", f"at id {f['feed_newest_id']}, " + (f"{span(delay)} behind" if delay >= 1 else "up to date")
    yield "Stripe budget", "{current:.1f} of {configured:g} requests a second".format(**f["stripe_budget"])
    for timer, name in (
        ("sweep", "sweep"),
        ("scan", "account scan"),
        ("catch_up", "event catch-up"),
        ("sales_scan", "scan for sales"),
    ):
        done = timer in report.timers_run
        yield f"Last {name}", f"{span(f['timer_age_seconds'][timer])} ago" if done else "never"


def _workers(report: Status) -> Iterator[tuple[object, ...]]:
    for w in report.workers:
        seen = f"{span((report.now - w.seen_at).total_seconds())} ago"
        yield w.worker_id, seen, w.version, w.transport, ",".join(map(str, w.partitions)) or None


@click.command()
@json_option
@with_database
async def stuck(db: Database, as_json: bool) -> int:
    """List workspaces that have failed 8 times in a row, by cause. Exits with 3 if there are any."""
    causes = await reports.stuck(db)
    if as_json:
        print_json({"stuck": sum(map(len, causes.values())), "causes": causes})
        return FOUND_A_PROBLEM * bool(causes)
    for kind, rows in causes.items():
        say(f"{kind}: {len(rows):,}", bold=True)
        say(f"  {ERROR_ADVICE[kind]}")
        columns = ("workspace_id", "customer_id", "effective_plan", "lapses_at", "request_id", "error")
        print_table(([getattr(row, column) for column in columns] for row in rows[:SHOWN]), columns)
        say_rest(len(rows))
        say()
    say("After a fix, run `trueup sync --stuck --wait`." if causes else "No workspace is stuck.")
    return FOUND_A_PROBLEM * bool(causes)


@click.command("over-limits")
@click.option("--share", type=click.FloatRange(0, 10), default=1, help="0.8 lists those at 80% or more.  [default: 1]")
@json_option
@with_database
async def over_limits(db: Database, share: float, as_json: bool) -> None:
    """List who has used all of a limit or a quota, or a share of it."""
    columns = ("workspace_id", "plan", "name", "kind", "used", "included", "remaining", "resets_at")
    steps = lists.steps(db, Listing.LIMITS, [], _STEP, Decimal(str(share)))
    found = [{column: row[column] for column in columns} async for rows, _ in steps for row in rows]
    if as_json:
        print_json({"over_limits": found})
    elif found:
        print_table((list(row.values()) for row in found), columns)
    else:
        say(f"No workspace has reached {share:.0%} of a limit or a quota.")


COMMANDS = (status, stuck, over_limits)
