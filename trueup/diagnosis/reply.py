"""Why a workspace has its plan, as it could be sent to the customer: no ids, and no reasons that staff wrote."""

from datetime import UTC, datetime

from tables.explanation import Explanation, Standing
from trueup.diagnosis.reasons import plan_ends

_UNPAID = "your last payment did not go through. Your plan comes back as soon as the open invoice is paid"
_INACTIVE = {
    "past_due": _UNPAID,
    "unpaid": _UNPAID,
    "incomplete": "the first payment for your subscription has not gone through yet",
    "incomplete_expired": "the first payment for your subscription did not go through",
    "canceled": "your subscription has ended",
    "paused": "your subscription is paused",
}


def reply(report: Explanation) -> str | None:
    if (s := report.entitlement) is None:
        return None
    plan, ends = _plan(s.effective_plan), plan_ends(s)
    until = f" until {_day(ends)}" if ends else ""
    match s.reason:
        case "subscribed" | "grace" if (s.grace_until or s.cancel_at) not in (None, ends):
            unpaid = "Your last payment did not go through, so please pay the open invoice."
            ending = unpaid if s.grace_until else f"Your subscription ends on {_day(s.cancel_at or report.now)}."
            return f"You are on {plan}{until}, with or without your subscription. {ending}"
        case "subscribed":
            return _subscribed(s)
        case "grace":
            return (
                f"You are on {plan}. Your last payment did not go through, so to keep the plan, please pay the open "
                f"invoice before {_day(s.grace_until or report.now)}."
            )
        case "trial":
            return f"You are on a trial of {plan}{until}."
        case "purchased":
            return f"You are on {plan}, which you bought. It is yours{until or ', with no end date'}."
        case "granted":
            return f"You are on {plan}, which we have given you{until}."
        case "override":
            return f"You are on {plan}, which we have set for your workspace{until}."
        case "stale":
            return (
                "We could not confirm your subscription with our payment provider in time, so for now you have "
                f"{plan} without what you pay for. The fault is ours, and you need not do anything."
            )
        case "unknown_price":
            return (
                f"Your subscription is running, but we have yet to match it with a plan, so for now you have {plan}. "
                "The fault is ours, and you need not do anything."
            )
        case "never_synced":
            return f"You are on {plan} while we check your subscription with our payment provider."
    return f"You are on {plan}, because {_why_unpaid(report, s)}."


def _subscribed(s: Standing) -> str:
    plan = _plan(s.effective_plan)
    if s.status == "trialing" and s.trial_end:
        return f"You are on a trial of {plan} until {_day(s.trial_end)}."
    if s.cancel_at:
        return f"You are on {plan} until {_day(s.cancel_at)}, when your subscription ends."
    if s.status in ("past_due", "unpaid", "incomplete"):
        return f"You are on {plan}. Your last payment has not gone through, so please pay the open invoice."
    renews = f", which renews on {_day(s.period_end)}" if s.period_end and s.status == "active" else ""
    return f"You are on {plan} through your subscription{renews}."


def _why_unpaid(report: Explanation, s: Standing) -> str:
    if s.reason == "inactive":
        return _INACTIVE.get(str(s.status), "your subscription does not include a paid plan")
    if trials := [(g.until, g.plan) for g in report.grants if g.is_trial and g.until and g.until <= report.now]:
        ended, plan = max(trials)
        return f"your trial of {_plan(plan)} ended on {_day(ended)}"
    return "we have no subscription on record for this workspace"


def _plan(name: str) -> str:
    return f"the {name.replace('_', ' ').title()} plan"


def _day(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%B %Y}"
