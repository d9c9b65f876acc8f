"""The rules of docs/catalogue.md once more, from the file's own words.

It finds slips in the SQL, and not faults in the rules themselves. tests/invariants looks for those.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta

KINDS = ("limits", "quotas", "features")
ENDED = ("canceled", "incomplete_expired")


@dataclass
class Workspace:
    subscriptions: list  # Newest first, each with `since` if it is past due.
    fresh_until: datetime
    override: dict | None = None
    grants: list = field(default_factory=list)
    adjustments: dict = field(default_factory=dict)


def plans_of(file):
    plans = {}
    for name, own in file["plans"].items():
        plan = plans.get(own.get("extends"), {"statuses": ["active", "trialing"], "when": {}})
        when = {} if own.get("extends") == next(iter(file["plans"])) else dict(plan["when"])
        for state, values in own.get("when", {}).items():
            when[state] = {kind: when.get(state, {}).get(kind, {}) | values.get(kind, {}) for kind in KINDS}
        plans[name] = {kind: plan.get(kind, {}) | own.get(kind, {}) for kind in KINDS} | {
            "prices": own.get("prices", []),
            "statuses": own.get("statuses", plan["statuses"]),
            "grace": own.get("grace", None if "past_due" in own.get("statuses", ()) else plan.get("grace")),
            "when": when,
        }
        if "grace" in own:
            plans[name]["statuses"] = [status for status in plans[name]["statuses"] if status != "past_due"]
    return plans


def follows_seats(plan):
    return any(limit == "seats" or isinstance(limit, dict) for limit in plan["limits"].values())


def grace_end(plan, subscription):
    if plan["grace"] and subscription["status"] == "past_due":
        return subscription["since"] + timedelta(days=int(plan["grace"][:-1]))
    return None


def accepts(plan, subscription, at):
    end = grace_end(plan, subscription)
    return subscription["status"] in plan["statuses"] or (end is not None and at < end)


def runs(thing, at):
    return thing is not None and (thing["until"] is None or at < thing["until"])


def subscribed(plans, subscriptions, at):
    """Each subscription that gives a plan, the best first, with its highest plan and the seats that go with it."""
    found = {}
    for name, plan in reversed(plans.items()):
        giving = [s for s in subscriptions if accepts(plan, s, at) and s["items"].keys() & plan["prices"]]
        ends = {s["id"]: grace_end(plan, s).timestamp() if grace_end(plan, s) else math.inf for s in giving}
        for s in sorted(giving, key=lambda s: (-ends[s["id"]], s["status"] != "active")):
            alike = [each for each in giving if (each["status"] == "trialing") == (s["status"] == "trialing")]
            counts = [n for each in alike for price, n in each["items"].items() if price in plan["prices"]]
            counts = [n for n in counts if n is not None]
            found.setdefault(s["id"], (name, sum(counts) if counts else 1, s))
    return list(found.values())


def stripes_word(file, plans, subscriptions, at):
    """The plan, the subscription that the row names, and the reason."""
    for name, _, best in subscribed(plans, subscriptions, at):
        return name, best, "grace" if grace_end(plans[name], best) else "subscribed"
    of_plans = {price for plan in plans.values() for price in plan["prices"]}
    of_addons = {price for addon in file["addons"].values() for price in addon["prices"]}
    planless = [s for s in subscriptions if not s["items"].keys() & of_plans]
    unknown = [s for s in planless if s["status"] in ("active", "trialing") and s["items"].keys() - of_addons]

    def is_less_telling(s):
        return s in planless and bool(s["items"].keys() & of_addons), s["status"] in ENDED

    if not subscriptions:
        return None, None, "no_subscription"
    return None, min(unknown or subscriptions, key=is_less_telling), "unknown_price" if unknown else "inactive"


def resolve(file, workspace, at):
    row = _resolve(file, workspace, at, fresh=at < workspace.fresh_until)
    if_fresh = _resolve(file, workspace, at, fresh=True)
    if any(row[column] != if_fresh[column] for column in ("effective_plan", "addons", "quota_stops", *KINDS)):
        row["reason"] = "stale"
    return row


@dataclass
class Source:
    reason: str | None  # None if it is Stripe's to give.
    plan: str
    seats: int | None
    states: list
    is_trial: bool = False


def _sources(file, plans, workspace, at, fresh):
    order = list(plans)
    if runs(workspace.override, at):
        return [Source("override", workspace.override["plan"], workspace.override["seats"], [])]
    sources = [
        Source(None, name, seats, [s["status"], s["paused"] and "collection_paused"], s["status"] == "trialing")
        for name, seats, s in (subscribed(plans, workspace.subscriptions, at) if fresh else [])
    ]
    paid_seats = [source.seats for source in sources if not source.is_trial]
    for g in sorted((g for g in workspace.grants if runs(g, at)), key=lambda g: g["is_trial"]):
        trial = Source("trial", g["plan"], None, ["trialing"], is_trial=True)
        sources.append(trial if g["is_trial"] else Source("granted", g["plan"], g["seats"], []))
    for source in sources:
        if paid_seats and (source.reason or source.is_trial):
            source.seats = max(source.seats or 0, *paid_seats)
    sources.sort(key=lambda source: -order.index(source.plan))
    if not paid_seats:
        tried = ("trialing", "incomplete", "incomplete_expired")
        earlier = [s for s in workspace.subscriptions if s["status"] not in tried]
        _, last, reason = stripes_word(file, plans, earlier, at)
        sources.append(Source(None, order[0], None, [last["status"]] if reason == "inactive" else []))
    return sources


def _gives(file, plans, source, workspace, at, fresh):
    plan, addons = plans[source.plan], {}
    for addon, written in file["addons"].items():
        if fresh and source.plan in written.get("plans", list(plans)[1:]):
            accepted = [s for s in workspace.subscriptions if accepts(plan, s, at)]
            items = [n for s in accepted for price, n in s["items"].items() if price in written["prices"]]
            if units := sum(1 if n is None else n for n in items):
                addons[addon] = units
    adjusted = {
        key: each["value"]
        for key, each in workspace.adjustments.items()
        if runs(each, at) and each["only_on"] in (None, source.plan)
    }
    bought = [(file["addons"][addon], n) for addon, n in addons.items()]
    by_state = {name for state in source.states for name in plan["when"].get(state, {}).get("features", {})}
    seats = 1 if source.seats is None else source.seats
    return _values(plan, source.states, seats, bought, adjusted) | {"addons": addons, "by_state": by_state}


def _resolve(file, workspace, at, fresh):
    plans = plans_of(file)
    first = next(iter(plans))
    paid, subscription, reason = stripes_word(file, plans, workspace.subscriptions, at)
    sources = _sources(file, plans, workspace, at, fresh)
    top, gives = sources[0], [_gives(file, plans, source, workspace, at, fresh) for source in sources]
    firm = [gives[0], *(each for s, each in zip(sources, gives, strict=True) if not s.is_trial and s.plan != first)]

    def most(values):
        return None if None in values else max(values)

    def feature(name, value):
        if isinstance(value, bool):
            return any(each["features"][name] for each in gives)
        return next((each["features"][name] for each in firm if name not in each["by_state"]), value)

    return {
        "effective_plan": top.plan,
        "reason": top.reason or reason,
        "synced_plan": paid or first,
        "subscription_id": subscription and subscription["id"],
        "seats": max((s.seats for s in sources if s.plan == top.plan and s.seats is not None), default=None),
        "addons": {name: units for each in reversed(gives) for name, units in each["addons"].items()},
        "grace_until": grace_end(plans[paid], subscription) if paid else None,
        "features": {name: feature(name, value) for name, value in gives[0]["features"].items()},
        **{
            kind: {name: most([each[kind][name] for each in gives]) for name in gives[0][kind]}
            for kind in ("limits", "quotas", "quota_stops")
        },
    }


def _values(plan, states, seats, addons, adjusted):
    def number(written):
        return math.inf if written == "unlimited" else written

    def limit(written):
        parts = {"per_seat": 1} if written == "seats" else written
        return [parts.get("base", 0) + parts["per_seat"] * seats if isinstance(parts, dict) else number(parts)]

    def quota(written):
        parts = written if isinstance(written, dict) else {"included": written, "stop_at": written}
        return [number(parts["included"]), number(parts.get("stop_at", "unlimited"))]

    found = {"limits": {}, "quotas": {}, "quota_stops": {}, "features": {}}
    for kind in KINDS:
        for name, written in plan[kind].items():
            for state in states:
                written = plan["when"].get(state, {}).get(kind, {}).get(name, written)
            bought = [(addon[kind][name], units) for addon, units in addons if name in addon.get(kind, {})]
            if name in adjusted:
                written, bought = adjusted[name], []
            if kind == "features":
                value = bought[-1][0] if bought else written
                found[kind][name] = None if value == "unlimited" else value
                continue
            read = limit if kind == "limits" else quota
            for at, column in enumerate(["limits"] if kind == "limits" else ["quotas", "quota_stops"]):
                total = read(written)[at] + sum(read(more)[at] * units for more, units in bought)
                found[column][name] = None if total == math.inf else total
    return found
