"""Moving an application over: importing its links, and comparing its plans with ours."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, TypeVar

from billing.catalogue import Catalogue
from billing.subscriptions import Stored
from runtime.errors import TrueupError
from tables.database import SQL, Database, Session, Transaction

T = TypeVar("T")

_BATCH = 5000


class Verdict(StrEnum):
    LINKED = "linked"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    ALREADY_SYNCED = "already_synced"
    WORKSPACE_TAKEN = "workspace_taken"
    CUSTOMER_TAKEN = "customer_taken"
    WAS_UNLINKED = "was_unlinked"
    MISSPELLED = "misspelled"


class Disagreement(StrEnum):
    WOULD_LOSE = "would_lose"
    WOULD_GAIN = "would_gain"
    NOT_LISTED = "not_listed"
    UNCONFIRMED = "unconfirmed"  # Ours is still the imported plan, so agreeing with it proves nothing.


_CONFLICTS = {
    Verdict.WORKSPACE_TAKEN: "workspace {link.workspace_id} is already linked to {row.other_customer}; unlink it first",
    Verdict.CUSTOMER_TAKEN: (
        "customer {link.customer_id} is already linked to workspace {row.other_workspace}; unlink that first"
    ),
    Verdict.WAS_UNLINKED: "workspace {link.workspace_id} has been unlinked; to undo that, call trueup.link_customer",
    Verdict.MISSPELLED: (
        "workspace {link.workspace_id} is spelled {row.spelling} in the tables that have limits; write it so"
    ),
}


class Link(NamedTuple):
    """`plan` is None for the plan without payment."""

    line: int
    workspace_id: str
    customer_id: str
    plan: str | None = None
    seats: int | None = None
    synced_at: datetime | None = None


@dataclass
class Judgement:
    counts: Counter[str] = field(default_factory=Counter)  # By verdict, without the conflicts.
    conflicts: list[tuple[int, str]] = field(default_factory=list)
    to_write: list[Link] = field(default_factory=list)


@dataclass(frozen=True)
class Difference:
    workspace_id: str
    kind: Disagreement
    theirs: str | None
    ours: str
    reason: str


@dataclass(frozen=True, slots=True)
class Derived:
    plan: str | None
    seats: int | None


@dataclass(frozen=True, slots=True)
class _Judged:
    verdict: Verdict
    other_customer: str | None
    other_workspace: str | None
    spelling: str | None


@dataclass(frozen=True, slots=True)
class _Compared:
    workspace_id: str
    theirs: str | None
    ours: str
    reason: str


async def select(db: Database, query: str, most: int) -> tuple[list[str], list[tuple[object, ...]]]:
    """Run the operator's own SQL, read-only. Returns its columns' names, which may repeat, and its rows."""
    async with db.transaction(readonly=True) as transaction:
        records = await transaction.fetch(f"SELECT * FROM ({query.strip().rstrip(';')}\n) AS given LIMIT {most}", ())
    return list(records[0].keys()) if records else [], list(map(tuple, records))


async def derive(db: Session, customers: Sequence[Sequence[Stored]]) -> list[Derived]:
    """What each one's subscriptions would give."""
    return [each for batch in _batches(customers) for each in await db.rows(Derived, "derive_each", batch)]


async def judge(
    db: Session, links: Sequence[Link], with_plans: bool, advance: Callable[[int], None] = lambda _: None
) -> Judgement:
    """Without `with_plans` the source says nothing of plans, and those imported earlier stay."""
    judgement = Judgement()
    for batch in _batches(links):
        for link, row in zip(batch, await db.rows(_Judged, "judge_links", *_columns(batch), with_plans), strict=True):
            if conflict := _CONFLICTS.get(row.verdict):
                judgement.conflicts.append((link.line, conflict.format(link=link, row=row)))
                continue
            judgement.counts[row.verdict] += 1
            if row.verdict in (Verdict.LINKED, Verdict.UPDATED):
                judgement.to_write.append(link)
        advance(len(batch))
    return judgement


async def write(transaction: Transaction, links: Sequence[Link], advance: Callable[[int], None]) -> None:
    """A row that was synced since it was judged is left alone."""
    for batch in _batches(links):
        written = set(await transaction.values(str, "write_links", *_columns(batch)))
        passed_over = [link for link in batch if link.workspace_id not in written]
        if conflicts := (await judge(transaction, passed_over, with_plans=True)).conflicts:
            raise TrueupError(f"Nothing was imported, because meanwhile {conflicts[0][1]}. Run the import again.")
        advance(len(batch))
    if links:
        await transaction.script(SQL["close_import"])


async def compare(db: Session, catalogue: Catalogue, plans: Mapping[str, str]) -> list[Difference]:
    order = [plan.name for plan in catalogue.plans]
    differences = []
    for row in await db.rows(_Compared, "compare_plans", list(plans), list(plans.values())):
        if row.theirs is None:
            kind = Disagreement.NOT_LISTED
        elif row.theirs == row.ours:
            kind = Disagreement.UNCONFIRMED
        else:
            is_lower = order.index(row.ours) < order.index(row.theirs)
            kind = Disagreement.WOULD_LOSE if is_lower else Disagreement.WOULD_GAIN
        differences.append(Difference(row.workspace_id, kind, row.theirs, row.ours, row.reason))
    return differences


def _batches(rows: Sequence[T]) -> Iterator[Sequence[T]]:
    return (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))


def _columns(batch: Sequence[Link]) -> list[list[str | None]]:
    names = ("workspace_id", "customer_id", "plan", "seats", "synced_at")
    return [[None if (cell := getattr(link, name)) is None else str(cell) for link in batch] for name in names]
