"""One workspace's page, and its comparison with Stripe, which is loaded apart so that the page waits for no request."""

from aiohttp import web

from runtime.errors import ERROR_ADVICE
from tables import balances, explanation, operators, reports
from trueup.console.visit import NO_KEY, Visit
from trueup.diagnosis import balances as sums
from trueup.diagnosis import overage, reasons, sales
from trueup.diagnosis.live import Read
from trueup.diagnosis.timeline import timeline
from trueup.diagnosis.workspace import compared, examine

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
    proposal = visit.session.proposals.get(visit.request.query.get("done", ""))
    return visit.page(
        "workspace.html",
        report=report,
        windows=sorted(windows, key=lambda w: w.ends_at.timestamp() if w.ends_at else float("inf"), reverse=True),
        lots=balances.most_telling_first(report.credits),
        entries=entries,
        shown=shown,
        is_known=is_known,
        done=proposal if proposal and proposal.is_done else None,
        **_WORDS,
    )


async def compare(visit: Visit) -> web.Response:
    workspace, stripe = visit.id("id"), visit.console.stripe
    customer = (await operators.link_of(visit.db, workspace_id=workspace)).customer_id
    live = await stripe.read(visit.db, customer) if stripe and customer else None
    async with visit.db.transaction() as db:
        details = await explanation.details(db, workspace)
        if isinstance(live, Read):
            live = compared(live, await reports.entitlement(db, workspace), details)
    why_not = NO_KEY if customer else "It has no customer, so there is nothing to compare."
    return visit.page("comparison.html", id=workspace, live=live, details=details, why_not=why_not, **_WORDS)
