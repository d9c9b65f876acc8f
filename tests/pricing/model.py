"""The rules of docs/catalogue.md once more, from the file's own words. It shares no code with trueup."""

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


def stripes_word(file, plans, subscriptions, at):
    """The plan, its seats, the subscription that the row names, and the reason."""
    for name, plan in reversed(plans.items()):
        giving = [s for s in subscriptions if accepts(plan, s, at) and s["items"].keys() & plan["prices"]]
        if giving:
            counts = [n for s in giving for price, n in s["items"].items() if price in plan["prices"] and n is not None]
            best = max(giving, key=lambda s: grace_end(plan, s).timestamp() if grace_end(plan, s) else math.inf)
            return name, sum(counts) if counts else 1, best, "grace" if grace_end(plan, best) else "subscribed"
    of_plans = {price for plan in plans.values() for price in plan["prices"]}
    of_addons = {price for addon in file["addons"].values() for price in addon["prices"]}
    planless = [s for s in subscriptions if not s["items"].keys() & of_plans]
    unknown = [s for s in planless if s["status"] in ("active", "trialing") and s["items"].keys() - of_addons]

    def is_less_telling(s):
        return s in planless and bool(s["items"].keys() & of_addons), s["status"] in ENDED

    if not subscriptions:
        return None, None, None, "no_subscription"
    return None, None, min(unknown or subscriptions, key=is_less_telling), "unknown_price" if unknown else "inactive"


def resolve(file, workspace, at):
    row = _resolve(file, workspace, at, fresh=at < workspace.fresh_until)
    if_fresh = _resolve(file, workspace, at, fresh=True)
    if row.pop("rests_on") != if_fresh["rests_on"]:
        row["reason"] = "stale"
    return row


def _resolve(file, workspace, at, fresh):
    plans = plans_of(file)
    first, order = next(iter(plans)), list(plans)
    paid, paid_seats, subscription, reason = stripes_word(file, plans, workspace.subscriptions, at)
    running = [grant for grant in workspace.grants if runs(grant, at)]
    grant = max(running, key=lambda g: (order.index(g["plan"]), not g["is_trial"]), default=None)
    if runs(workspace.override, at):
        name, seats, states, reason = workspace.override["plan"], workspace.override["seats"], [], "override"
    elif paid and fresh and (not grant or order.index(paid) >= order.index(grant["plan"])):
        name, seats, states = paid, paid_seats, [subscription["status"], subscription["paused"] and "collection_paused"]
        if grant and grant["plan"] == paid and not grant["is_trial"]:
            seats, states = max(seats, grant["seats"] or 0), []
    elif grant:
        name, seats = grant["plan"], grant["seats"]
        states, reason = (["trialing"], "trial") if grant["is_trial"] else ([], "granted")
    else:
        name, seats, states = first, None, [subscription["status"]] if reason == "inactive" else []

    plan, addons = plans[name], {}
    for addon, written in file["addons"].items():
        if fresh and name in written.get("plans", order[1:]):
            accepted = [s for s in workspace.subscriptions if accepts(plan, s, at)]
            items = [n for s in accepted for price, n in s["items"].items() if price in written["prices"]]
            if units := sum(1 if n is None else n for n in items):
                addons[addon] = units
    adjusted = {
        key: each["value"]
        for key, each in workspace.adjustments.items()
        if runs(each, at) and each["only_on"] in (None, name)
    }
    counted = 1 if seats is None else seats
    return {
        "effective_plan": name,
        "reason": reason,
        "synced_plan": paid or first,
        "subscription_id": subscription and subscription["id"],
        "seats": seats,
        "addons": addons,
        "grace_until": grace_end(plans[paid], subscription) if paid else None,
        **_values(plan, states, counted, [(file["addons"][addon], n) for addon, n in addons.items()], adjusted),
        "rests_on": (
            name,
            addons,
            follows_seats(plan) and max(counted, 1 if grant and grant["is_trial"] else 0),
            "trialing" in states and "trialing" in plan["when"],
        ),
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
