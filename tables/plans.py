"""Reading and replacing the catalogue. tables/schema/24_moves.sql says how a change makes nobody wait."""

from collections.abc import Callable
from datetime import datetime

from billing.catalogue import Catalogue
from billing.errors import TrueupError
from tables import preview
from tables.database import BRIEF_LOCK_SECONDS, SQL, Database, Session, Transaction
from tables.installation import NO_CATALOGUE
from tables.preview import Count, Group, Preview, Use

PATIENCE_SECONDS = 60


async def current(db: Session) -> Catalogue | None:
    return await db.optional(Catalogue, "catalogue")


async def required(db: Session) -> Catalogue:
    if (catalogue := await current(db)) is None:
        raise TrueupError(NO_CATALOGUE)
    return catalogue


async def lapse_line(db: Session) -> datetime | None:
    """A paid plan last synced at or before this has lapsed. None during an extension."""
    return await db.optional(datetime, "lapse_line")


async def apply(
    db: Database,
    new: Catalogue,
    *,
    dry_run: bool = False,
    force: bool = False,
    patience: float = PATIENCE_SECONDS,
    tell: Callable[[str], None] = lambda _: None,
) -> Preview:
    """The preview comes from the SQL that gives workspaces their plans, so a dry run stores and then rolls back."""

    async def attempt() -> Preview:
        await _make_moves(db)
        if new.is_same(await current(db)):
            return Preview()
        async with db.transaction(lock_seconds=BRIEF_LOCK_SECONDS) as transaction:
            await transaction.run("begin_catalogue")
            seen = await _prepare(transaction, new)
            seen.refused = bool(seen.blockers or (seen.harms and not force))
            seen.applied = not (dry_run or seen.refused)
            await (transaction.commit_with(SQL["switch_catalogue"]) if seen.applied else transaction.roll_back())
        return seen

    seen = await db.patiently(attempt, patience, tell)
    await _make_moves(db)
    return seen


async def _make_moves(db: Database) -> None:
    while await db.value(bool, "make_next_moves"):
        pass


async def _prepare(transaction: Transaction, new: Catalogue) -> Preview:
    if (old := await current(transaction)) is None:
        await _store(transaction, new)
        return preview.first(new)
    before, line = await transaction.rows(Group, "workspace_groups"), await lapse_line(transaction)
    rescheduled = _rescheduled(old, new)
    had_used = await transaction.rows(Count, "running_counts", rescheduled) if rescheduled else []
    await _store(transaction, new)
    lapsing = await transaction.value(int, "lapsed_since", line) if new.freshness < old.freshness else 0
    # Deriving every row again is the slow part, and a change of values alone does not need it.
    if _matching(old) != _matching(new):
        await transaction.script(SQL["prepare_moves"])
    after, uses = await transaction.rows(Group, "workspace_groups"), await transaction.rows(Use, "names_in_use")
    seen = preview.compare(old, new, before, after, lapsing, uses)
    if had_used:
        seen.refills = preview.refills(had_used, await transaction.rows(Count, "running_counts", rescheduled))
    return seen


async def _store(transaction: Transaction, catalogue: Catalogue) -> None:
    await transaction.run("store_catalogue", catalogue.to_json().decode())


def _matching(catalogue: Catalogue) -> object:
    plans = [(p.name, p.prices, p.products, p.statuses, p.grace) for p in catalogue.plans]
    return catalogue.ignored, plans, [(a.name, a.prices, a.products, a.plans) for a in catalogue.addons]


def _rescheduled(old: Catalogue, new: Catalogue) -> list[str]:
    """The quotas for which some workspace may come to have another kind of window."""

    def kinds(catalogue: Catalogue, quota: str) -> dict[str, str]:
        named = {place: values.quotas[quota].resets for place, values in catalogue.layers() if quota in values.quotas}
        return {"": catalogue.quotas[quota].resets} | {place: resets for place, resets in named.items() if resets}

    plans_change = _matching(old) != _matching(new)
    return [
        quota
        for quota in old.quotas.keys() & new.quotas.keys()
        if kinds(old, quota) != kinds(new, quota) or (plans_change and len(kinds(new, quota)) > 1)
    ]
