"""How far the payers' syncs are from a lapse."""

from dataclasses import dataclass
from datetime import timedelta

from tables import reports
from tables.database import Session
from tables.reports import Status
from trueup.diagnosis.times import span

_BANDS = 12
# What the bands span if nothing lapses.
_USUAL_WINDOW_SECONDS = 72 * 3600


@dataclass(frozen=True)
class Band:
    ages: str
    payers: int
    tone: str


@dataclass(frozen=True)
class Lag:
    window: float
    bands: list[Band]  # The last has all who are past the window.


async def lag(db: Session, report: Status) -> Lag:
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
