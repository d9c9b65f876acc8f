"""Whether anyone who paid is about to lose their plan, and what else needs attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from runtime.errors import (
    ERROR_ADVICE,
    METER_ADVICE,
    PERMISSION_ADVICE,
    STRAY_ADVICE,
    UNBILLABLE_ADVICE,
    UNKNOWN_PRICE_ADVICE,
    describe_permission,
)
from tables import installation, reports
from tables.database import Session
from tables.lists import Listing
from tables.reports import Status
from trueup.diagnosis import overage
from trueup.diagnosis.times import moment, span

_PRICES_NAMED = 20
_WORKSPACES_NAMED = 5
_STALLED_SECONDS = 300
_BEHIND_SECONDS = 10
_FEED_STAGES = {"live": ("single changes", 60), "bulk": ("mass and timed changes", 1800), "topic": ("the topic", 60)}


class Topic(Enum):
    """Each with what holds if it has no problem."""

    PLANS = "Nobody who pays is near to losing their plan."
    SYNC = "Changes at Stripe are coming through."
    PAYERS = "Each known payer has a workspace, and each price a plan."
    SALES = "No purchase, refund or dispute is held up."
    OVERAGE = "No overage is held up on its way to Stripe."
    APPLICATION = "Limits are enforced, and the feed is up to date."


@dataclass(frozen=True)
class Finding:
    topic: Topic
    what: str
    fix: str = ""
    listing: Listing | None = None  # Of those whom it concerns.

    def __str__(self) -> str:
        return f"{self.what} {self.fix}".strip()


@dataclass(frozen=True)
class Health(Status):
    problems: list[str]  # Each with its next step.
    notices: list[str]


async def health(db: Session) -> Health:
    await installation.require_catalogue(db)
    report = await reports.status(db)
    return Health(**vars(report), problems=list(map(str, problems(report))), notices=list(map(str, notices(report))))


def problems(report: Status) -> Iterator[Finding]:
    for find in (_of_plans, _of_sync, _of_payers, _of_sales, _of_overage, _of_application):
        yield from find(report)


def _of_plans(report: Status) -> Iterator[Finding]:
    f = report.figures
    if count := f["lapsed_workspaces"]:
        fix = "`trueup extend` restores them for a time."
        yield Finding(Topic.PLANS, f"Paid workspaces that have lapsed: {count:,}.", fix, Listing.LAPSING)
    if f["freshness_seconds"] and f["next_lapse_seconds"] < f["freshness_seconds"] * 2 / 3:
        what = f"A paid plan lapses in {span(f['next_lapse_seconds'])} unless it is synced."
        yield Finding(Topic.PLANS, what, "Fix what stops its sync, or gain time with `trueup extend`.", Listing.LAPSING)


def _of_sync(report: Status) -> Iterator[Finding]:
    f = report.figures
    if not f["workers_alive"]:
        yield Finding(Topic.SYNC, "No worker is alive.", "Start `trueup worker` or `trueup run`.")
    for kind in filter(f["stripe_outage"].get, f["stripe_outage"]):
        since = moment(report.outage_since or report.now, report.now)
        yield Finding(Topic.SYNC, f"Reads are stopped since {since}.", ERROR_ADVICE[kind])
    if (waited := max(f["backlog_age_seconds"][lane] for lane in ("urgent", "event"))) > _STALLED_SECONDS:
        what = f"A webhook or request has waited {span(waited)} for its sync."
        yield Finding(Topic.SYNC, what, "Check that a worker runs, and read its log.")
    if (clears_in := f["backlog_clears_in_seconds"]["urgent"]) > _STALLED_SECONDS:
        what = f"Changes and requests need {span(clears_in)} to clear."
        yield Finding(Topic.SYNC, what, "Raise TRUEUP_STRIPE_RATE if Stripe allows it.")
    if count := f["stuck_workspaces"]:
        yield Finding(Topic.SYNC, f"Stuck workspaces: {count:,}.", "`trueup stuck` says why.", Listing.STUCK)


def _of_payers(report: Status) -> Iterator[Finding]:
    if prices := report.unknown_prices:
        what = f"Prices in no plan: {', '.join(prices[:_PRICES_NAMED])}."
        yield Finding(Topic.PAYERS, what, UNKNOWN_PRICE_ADVICE, Listing.PRICES)
    if count := report.figures["unlinked_payers"]:
        fix = "Link each to its workspace, in the console or with `trueup link`."
        yield Finding(Topic.PAYERS, f"Payers linked to no workspace: {count:,}.", fix, Listing.PAYERS)


def _of_sales(report: Status) -> Iterator[Finding]:
    f = report.figures
    if missing := [describe_permission(name) for name, is_missing in f["missing_permissions"].items() if is_missing]:
        yield Finding(Topic.SALES, f"The key lacks read access to {', '.join(missing)}.", PERMISSION_ADVICE)
    if (waited := f["oldest_unread_sale_age_seconds"]) > _STALLED_SECONDS:
        what = f"A purchase, refund or dispute has waited {span(waited)} to be read."
        yield Finding(Topic.SALES, what, "The table trueup.unread says why.")


def _of_overage(report: Status) -> Iterator[Finding]:
    f = report.figures
    for meter in report.faulty_meters:
        what = f"Nothing is sent to the meter {meter.name}, and nothing is lost."
        yield Finding(Topic.OVERAGE, what, METER_ADVICE[str(meter.fault)])
    if f["meter_faults"]["no_summaries"]:
        yield Finding(Topic.OVERAGE, "A meter is not being checked.", METER_ADVICE["no_summaries"])
    if (waited := f["oldest_unreported_overage_age_seconds"]) > overage.STALLED_SECONDS:
        what = f"Overage has waited {span(waited)} to be sent to Stripe."
        yield Finding(Topic.OVERAGE, what, "`trueup overage` says why.")
    if count := f["meter_differences"]:
        what = f"Summaries that differ from what was sent: {count:,}."
        yield Finding(Topic.OVERAGE, what, "`trueup overage` lists them.")
    yield from _unbillable(report, costly=True)


def _of_application(report: Status) -> Iterator[Finding]:
    for stage, (what, allowed) in _FEED_STAGES.items():
        if (delay := report.figures["feed_delay_seconds"][stage]) > allowed:
            behind = f"The feed is {span(delay)} behind with {what}."
            yield Finding(Topic.APPLICATION, behind, "The workers' logs say why.")
    yield from (Finding(Topic.APPLICATION, str(guard)) for guard in report.broken_guards)


def _unbillable(report: Status, *, costly: bool) -> Iterator[Finding]:
    for reason, count in report.figures["unbillable_overage_workspaces"].items():
        if count and (reason in overage.COSTLY_REASONS) == costly:
            what = f"Workspaces with overage that is kept ({reason}): {count:,}."
            yield Finding(Topic.OVERAGE, what, UNBILLABLE_ADVICE[reason])


def notices(report: Status) -> Iterator[Finding]:
    """Each may be meant, or pass by itself. So they are no problems."""
    f = report.figures
    if (clears_in := max(f["backlog_clears_in_seconds"].values())) > _BEHIND_SECONDS:
        waiting = sum(f["backlog_workspaces"].values())
        yield Finding(Topic.SYNC, f"Workspaces waiting for a sync: {waiting:,}, clear in about {span(clears_in)}.")
    for problem, count in f["stray_sales"].items():
        if count:
            what = f"Paid sales that gave nothing ({problem}): {count:,}."
            yield Finding(
                Topic.SALES, what, STRAY_ADVICE[problem], Listing.PAYERS if problem == "no_workspace" else None
            )
    yield from _unbillable(report, costly=False)
    if hidden := [each.workspace_id for each in report.hidden_purchases]:
        what = f"Overrides that hide a higher purchase: {_some(hidden)}."
        yield Finding(
            Topic.PLANS, what, "Unless that is meant, end each with `trueup override --clear`, and grant the plan."
        )
    if doubles := [each.workspace_id for each in report.double_payers]:
        what = f"Customers with several subscriptions that each give a plan: {_some(doubles)}."
        yield Finding(Topic.PAYERS, what, "The highest counts. Ask whether one was meant for another workspace.")


def _some(workspace_ids: list[str]) -> str:
    more = " and others" if len(workspace_ids) > _WORKSPACES_NAMED else ""
    return f"{len(workspace_ids):,} ({', '.join(workspace_ids[:_WORKSPACES_NAMED])}{more})"
