"""The first page: a verdict for each topic, and how far the payers' syncs are from a lapse."""

from aiohttp import web

from tables import installation, reports
from tables.reports import Status, Survey
from trueup.console.visit import Visit
from trueup.diagnosis.installation import Topic, notices, problems
from trueup.diagnosis.lag import Lag, lag

_TITLES = {
    Topic.PLANS: "Paid plans",
    Topic.SYNC: "Syncing",
    Topic.PAYERS: "Payers and prices",
    Topic.SALES: "Purchases",
    Topic.OVERAGE: "Overage",
    Topic.APPLICATION: "Limits and the feed",
}


async def show(visit: Visit) -> web.Response:
    async def survey() -> Survey:
        async with visit.db.transaction() as db:
            await installation.require_catalogue(db)
            return await reports.survey(db)

    async def status() -> tuple[Status, Lag]:
        async with visit.db.transaction() as db:
            report = await reports.status(db, surveyed)
            return report, await lag(db, report)

    surveyed = await visit.console.survey.get(survey)
    if not (found := surveyed and await visit.console.status.get(status)):
        return visit.page("counting.html")
    report, lags = found
    findings = {"problems": list(problems(report)), "notices": list(notices(report))}
    return visit.page("overview.html", report=report, lag=lags, topics=_TITLES, **findings)
