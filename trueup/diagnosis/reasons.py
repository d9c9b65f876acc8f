"""In words: why a workspace has its plan, where each value came from, and what changes next."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from billing.catalogue import Catalogue, Quota, describe
from billing.subscriptions import Stored
from tables.explanation import Act, Explanation, Source, Standing
from trueup.diagnosis.times import ending, moment, stamp


@dataclass(frozen=True)
class Value:
    name: str
    kind: str
    value: object
    shown: str
    sources: list[str]  # In the order in which they apply.


def why(report: Explanation) -> str:
    s, details, now = report.entitlement, report.details, report.now
    if s is None or details is None:
        return "This customer is linked to no workspace, so it grants nothing. Link it with `trueup link`."
    match s.reason:
        case "override" | "granted" | "trial":
            given = (s.reason, s.effective_plan, s.sources[0].began)
            how = next((act(g, now) for g in reversed(report.grants) if (g.kind, g.plan, g.at) == given), "")
            what = "It has an override" if s.reason == "override" else f"It was given {s.effective_plan}"
            return f"{what} {how}. By Stripe alone: {s.synced_plan}."
        case "purchased":
            bought = next(
                g for g in report.grants if g.sale and (g.plan, g.at) == (s.effective_plan, s.sources[0].began)
            )
            return (
                f"It bought {bought.reason} at {stamp(bought.at)}, which gives this plan {ending(bought.until, now)}."
            )
        case "stale":
            paid = s.synced_plan if s.synced_plan != s.effective_plan else "more than it has"
            return f"It pays for {paid}, but that lapsed for want of a sync. A good sync restores it."
        case "grace":
            return f"Subscription {s.subscription_id} is past_due, in grace {ending(s.grace_until, now)}."
        case "subscribed" if details.subscriptions is None:
            return "The plan was imported, and is not yet confirmed by Stripe."
        case "subscribed":
            return f"Subscription {s.subscription_id} is {s.status}, on a price or product of this plan."
        case "inactive" if any(
            each["id"] == s.subscription_id and "bounced" in each for each in details.subscriptions or ()
        ):
            return f"The first debit of {s.subscription_id} bounced. It gives no plan until an invoice of it is paid."
        case "inactive":
            return f"No subscription grants a plan; {s.subscription_id} is {s.status}."
        case "unknown_price":
            return (
                f"Subscription {s.subscription_id} is {s.status}, but none of its prices is in a plan. "
                "Add one to the catalogue and run `trueup plans apply`."
            )
        case "no_subscription":
            return "Its customer has no subscription. If they say they pay, look for a second Stripe customer."
        case "never_synced":
            return "It is linked, and Stripe has not been read yet."
    return "It is linked to no Stripe customer."


def act(done: Act, now: datetime) -> str:
    return f"by {done.role} at {stamp(done.at)}, {ending(done.until, now)}: {done.reason}"


def values(report: Explanation, catalogue: Catalogue) -> list[Value]:
    """The values are the resolution's. Only the account of them is made here."""
    if (s := report.entitlement) is None:
        return []
    has, shown = s.limits | s.quotas | s.features, shown_values(s)
    return [
        Value(name, kind[:-1], has[name], shown[name], list(_sources(name, report, s, catalogue)))
        for name, kind in catalogue.plans[0].kinds().items()
        if name in has
    ]


def _sources(name: str, report: Explanation, s: Standing, catalogue: Catalogue) -> Iterator[str]:
    yield from _steps(name, report, s.sources[0], catalogue)
    for place in (s.raised_by or {}).get(name, []):
        if place > 1:
            yield from (f"at least {step}" for step in _steps(name, report, s.sources[place - 1], catalogue))


def _steps(name: str, report: Explanation, source: Source, catalogue: Catalogue) -> Iterator[str]:
    plan = next(plan for plan in catalogue.plans if plan.name == source.plan)
    given = {"override": "overridden", "granted": "granted", "purchased": "purchased", "trial": "trial of"}.get(
        source.kind, "plan"
    )
    steps = {f"{given} {plan.name}": plan, **{f"when {state}": plan.when[state] for state in source.states}}
    for step, layer in steps.items():
        if (words := layer.describe(name)) is not None:
            by_seat = layer.quotas[name].per_seat if name in layer.quotas else layer.per_seat.get(name)
            seats = f", for {1 if source.seats is None else source.seats} seats" if by_seat else ""
            yield f"{step}: {words}{seats}"
    for addon in catalogue.addons:
        if addon.name in source.addons and (words := addon.describe(name)) is not None:
            units = "" if name in addon.features else f"{source.addons[addon.name]} x "
            yield f"add-on {addon.name}: {units}{words}"
    in_force = (name, (source.adjusted or {}).get(name))
    yield from (f"adjusted {act(a, report.now)}" for a in report.adjustments if (a.name, a.layer) == in_force)


def shown_values(s: Standing) -> dict[str, str]:
    quotas = {name: str(Quota(included, s.quota_stops[name])) for name, included in s.quotas.items()}
    return {name: describe(value) for name, value in (s.limits | s.features).items()} | quotas


def next_change(report: Explanation) -> str | None:
    s, later = report.entitlement, report.next
    if not (s and later and s.changes_at):
        return None
    had, has = (
        {"plan": f"{each.effective_plan} ({each.reason})", "Stripe's plan": each.synced_plan} | shown_values(each)
        for each in (s, later)
    )
    differences = "; ".join(f"{name} {had[name]} -> {has.get(name)}" for name in had if had[name] != has.get(name))
    condition = ", unless it is synced first" if s.changes_at == s.fresh_until else ""
    return f"{moment(s.changes_at, report.now)}{condition}: {differences or 'the values stay as they are'}"


def subscription(s: Stored) -> tuple[str, str, str, str]:
    """Its id, its status, its items, and what else there is to know."""
    items = ", ".join(i["price"] + ("" if i["quantity"] is None else f" x{i['quantity']}") for i in s["items"])
    notes = ["payment collection is paused, which leaves the status as it is"] if s.get("collection_paused") else []
    if status := s.get("bounced"):
        notes.append(f"its first debit bounced, and Stripe still calls it {status}")
    if cancels := s.get("cancels"):
        when = "the period's end" if cancels == "period_end" else stamp(datetime.fromtimestamp(cancels, UTC))
        notes.append(f"cancels at {when}")
    return s["id"], s["status"], items, "; ".join(notes)


def unfinished_sync(report: Explanation) -> str | None:
    d, now = report.details, report.now
    if not (d and d.due_at):
        return None
    if d.lease_until and d.lease_until > now:
        return f"{d.cause}; a worker is reading Stripe"
    if report.outage_since:
        return f"{d.cause}; waiting for Stripe to work again; see `trueup status`"
    return f"{d.cause}; {'stuck; next try' if d.stuck else 'due'} {moment(d.due_at, now)}"


def plan_ends(s: Standing) -> datetime | None:
    """When the last source of its present plan ends. A subscription's own `ends` is only that of its freshness."""
    ends = [
        (s.grace_until or s.cancel_at) if source.kind == "stripe" else source.ends
        for source in s.sources
        if source.plan == s.effective_plan
    ]
    return None if None in ends else max(filter(None, ends))
