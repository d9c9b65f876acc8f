"""What has happened to a workspace, and who did it: its history, its feed, its credits and its sales as one list."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from billing.catalogue import describe
from tables import explanation
from tables.database import Session
from tables.explanation import Change, Explanation, News
from trueup.diagnosis import sales
from trueup.diagnosis.times import stamp

# As trueup.signed writes it. The actor's part is the last, so no reason can pass for it.
_read_signed = re.compile(r"(?P<what>.*) \(by (?P<actor>.+?)(?:, until (?P<until>.+))?\)", re.DOTALL).fullmatch

_ACTS = {
    "trial": "Trial started",
    "extend_trial": "Trial's end moved",
    "grant": "Plan granted",
    "revoke": "Grant removed",
    "adjust": "Values adjusted",
    "unadjust": "Adjustment removed",
    "override": "Override set",
    "override_ended": "Override ended",
    "link": "Linked to {customer}",
    "unlink": "Unlinked from {customer}",
    "dismiss_overage": "Overage dismissed",
    "note": "Note",
}
_NOT_STRIPES = {"import": "an import", "catalogue": "the catalogue", "unlink": "the application"}
_OF_CREDITS = {"taken_back": "taken back", "restored": "restored"}
# What the history has no row for, or does not name.
_NEWS = {
    "payment_failed": ("A payment failed", "Stripe"),
    "payment_recovered": ("The open payment was made", "Stripe"),
    "renewed": ("The subscription was renewed", "Stripe"),
    "canceled": ("The subscription ended", "Stripe"),
    "paused": ("The subscription was paused", "Stripe"),
    "resumed": ("The subscription was resumed", "Stripe"),
    "cancellation_scheduled": ("The subscription was set to end", "Stripe"),
    "cancellation_withdrawn": ("The subscription is no longer set to end", "Stripe"),
    "addons_changed": ("The add-ons changed", "Stripe"),
    "price_changed": ("The price changed", "Stripe"),
    "purchase_ended": ("The purchased plan ended", None),
    "grace_ended": ("The grace ended", None),
    "trial_ended": ("The trial ended", None),
    "grant_ended": ("The grant ended", None),
    "lapsed": ("The paid plan lapsed, for want of a sync", None),
    "restored": ("The paid plan was restored", None),
}


@dataclass(frozen=True)
class Entry:
    at: datetime
    what: str
    who: str | None  # None if time alone did it.
    detail: str = ""


async def timeline(db: Session, report: Explanation, count: int) -> list[Entry]:
    """The newest first."""
    workspace = str(report.workspace_id)
    changes = await explanation.changes(db, workspace, count)
    linked_by_hand = {change.customer_id for change in changes if change.cause == "link" and not change.request_id}
    revoked_for = {each.reason for each in report.revocations}
    entries = [
        *map(_of_change, changes),
        *(
            entry
            for news in await explanation.news(db, workspace, 4 * count)
            for entry in _of_news(news, linked_by_hand, revoked_for)
        ),
        *_of_credits_and_sales(report),
    ]
    return sorted(entries, key=lambda entry: entry.at, reverse=True)[:count]


def _of_change(change: Change) -> Entry:
    moved = f"{change.old_plan} to {change.new_plan}" if change.old_plan != change.new_plan else ""
    note = change.note or ""
    who = _NOT_STRIPES.get(change.cause, "Stripe")
    if change.cause not in _ACTS or change.request_id:  # A link's first sync has its cause.
        return Entry(change.at, f"Plan changed from {moved}" if moved else "Plan stayed", who, note)
    what = _ACTS[change.cause].format(customer=change.customer_id or "a customer")
    what += f" (plan: {moved})" if moved else ""
    if not (signed := _read_signed(note)):
        return Entry(change.at, what, _NOT_STRIPES.get(change.cause, "an operator"), note)
    until = ""
    with contextlib.suppress(ValueError):  # It has none, or has "infinity".
        until = f" (until {stamp(datetime.fromisoformat(signed['until'] or ''))})"
    return Entry(change.at, what, signed["actor"], _plain(signed["what"], change.cause) + until)


def _plain(note: str, cause: str) -> str:
    """An adjustment's note starts with its values, as JSON."""
    if cause != "adjust":
        return note
    values, end = json.JSONDecoder().raw_decode(note)
    return ", ".join(f"{name} = {describe(value)}" for name, value in values.items()) + note[end:]


def _of_news(news: News, linked_by_hand: set[str | None], revoked_for: set[str]) -> Iterator[Entry]:
    if news.what == "quota":
        yield Entry(news.at, f"Reached {news.new['threshold']}% of {news.new['name']}", None)
    elif news.what == "linked" and news.new["customer_id"] not in linked_by_hand:
        yield Entry(news.at, f"Linked to {news.new['customer_id'] or 'a customer'}", "the application")
    elif news.what == "credits" and news.new["event"] in _OF_CREDITS and news.new["payment"]:
        what = f"{news.new['units']:,} credits for {news.new['quota']} {_OF_CREDITS[news.new['event']]}"
        if news.new["reason"] not in revoked_for:
            yield Entry(news.at, what, "Stripe", news.new["reason"])
    elif news.what in _NEWS:
        yield Entry(news.at, *_NEWS[news.what])


def _of_credits_and_sales(report: Explanation) -> Iterator[Entry]:
    for lot in report.credits:
        if lot.source == "added":
            yield Entry(lot.at, f"{lot.amount:,} credits added for {lot.quota}", lot.actor, lot.reason)
    for revoked in report.revocations:
        yield Entry(revoked.at, f"Credits for {revoked.quota} revoked", revoked.actor, revoked.reason)
    for line in report.sales:
        if line.paid_at:
            what = f"Paid for {line.purchase or line.price_id or 'a top-up'}"
            yield Entry(line.paid_at, what, "Stripe", sales.outcome(line, report))
