"""Applying a catalogue: what it changes, for how many workspaces, and whether that harms anyone who pays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from billing.catalogue import Catalogue, Plan, format_duration
from billing.errors import TrueupError
from tables import schema
from tables.database import SQL, Connection, Database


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
class _Group:
    """Workspaces that the new catalogue treats alike. `new` is None for an override whose plan is dropped."""

    old: Plan
    old_seats: int | None
    new: Plan | None
    new_seats: int | None
    count: int
    pays: bool


class _RollBackError(Exception):
    pass


async def current(connection: Connection) -> Catalogue | None:
    if not (rows := await connection.fetch(SQL["catalogue"])):
        return None
    plans = tuple(
        Plan(r["name"], tuple(r["prices"]), tuple(r["products"]), tuple(r["statuses"]), r["limits"], r["per_seat"])
        for r in rows
    )
    return Catalogue(rows[0]["freshness"], plans, tuple(rows[0]["ignored"]))


async def required(connection: Connection) -> Catalogue:
    if (catalogue := await current(connection)) is None:
        raise TrueupError(schema.NO_CATALOGUE)
    return catalogue


async def apply(db: Database, new: Catalogue, *, dry_run: bool = False, force: bool = False) -> Preview:
    """The preview comes from the same SQL that derives plans, so the new catalogue is stored and then rolled back."""
    preview = Preview()
    try:
        async with db.transaction() as connection:
            await connection.execute("SET LOCAL jit = off")
            if not dry_run:
                await connection.execute(SQL["lock_catalogue"])
            old = await current(connection)
            if old == new:
                return preview
            await _store(connection, new)
            rewrite = await _judge(connection, old, new, preview)
            preview.refused = bool(preview.blockers or (preview.harms and not force))
            if dry_run or preview.refused:
                raise _RollBackError
            await connection.execute(SQL["follow_catalogue"], rewrite)
        preview.applied = True
    except _RollBackError:
        pass
    return preview


async def _store(connection: Connection, catalogue: Catalogue) -> None:
    await connection.execute(SQL["clear_plans"])
    for rank, p in enumerate(catalogue.plans):
        await connection.execute(SQL["add_plan"], p.name, rank, p.prices, p.products, p.statuses, p.limits, p.per_seat)
    await connection.execute(
        SQL["configure_catalogue"], catalogue.plans[0].name, catalogue.freshness, catalogue.ignored
    )


async def _judge(connection: Connection, old: Catalogue | None, new: Catalogue, preview: Preview) -> list[str]:
    """Fill in the preview, and return the workspaces whose rows are out of date."""
    if old is None:
        preview.changes = [f"freshness is {format_duration(new.freshness)}", *map(_added, new.plans)]
        return []
    was, now = {p.name: p for p in old.plans}, {p.name: p for p in new.plans}
    groups: list[_Group] = []
    rewrite: list[str] = []
    # Deriving every row again is the slow part, and a change of limits alone does not need it.
    query = "workspace_counts" if _matching(old) == _matching(new) else "workspace_moves"
    for old_plan, old_seats, new_plan, new_seats, count, ids in await connection.fetch(SQL[query]):
        before, after = was.get(old_plan, old.plans[0]), now.get(new_plan, new.plans[0])
        groups.append(_Group(before, old_seats, after, new_seats, count, pays=old_plan is not None))
        rewrite += ids or []
    for name, seats, count in await connection.fetch(SQL["override_counts"]):
        groups.append(_Group(was[name], seats, now.get(name), seats, count, pays=False))

    users, moves = Counter[str](), Counter[tuple[str, str]]()
    for group in groups:
        users[group.old.name] += group.count
        if group.new and group.new.name != group.old.name:
            moves[group.old.name, group.new.name] += group.count
    preview.changes = list(_describe(old, new, users))
    preview.moves = [Move(*plans, count) for plans, count in moves.most_common()]

    preview.harms = [
        f"plan {name} is dropped, and in use by {_count(n)}" for name, n in users.items() if name not in now
    ]
    if downgraded := sum(group.count for group in groups if group.pays and _is_downgrade(group, list(now))):
        preview.harms.append(f"{_count(downgraded, 'paying ')} would get a lower plan or a lower limit")
    if lapsing := await connection.fetchval(SQL["lapsing_with_freshness"], old.freshness, new.freshness):
        preview.harms.append(f"{_count(lapsing, 'paying ')} would lapse at once under the shorter freshness")
    preview.blockers = [
        f"{resource} is enforced on {relation}, where every insert would fail; call trueup.stop_enforcing_limit first"
        for relation, resource in await connection.fetch(SQL["enforced_limits"])
        if resource not in new.plans[0].limits
    ]
    return rewrite


def _matching(catalogue: Catalogue) -> object:
    return catalogue.ignored, [(p.name, p.prices, p.products, p.statuses) for p in catalogue.plans]


def _is_downgrade(group: _Group, order: list[str]) -> bool:
    assert group.new is not None
    rank = order.index(group.new.name)
    if rank == 0 or (group.old.name in order and rank < order.index(group.old.name)):
        return True
    return any(
        group.new.allowance(resource, group.new_seats) < group.old.allowance(resource, group.old_seats)
        for resource in group.old.limits.keys() & group.new.limits.keys()
    )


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
            first, then = (p.describe_limit(resource) if resource in p.limits else "none" for p in (before, plan))
            if first != then:
                yield f"{name}.limits.{resource}: {first} -> {then} ({_count(users[name])})"


def _list_changes(place: str, old: tuple[str, ...], new: tuple[str, ...]) -> Iterator[str]:
    yield from (f"{place}: add {value}" for value in new if value not in old)
    yield from (f"{place}: remove {value}" for value in old if value not in new)


def _added(plan: Plan) -> str:
    limits = ", ".join(f"{resource} {plan.describe_limit(resource)}" for resource in plan.limits) or "no limits"
    matches = ", ".join((*plan.prices, *plan.products))
    return f"add plan {plan.name}: {limits}" + (f"; for {matches}" if matches else "")


def _count(number: int, kind: str = "") -> str:
    return f"{number:,} {kind}workspace{'' if number == 1 else 's'}"
