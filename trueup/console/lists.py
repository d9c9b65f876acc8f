"""The lists, as pages and as CSV."""

import codecs
import csv
import io
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from aiohttp import web

from runtime.errors import ERROR_ADVICE
from tables import lists
from tables.errors import BadValueError
from tables.lists import Listing, Place, Row
from trueup.console.rendering import templates
from trueup.console.visit import BadRequestError, Visit

PAGE = 50
_EXPORT_STEP = 2000
# Few may be near a limit among very many. The page then shows what it has, and its script asks for the rest.
_LOOK_SECONDS = 0.5
_SHARES = {"80": "At 80% or more", "100": "At the limit or over", "101": "Over the limit"}
# Any that is over 1. A limit has at most 16 digits.
_JUST_OVER = 1 + Decimal("1e-17")
# A spreadsheet runs a cell that starts so. One that splits at semicolons or tabs finds cells within ours too.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


@dataclass(frozen=True)
class Kind:
    title: str
    about: str
    columns: dict[str, str]  # Their titles, by the names that the CSV has.


_WHO = {"workspace_id": "Workspace", "customer_id": "Customer"}
KINDS = {
    Listing.GRACE: Kind(
        "In grace",
        "A payment has failed. They keep their plan until the grace ends, and the soonest come first.",
        _WHO | {"plan": "Plan", "subscription_id": "Subscription", "grace_until": "Grace ends"},
    ),
    Listing.TRIALS: Kind(
        "Trials ending",
        "Every running trial, the soonest to end first. One that Stripe runs is extended in Stripe's dashboard.",
        _WHO | {"plan": "Plan", "run_by": "Run by", "trial_end": "Trial ends"},
    ),
    Listing.LAPSING: Kind(
        "About to lapse",
        "They pay, but Stripe has not been read for them in a long time. Without a sync, they lose their plan.",
        _WHO | {"plan": "Pays for", "synced_at": "Last good sync", "lapses_at": "Lapses"},
    ),
    Listing.STUCK: Kind(
        "Stuck",
        "Reading Stripe has failed eight times in a row for each of these. It is tried again every hour.",
        _WHO | {"error": "Error", "next_try": "Next try", "lapses_at": "Lapses"},
    ),
    Listing.LIMITS: Kind(
        "Over or near a limit",
        "What each has used of a limit, or of a quota's included amount. What is left counts credits and overage too.",
        {
            "workspace_id": "Workspace",
            "plan": "Plan",
            "name": "Of",
            "used": "Used",
            "included": "Included",
            "remaining": "Left in all",
            "resets_at": "Resets",
        },
    ),
    Listing.DEBT: Kind(
        "In debt",
        "They spent credits that were then taken back, or used more than they had. New credits pay the debt off.",
        {"workspace_id": "Workspace", "plan": "Plan", "quota": "Quota", "debt": "Debt"},
    ),
    Listing.PAYERS: Kind(
        "Payers with no workspace",
        "They pay at Stripe, and get nothing for it until they are linked to a workspace.",
        {"customer_id": "Customer", "stripe_id": "Subscription or sale", "pays_for": "Pays for"},
    ),
    Listing.PRICES: Kind(
        "Unknown prices",
        "Prices that are paid and that the catalogue lacks, and then each workspace that has no plan because of one.",
        {"prices": "Price", "subscriptions": "Subscriptions at the last scan"} | _WHO,
    ),
}
templates.globals["list_kinds"] = KINDS


def _asked(visit: Visit) -> tuple[Listing, str, Decimal]:
    listing, percent = (
        Listing.__members__.get(visit.request.match_info["name"].upper()),
        visit.request.query.get("share", "80"),
    )
    if not listing:
        raise web.HTTPNotFound
    if percent not in _SHARES:
        raise BadRequestError(f"The share must be one of {', '.join(_SHARES)}.")
    return listing, percent, min(Decimal(percent) / 100, _JUST_OVER)


async def show(visit: Visit) -> web.Response:
    (listing, percent, share), after = _asked(visit), visit.request.query.getall("after", [])
    rows: list[Row] = []
    onward: Place | None = None
    deadline = time.monotonic() + _LOOK_SECONDS
    try:
        async for some, place in lists.steps(visit.db, listing, after, PAGE + 1, share):
            rows, onward = rows + some, place
            if len(rows) > PAGE or time.monotonic() >= deadline:
                break
    except BadValueError:
        raise BadRequestError("This address is damaged. Open the list from its start.") from None
    return visit.page(
        "list.html",
        listing=listing,
        kind=KINDS[listing],
        rows=rows[:PAGE],
        onward=rows[PAGE - 1]["place"] if len(rows) > PAGE else onward,
        is_cut_short=onward is not None and len(rows) < PAGE,
        is_first=not after,
        page_size=PAGE,
        percent=percent if listing is Listing.LIMITS else None,
        shares=_SHARES,
        error_advice=ERROR_ADVICE,
    )


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def _lines(rows: list[list[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


async def export(visit: Visit) -> web.StreamResponse:
    listing, _, share = _asked(visit)
    columns, name = KINDS[listing].columns, f"trueup-{listing.name.lower()}-{datetime.now(UTC):%Y-%m-%d}.csv"
    response = web.StreamResponse(
        headers={"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": f'attachment; filename="{name}"'}
    )
    try:
        async for rows, _ in lists.steps(visit.db, listing, [], _EXPORT_STEP, share):
            if not response.prepared:
                await response.prepare(visit.request)
                await response.write(
                    codecs.BOM_UTF8 + _lines([list(columns)])
                )  # Without it, Excel guesses the encoding.
            await response.write(_lines([[row[column] for column in columns] for row in rows]))
    except Exception:
        # A part of the list must not pass for the whole, so the download has to fail.
        if response.prepared and visit.request.transport:
            visit.request.transport.abort()
        raise
    return response
