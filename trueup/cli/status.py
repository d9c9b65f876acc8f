"""The whole installation at a glance: `status` and `stuck`."""

from collections.abc import Iterator
from dataclasses import asdict, astuple

import click

from billing.errors import ERROR_ADVICE, UNKNOWN_PRICE_ADVICE
from tables import account, installation, reports
from tables.database import Database
from tables.reports import Status
from trueup.cli.common import (
    FOUND_A_PROBLEM,
    SHOWN,
    heading,
    json_option,
    moment,
    print_json,
    print_table,
    say,
    say_rest,
    span,
    with_database,
)

_STALLED_SECONDS = 300
_BEHIND_SECONDS = 10
_FEED_STAGES = {"live": ("single changes", 60), "bulk": ("mass and timed changes", 1800), "topic": ("the topic", 60)}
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
    await installation.require_catalogue(db)
    report = await reports.status(db)
    problems, notices = list(_problems(report)), list(_notices(report))
    if as_json:
        print_json(asdict(report) | {"problems": problems, "notices": notices})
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


def _problems(report: Status) -> Iterator[str]:
    f = report.figures
    if f["lapsed_workspaces"]:
        yield f"Paid workspaces that have lapsed: {f['lapsed_workspaces']:,}. `trueup extend` restores them for a time."
    if f["next_lapse_seconds"] < f["freshness_seconds"] * 2 / 3:
        yield f"A paid plan lapses in {span(f['next_lapse_seconds'])} unless it is synced."
    if not f["workers_alive"]:
        yield "No worker is alive. Start `trueup worker` or `trueup run`."
    for kind in filter(f["stripe_outage"].get, f["stripe_outage"]):
        yield f"Reads are stopped since {moment(report.outage_since or report.now, report.now)}. {ERROR_ADVICE[kind]}"
    if (waited := f["oldest_unfinished_seconds"]["urgent"]) > _STALLED_SECONDS:
        yield f"A webhook or request has waited {span(waited)} for its sync."
    if (clears_in := f["backlog_clears_in_seconds"]["urgent"]) > _STALLED_SECONDS:
        yield f"Changes and requests need {span(clears_in)} to clear. Raise TRUEUP_STRIPE_RATE if Stripe allows it."
    for stage, (what, allowed) in _FEED_STAGES.items():
        if (delay := f["feed_delay_seconds"][stage]) > allowed:
            yield f"The feed is {span(delay)} behind with {what}. The workers' logs say why."
    if f["stuck_workspaces"]:
        yield f"Stuck workspaces: {f['stuck_workspaces']:,}. `trueup stuck` says why."
    if prices := report.unknown_prices:
        yield f"Prices in no plan: {', '.join(prices[:SHOWN])}. {UNKNOWN_PRICE_ADVICE}"
    if f["unlinked_payers"]:
        yield f"Payers linked to no workspace: {f['unlinked_payers']:,}. Link each with trueup.link_customer."
    yield from map(str, report.broken_guards)


def _notices(report: Status) -> Iterator[str]:
    """Each may be meant, or pass by itself, and nobody could acknowledge it. So they leave the exit status alone."""
    f = report.figures
    if (clears_in := max(f["backlog_clears_in_seconds"].values())) > _BEHIND_SECONDS:
        waiting = sum(f["backlog_workspaces"].values())
        yield f"Workspaces waiting for a sync: {waiting:,}, clear in about {span(clears_in)}."
    if hidden := report.hidden_purchases:
        yield f"Overrides that hide a higher purchase: {len(hidden):,}. `trueup grant-plan` would not."
    if doubles := report.double_payers:
        yield f"Customers with several subscriptions that each give a plan: {len(doubles):,}. The highest counts."


def _customers(report: Status) -> Iterator[tuple[str, str]]:
    f = report.figures
    mode = "" if report.livemode is None else f" ({account.mode_name(report.livemode)} mode)"
    yield "Workspaces", f"{f['paid_workspaces']:,} paid of {f['linked_workspaces']:,} linked{mode}"
    yield "In grace", f"{f['grace_workspaces']:,}"
    yield "In trial", "{stripe:,} at Stripe, {application:,} through the application".format(**f["trial_workspaces"])
    yield "Lapsed now", f"{f['lapsed_workspaces']:,}"
    if f["paid_workspaces"] > f["lapsed_workspaces"]:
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
    failing = ", ".join(f"{count:,} {kind}" for kind, count in f["failing_workspaces"].items() if count)
    yield "Failing", f"{failing}; {f['stuck_workspaces']:,} stuck" if failing else "0"
    delay = max(f["feed_delay_seconds"].values())
    yield "Feed", f"at id {f['feed_newest_id']}, " + (f"{span(delay)} behind" if delay >= 1 else "up to date")
    yield "Stripe budget", "{current:.1f} of {configured:g} requests a second".format(**f["stripe_budget"])
    for timer, name in (("sweep", "sweep"), ("scan", "account scan"), ("catch_up", "event catch-up")):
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


COMMANDS = (status, stuck)
