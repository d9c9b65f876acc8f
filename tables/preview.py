"""What a new catalogue changes, for how many workspaces, and whether that harms anyone who pays."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from billing.catalogue import Catalogue, Plan, format_duration

Limits = Mapping[str, int | None]


@dataclass(frozen=True)
class Move:
    old_plan: str
    new_plan: str
    workspaces: int


@dataclass
class Preview:
    changes: list[str] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    harms: list[str] = field(default_factory=list)  # Each of these needs `force`.
    blockers: list[str] = field(default_factory=list)  # Not even `force` passes these.
    applied: bool = False
    refused: bool = False  # In a dry run, whether it would be.


@dataclass(frozen=True)
class Group:
    """Workspaces that a catalogue treats alike, as trueup.standing shows them."""

    stored: str  # What they have in their rows, which is the same under both catalogues.
    paid_plan: str | None  # Under the old catalogue.
    override_plan: str | None  # If the override is in force.
    synced_plan: str
    limits: Limits | None
    count: int


@dataclass(frozen=True)
class Guard:
    relation: str
    resource: str


def first(catalogue: Catalogue) -> Preview:
    return Preview([f"freshness is {format_duration(catalogue.freshness)}", *map(_added, catalogue.plans)])


def compare(
    old: Catalogue, new: Catalogue, before: Sequence[Group], after: Sequence[Group], lapsing: int, guards: list[Guard]
) -> Preview:
    """`before` and `after` are the same workspaces under each catalogue."""
    order, had = [plan.name for plan in new.plans], {group.stored: group.limits for group in before}
    users, moves, downgraded = Counter[str](), Counter[tuple[str, str]](), 0
    for group in before:
        if group.override_plan:
            users[group.override_plan] += group.count
    for group in after:
        was = group.paid_plan or old.plans[0].name
        users[was] += group.count
        if group.synced_plan != was:
            moves[was, group.synced_plan] += group.count
        if group.paid_plan and (
            _is_lower(was, group.synced_plan, order) or _is_less(had.get(group.stored), group.limits)
        ):
            downgraded += group.count

    harms = [f"plan {name} is dropped, and in use by {_count(n)}" for name, n in users.items() if name not in order]
    if downgraded:
        harms.append(f"{_count(downgraded, 'paying ')} would get a lower plan or a lower limit")
    if lapsing:
        harms.append(f"{_count(lapsing, 'paying ')} would lapse at once under the shorter freshness")
    blockers = [
        f"{guard.resource} is enforced on {guard.relation}, where every insert would fail; "
        "call trueup.stop_enforcing_limit first"
        for guard in guards
        if guard.resource not in new.plans[0].limits
    ]
    return Preview(
        list(_describe(old, new, users)), [Move(*plans, n) for plans, n in moves.most_common()], harms, blockers
    )


def _is_lower(was: str, now: str, order: list[str]) -> bool:
    return now == order[0] or (was in order and order.index(now) < order.index(was))


def _is_less(had: Limits | None, has: Limits | None) -> bool:
    def size(limit: int | None) -> float:
        return math.inf if limit is None else limit

    return bool(had and has and any(size(has[name]) < size(had[name]) for name in had.keys() & has.keys()))


def _describe(old: Catalogue, new: Catalogue, users: Counter[str]) -> Iterator[str]:
    if old.freshness != new.freshness:
        yield f"freshness: {format_duration(old.freshness)} -> {format_duration(new.freshness)}"
    yield from _list_changes("ignore", old.ignored, new.ignored)
    was, now = {p.name: p for p in old.plans}, {p.name: p for p in new.plans}
    if [name for name in was if name in now] != [name for name in now if name in was]:
        yield f"order, lowest first: {', '.join(now)}"
    yield from (f"drop plan {name} ({_count(users[name])})" for name in was if name not in now)
    for name, plan in now.items():
        if (before := was.get(name)) is None:
            yield _added(plan)
            continue
        for key in ("prices", "products", "statuses"):
            yield from _list_changes(f"{name}.{key}", getattr(before, key), getattr(plan, key))
        for resource in sorted({*before.limits, *plan.limits}):
            had, has = (p.describe_limit(resource) if resource in p.limits else "none" for p in (before, plan))
            if had != has:
                yield f"{name}.limits.{resource}: {had} -> {has} ({_count(users[name])})"


def _list_changes(place: str, old: tuple[str, ...], new: tuple[str, ...]) -> Iterator[str]:
    yield from (f"{place}: add {value}" for value in new if value not in old)
    yield from (f"{place}: remove {value}" for value in old if value not in new)


def _added(plan: Plan) -> str:
    limits = ", ".join(f"{resource} {plan.describe_limit(resource)}" for resource in plan.limits) or "no limits"
    matches = ", ".join((*plan.prices, *plan.products))
    return f"add plan {plan.name}: {limits}" + (f"; for {matches}" if matches else "")


def _count(number: int, kind: str = "") -> str:
    return f"{number:,} {kind}workspace{'' if number == 1 else 's'}"
