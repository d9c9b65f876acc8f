"""One workspace's page, and its comparison with Stripe, which is loaded apart so that the page waits for no request."""

from aiohttp import web

from runtime.errors import ERROR_ADVICE
from tables import balances, operators, reports
from trueup.console.visit import NO_KEY, Visit
from trueup.diagnosis import balances as sums
from trueup.diagnosis import overage, reasons, sales
from trueup.diagnosis.timeline import timeline
from trueup.diagnosis.workspace import examine

_SHOWN = 12
_SHOWN_AT_MOST = 1000
_WORDS = {
    "sums": sums.sums,
    "sale_outcome": sales.outcome,
    "overage_outcome": overage.outcome,
    "unfinished_sync": reasons.unfinished_sync,
    "error_advice": ERROR_ADVICE,
}


async def show(visit: Visit) -> web.Response:
    workspace, shown = visit.id("id"), _SHOWN_AT_MOST if "all" in visit.request.query else _SHOWN
    async with visit.db.transaction() as db:
        report = await examine(db, await operators.link_of(db, workspace_id=workspace))
        windows = await balances.windows(db, workspace)
        entries = await timeline(db, report, shown + 1)
        is_known = (await operators.identify(db, workspace)).workspace_id == workspace
        livemode = (await reports.overview(db)).livemode
    proposal = visit.session.proposals.get(visit.request.query.get("done", ""))
    return visit.page(
        "workspace.html",
        report=report,
        windows=sorted(windows, key=lambda w: w.ends_at.timestamp() if w.ends_at else float("inf"), reverse=True),
        lots=sorted(report.credits, key=lambda lot: (bool(lot.debt), bool(lot.remaining), lot.at), reverse=True),
        entries=entries,
        shown=shown,
        is_known=is_known,
        livemode=livemode,
        done=proposal if proposal and proposal.is_done else None,
        **_WORDS,
    )


async def compare(visit: Visit) -> web.Response:
    who, stripe = await operators.link_of(visit.db, workspace_id=visit.id("id")), visit.console.stripe
    at_stripe = await stripe.read(visit.db, who.customer_id) if stripe and who.customer_id else None
    async with visit.db.transaction() as db:
        report, livemode = await examine(db, who, at_stripe), (await reports.overview(db)).livemode
    why_not = NO_KEY if who.customer_id else "It has no customer, so there is nothing to compare."
    return visit.page("comparison.html", report=report, livemode=livemode, why_not=why_not, **_WORDS)
