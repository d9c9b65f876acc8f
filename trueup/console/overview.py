"""The first page: a verdict for each topic, and how far the payers' syncs are from a lapse."""

from dataclasses import dataclass
from datetime import timedelta

from aiohttp import web

from tables import installation, reports
from tables.database import Session
from tables.reports import Status, Survey
from trueup.console.visit import Visit
from trueup.diagnosis.installation import Topic, notices, problems
from trueup.diagnosis.times import span

_BANDS = 12
# What the chart spans if nothing lapses.
_USUAL_WINDOW_SECONDS = 72 * 3600
# With these, watching takes a hundredth and a twentieth of one connection's time.
_KEEP_SURVEY = 100
_KEEP_STATUS = 20
_TITLES = {
    Topic.PLANS: "Paid plans",
    Topic.SYNC: "Syncing",
    Topic.PAYERS: "Payers and prices",
    Topic.SALES: "Purchases",
    Topic.OVERAGE: "Overage",
    Topic.APPLICATION: "Limits and the feed",
}


@dataclass(frozen=True)
class Band:
    ages: str
    payers: int
    tone: str


@dataclass(frozen=True)
class Lag:
    window: float
    bands: list[Band]  # The last has all who are past the window.


async def _lag(db: Session, report: Status) -> Lag:
    freshness = report.figures["freshness_seconds"]
    step = (freshness or _USUAL_WINDOW_SECONDS) / _BANDS
    counts = await reports.payers_by_lag(db, timedelta(seconds=step), _BANDS)
    counts[0] = max(report.figures["paid_workspaces"] - sum(counts.values()), 0)
    bands = []
    for n in range(_BANDS + 1):
        ages = f"over {span(n * step)}" if n == _BANDS else f"{span(n * step) if n else 0} to {span((n + 1) * step)}"
        tone = "good" if n < _BANDS / 3 or not freshness else "warn" if n < _BANDS else "bad"
        bands.append(Band(ages, counts.get(n, 0), tone))
    return Lag(step * _BANDS, bands)


async def show(visit: Visit) -> web.Response:
    kept = visit.console.kept

    async def survey() -> Survey:
        async with visit.db.transaction() as db:
            await installation.require_catalogue(db)
            return await reports.survey(db)

    async def status() -> tuple[Status, Lag]:
        async with visit.db.transaction() as db:
            report = await reports.status(db, surveyed)
            return report, await _lag(db, report)

    surveyed = await kept.get("survey", _KEEP_SURVEY, survey)
    report, lag = await kept.get("status", _KEEP_STATUS, status)
    found = {"problems": list(problems(report)), "notices": list(notices(report))}
    return visit.page("overview.html", report=report, lag=lag, topics=_TITLES, **found)
