"""`explain`: why one workspace has the plan that it has."""

import contextlib
from collections.abc import Iterator
from dataclasses import astuple

import click

from billing.catalogue import describe
from billing.subscriptions import Stored
from runtime.errors import ERROR_ADVICE, TrueupError
from runtime.settings import load_settings
from tables import operators
from tables.database import Database
from tables.explanation import Details, Explanation, Standing
from tables.operators import Identity
from trueup.cli.cashier import print_lots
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
    workspace_id,
)
from trueup.cli.overage import print_overage
from trueup.diagnosis import balances, reasons, sales, search
from trueup.diagnosis.live import Read, Stripe, Unread, connect
from trueup.diagnosis.times import moment, stamp
from trueup.diagnosis.workspace import Compared, Diagnosis, diagnose, examine


@click.command()
@click.argument("any_id", metavar="ID", type=workspace_id)
@click.option("--live", is_flag=True, help="Also read Stripe now, and compare. Stores nothing.")
@json_option
@with_database
async def explain(db: Database, any_id: str, live: bool, as_json: bool) -> int:
    """Say why a workspace has its plan, each value and each balance.

    ID is a workspace's, a customer's or a subscription's, or that of a sale or its payment. An email is looked up at
    Stripe, and gives each customer that has it, and each of their workspaces.

    Exits with 3 if the plan has lapsed, the workspace is stuck, its price is unknown, the customer has no workspace,
    a sale cannot be read, overage is not being billed, or --live finds a difference.
    """
    email = search.email_in(any_id) if await operators.identify(db, any_id) == Identity() else None
    async with connect(load_settings()) if live or email else contextlib.nullcontext() as stripe:
        if stripe and email:
            return await _explain_email(db, stripe, email, as_json)
        report = await diagnose(db, any_id, stripe)
    if as_json:
        print_json(report)
    else:
        _print(report)
    return FOUND_A_PROBLEM * report.needs_attention


async def _explain_email(db: Database, stripe: Stripe, email: str, as_json: bool) -> int:
    matches = await search.by_email(db, stripe, email)
    caveats = [search.EXACT_CASE] * matches.only_exact_case + [search.HAS_MORE] * matches.has_more
    if not matches.customer_ids:
        advice = "Ask which address is on the receipt, or for the invoice's or the payment's id."
        raise TrueupError(" ".join(["No customer at Stripe has that email.", *caveats, advice]))
    customers = await search.describe(db, stripe, matches.customer_ids)
    reports = [await examine(db, Identity(c.workspace_id, c.customer_id), c.live) for c in customers if c.workspace_id]
    if as_json:
        print_json({"customers": customers, "workspaces": reports, "caveats": caveats})
    else:
        say(f"Customers with that email: {len(customers)}.", bold=True)
        rows = ((c.customer_id, c.workspace_id, c.payment, ", ".join(c.bought) or None) for c in customers)
        print_table(rows, ("customer", "workspace", "at Stripe", "bought"))
        for caveat in caveats:
            say(caveat, fg="yellow")
        for astray in (c.customer_id for c in customers if c.is_astray):
            say(f"! {astray} has paid, and has no workspace. Run `trueup link WORKSPACE {astray}`.", fg="red")
        for report in reports:
            say()
            _print(report)
    is_wrong = any(c.is_astray or c.pays is None for c in customers) or any(r.needs_attention for r in reports)
    return FOUND_A_PROBLEM * is_wrong


def _print(report: Diagnosis) -> None:
    e, details = report.entitlement, report.details
    if e:
        say(f"Workspace {e.workspace_id} is on {e.effective_plan} ({e.reason}).", bold=True)
    else:
        say(f"Customer {report.customer_id} has no workspace.", bold=True)
    say(report.why)
    if report.reply:
        say(f"For the customer: {report.reply}")
    if report.double_payer:
        say(
            f"! Its customer pays more than once: {report.double_payer}. Was one meant for another workspace?",
            fg="yellow",
        )
    if e and details:
        say()
        print_table(_facts(report, e, details))
        for title, rows in (
            ("Values", list(_value_rows(report.values))),
            ("Usage", _usage(report)),
            ("Balances", list(_balance_rows(report))),
            ("Grants, trials and adjustments", _acts(report)),
        ):
            if rows:
                heading(title)
                print_table(rows)
        _print_credits(report)
        print_overage(report.unreported_overage, report.meter_differences)
        if details.subscriptions is not None:
            source = f"request {details.request_id}" if details.request_id else "in a scan"
            _print_subscriptions(f"What Stripe last said ({source})", details.subscriptions)
    _print_sales(report)
    if report.live:
        _print_live(report.live)
    for title, recent in (("Recent changes", report.changes), ("Recent events", report.events)):
        if recent:
            heading(title)
            print_table((astuple(row) for row in recent), list(vars(recent[0])))


