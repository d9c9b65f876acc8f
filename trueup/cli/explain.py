"""`explain`: why one workspace has the plan that it has."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass
from datetime import UTC, datetime

import click

from billing.errors import ERROR_ADVICE, TrueupError
from billing.ids import is_customer_id
from billing.settings import load_settings
from billing.subscriptions import Stored
from tables import account, operators, reports
from tables.database import Database
from tables.operators import Identity
from tables.reports import Derived, Details, Entitlement, Explanation
from trueup.cli.common import (
    FOUND_A_PROBLEM,
    json_option,
    moment,
    print_json,
    print_table,
    say,
    stamp,
    with_database,
    workspace_id,
)

_BAD_REASONS = ("stale", "unknown_price")


@dataclass(frozen=True)
class _Unread:
    error: str
    error_kind: str
    request_id: str | None


@dataclass(frozen=True)
class _Read(Derived):
    """What Stripe says now, and the plan that it gives."""

    subscriptions: list[Stored]
    request_id: str | None


@dataclass(frozen=True)
class _Compared(_Read):
    agrees: bool
    same_plan: bool


@click.command()
@click.argument("any_id", metavar="ID", type=workspace_id)
@click.option("--live", is_flag=True, help="Also read Stripe now, and compare. Stores nothing.")
@json_option
@with_database
async def explain(db: Database, any_id: str, live: bool, as_json: bool) -> int:
    """Say why a workspace has its plan. ID is a workspace's, a customer's or a subscription's.

    Exits with 3 if the plan has lapsed, the workspace is stuck, its price is unknown, the customer has no workspace,
    or --live finds a difference.
    """
    who, at_stripe = await operators.identify(db, any_id), None
    if live and (who.customer_id or (not who.workspace_id and any_id.startswith(("cus_", "sub_")))):
        customer, at_stripe = await _read_stripe(db, who.customer_id or any_id)
        who = Identity(who.workspace_id or (await operators.identify(db, customer)).workspace_id, customer)
    if who == Identity():
        advice = "" if live else ", or add --live to look a customer or subscription up at Stripe"
        raise TrueupError(
            f"trueup knows no workspace, customer or subscription {any_id!r}. A workspace that was never linked has "
            f"the free plan. Check the id{advice}."
        )
    report = await reports.explain(db, who)
    e, details = report.entitlement, report.details
    if isinstance(at_stripe, _Read) and e and details:
        agrees, same_plan = at_stripe.subscriptions == details.subscriptions, at_stripe.plan == e.synced_plan
        at_stripe = _Compared(**vars(at_stripe), agrees=agrees, same_plan=same_plan)
    if as_json:
        print_json(asdict(report) | {"why": _why(report), "live": at_stripe})
    else:
        _print(report, at_stripe)
    troubled = not (e and details) or details.stuck or e.reason in _BAD_REASONS
    confirmed = isinstance(at_stripe, _Compared) and at_stripe.agrees
    return FOUND_A_PROBLEM * bool(troubled or (at_stripe and not confirmed))


async def _read_stripe(db: Database, stripe_id: str) -> tuple[str, _Read | _Unread]:
    """A failed read is part of the answer: the rest of it matters most when Stripe is away."""
    from billing.reader import ReadError, StripeReader

    settings = load_settings()
    settings.require("api_key")
    await account.require_mode(db, bool(settings.livemode), remember=False)

    async def pay() -> None:
        await asyncio.sleep(await account.book_read(db, None))

    async with StripeReader(settings) as reader:
        customer = stripe_id
        if not is_customer_id(stripe_id):
            await pay()
            customer = await reader.owner_of(stripe_id)
        try:
            await pay()
            reading = await reader.read_customer(customer, True, pay)
        except ReadError as error:
            return customer, _Unread(str(error), error.kind, error.request_id)
    derived = await reports.derive(db, reading.subscriptions)
    return customer, _Read(**vars(derived), subscriptions=reading.subscriptions, request_id=reading.request_id)


def _why(report: Explanation) -> str:
    e, details, now = report.entitlement, report.details, report.now
    if e is None or details is None:
        return "This customer is linked to no workspace, so it grants nothing. Link it with trueup.link_customer."
    match e.reason:
        case "override":
            end = f"until {moment(details.override_until, now)}" if details.override_until else "with no end"
            return f"It has an override {end}: {details.override_reason}. Without it: {e.synced_plan}."
        case "stale":
            return f"It pays for {e.synced_plan}, but that lapsed for want of a sync. A good sync restores it."
        case "subscribed" if details.subscriptions is None:
            return "The plan was imported, and is not yet confirmed by Stripe."
        case "subscribed":
            return f"Subscription {e.subscription_id} is {e.status}, on a price or product of this plan."
        case "inactive":
            return f"No subscription grants a plan; {e.subscription_id} is {e.status}."
        case "unknown_price":
            return (
                f"Subscription {e.subscription_id} is {e.status}, but none of its prices is in a plan. "
                "Add one to the catalogue and run `trueup plans apply`."
            )
        case "no_subscription":
            return "Its customer has no subscription. If they say they pay, look for a second Stripe customer."
        case "never_synced":
            return "It is linked, and Stripe has not been read yet."
    return "It is linked to no Stripe customer."


def _print(report: Explanation, live: _Read | _Unread | None) -> None:
    e, details = report.entitlement, report.details
    if e:
        say(f"Workspace {e.workspace_id} is on {e.effective_plan} ({e.reason}).", bold=True)
    else:
        say(f"Customer {report.customer_id} has no workspace.", bold=True)
    say(_why(report))
    if e and details:
        say()
        print_table(_facts(report, e, details))
        if details.subscriptions is not None:
            _print_subscriptions(f"What Stripe last said (request {details.request_id})", details.subscriptions)
    if live:
        _print_live(live)
    for title, rows in (("Recent changes", report.changes), ("Recent events", report.events)):
        if rows:
            _heading(title)
            print_table((astuple(row) for row in rows), list(vars(rows[0])))


def _facts(report: Explanation, e: Entitlement, d: Details) -> Iterator[tuple[str, object]]:
    now = report.now
    yield "Customer", e.customer_id
    yield "Limits", ", ".join(f"{name} {'unlimited' if n is None else n}" for name, n in e.limits.items()) or None
    yield "Last good sync", moment(e.synced_at, now) if e.synced_at else "never"
    if d.plan and e.fresh_until:
        extended = f"; extended for all: {report.extension_reason}" if report.extension_reason else ""
        yield "Fresh until", moment(e.fresh_until, now) + extended
    if d.due_at:
        if d.lease_until and d.lease_until > now:
            state = "a worker is reading Stripe"
        elif report.outage_since:
            state = "waiting for Stripe to work again; see `trueup status`"
        else:
            state = f"{'stuck; next try' if d.stuck else 'due'} {moment(d.due_at, now)}"
        yield "Unfinished sync", f"{d.cause}; {state}"
    if d.error and d.failed_at:
        yield "Last error", f"{d.error} (Stripe request {d.error_request_id or 'not answered'})"
        yield "", f"at {moment(d.failed_at, now)}; failures since the last good sync: {d.failures}"
        if d.failures and d.error_kind:
            yield "", ERROR_ADVICE[d.error_kind]


def _heading(title: str) -> None:
    say()
    say(title, bold=True)


def _print_live(live: _Read | _Unread) -> None:
    if isinstance(live, _Unread):
        _heading("Stripe could not be read now")
        say(f"  {live.error} (request {live.request_id or 'not answered'})", fg="red")
        say(f"  {ERROR_ADVICE[live.error_kind]}")
        return
    _print_subscriptions(f"What Stripe says now (request {live.request_id})", live.subscriptions)
    if not isinstance(live, _Compared):
        say(f"  Once linked, that gives {live.plan} ({live.reason}).")
    elif live.agrees:
        say("  That is what trueup has stored.", fg="green")
    else:
        effect = "the same plan" if live.same_plan else f"{live.plan} ({live.reason})"
        say(f"  That differs from what is stored, and gives {effect}. `trueup sync` stores it.", fg="red")


def _print_subscriptions(title: str, subscriptions: list[Stored]) -> None:
    _heading(title)
    print_table(map(_subscription, subscriptions) if subscriptions else [["no subscriptions"]])


def _subscription(s: Stored) -> tuple[str, ...]:
    items = ", ".join(i["price"] + ("" if i["quantity"] is None else f" x{i['quantity']}") for i in s["items"])
    notes = ["payment collection is paused, which leaves the status as it is"] if s.get("collection_paused") else []
    if cancels := s.get("cancels"):
        when = "the period's end" if cancels == "period_end" else stamp(datetime.fromtimestamp(cancels, UTC))
        notes.append(f"cancels at {when}")
    return s["id"], s["status"], items, "; ".join(notes)


COMMANDS = (explain,)