def _value_rows(values: list[reasons.Value]) -> Iterator[tuple[str, ...]]:
    for value in values:
        first, *rest = value.sources
        yield value.name, value.shown, first
        yield from (("", "", source) for source in rest)


def _usage(report: Explanation) -> list[tuple[str, ...]]:
    return [
        (
            u.name,
            f"{u.used} of {describe(u.included)}",
            f"resets {moment(u.resets_at, report.now)}" if u.resets_at else "",
        )
        for u in report.usage
        if u.used is not None
    ]


def _balance_rows(report: Explanation) -> Iterator[tuple[str, str]]:
    for account in report.balances:
        yield from ((account.name * (not place), line) for place, line in enumerate(balances.sums(account)))


def _print_credits(report: Explanation) -> None:
    if report.credits:
        heading("Credits")
        print_lots(report.credits)
    for title, rows in (
        ("Revoked credits", report.revocations),
        ("Open holds", report.holds),
        ("Members", report.members),
    ):
        if rows:
            heading(title)
            print_table(map(astuple, rows[:SHOWN]), list(vars(rows[0])))
            say_rest(len(rows))


def _print_sales(report: Explanation) -> None:
    if report.sales:
        heading("Sales")
        rows = (
            (s.id, s.paid_at, s.price_id and f"{s.price_id} x{s.quantity:g}", s.purchase, sales.outcome(s, report))
            for s in report.sales[:SHOWN]
        )
        print_table(rows, ("id", "paid_at", "price", "purchase", "outcome"))
        say_rest(len(report.sales))
    if report.unread:
        heading("Still to be read from Stripe")
        print_table(map(astuple, report.unread[:SHOWN]), list(vars(report.unread[0])))
        say_rest(len(report.unread))


def _acts(report: Explanation) -> list[tuple[str, str]]:
    """Also those that have ended, or that something else hides."""
    nouns = {"granted": "grant"}
    rows = [
        (f"{nouns.get(g.kind, g.kind)} of {g.plan}" + (f", {g.seats} seats" if g.seats is not None else ""), g)
        for g in report.grants
        if not g.sale
    ]
    adjusted = [
        (f"adjustment of {a.name}" + (f", only on {a.only_on}" if a.only_on else ""), a) for a in report.adjustments
    ]
    return [(what, reasons.act(act, report.now)) for what, act in (*rows, *adjusted)]


def _facts(report: Diagnosis, e: Standing, d: Details) -> Iterator[tuple[str, object]]:
    now = report.now
    yield "Customer", e.customer_id
    if e.period_start and e.period_end:
        yield "Period", f"{e.price_id}, from {stamp(e.period_start)} to {moment(e.period_end, now)}"
    for title, time in (("Trial ends", e.trial_end), ("Grace ends", e.grace_until), ("Cancels", e.cancel_at)):
        if time:
            yield title, moment(time, now)
    yield "Next change", report.next_change or "none, by time alone"
    yield "Last good sync", moment(e.synced_at, now) if e.synced_at else "never"
    if d.plan and e.fresh_until:
        extended = f"; extended for all: {report.extension_reason}" if report.extension_reason else ""
        yield "Fresh until", moment(e.fresh_until, now) + extended
    if unfinished := reasons.unfinished_sync(report):
        yield "Unfinished sync", unfinished
    if d.error and d.failed_at:
        yield "Last error", f"{d.error} (Stripe request {d.error_request_id or 'not answered'})"
        yield "", f"at {moment(d.failed_at, now)}; failures since the last good sync: {d.failures}"
        if d.failures and d.error_kind:
            yield "", ERROR_ADVICE[d.error_kind]


def _print_live(live: Read | Unread) -> None:
    if isinstance(live, Unread):
        heading("Stripe could not be read now")
        say(f"  {live.error} (request {live.request_id or 'not answered'})", fg="red")
        say(f"  {ERROR_ADVICE[live.error_kind]}")
        return
    _print_subscriptions(f"What Stripe says now (request {live.request_id})", live.subscriptions)
    if live.is_deleted:
        say("  The customer has been deleted at Stripe.")
    if not isinstance(live, Compared):
        say(f"  Once linked, that gives {live.plan} ({live.reason}).")
    elif live.agrees:
        say("  That is what trueup has stored.", fg="green")
    else:
        effect = "the same plan" if live.same_plan else f"{live.plan} ({live.reason})"
        effect += f" and a purchase of {', '.join(live.unstored)}" if live.unstored else ""
        say(f"  That differs from what is stored, and gives {effect}. `trueup sync` stores it.", fg="red")
    if live.reason == "inactive" and live.status == "past_due" and not getattr(live, "agrees", False):
        say("  If its plan has a grace, that is dated only once this is stored, and may still apply.")


def _print_subscriptions(title: str, subscriptions: list[Stored]) -> None:
    heading(title)
    print_table(map(reasons.subscription, subscriptions) if subscriptions else [["no subscriptions"]])


COMMANDS = (explain,)
