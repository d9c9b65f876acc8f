"""Moving an application over: importing its links, and comparing its plans with ours."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import asyncpg

from billing.catalogue import Catalogue
from billing.errors import TrueupError
from tables.database import SQL, Connection, Database

_BATCH = 5000
_CONFLICTS = {
    "workspace_taken": "workspace {workspace} is already linked to {other_customer}; unlink it first",
    "customer_taken": "customer {customer} is already linked to workspace {other_workspace}; unlink that first",
    "was_unlinked": "workspace {workspace} has been unlinked; to undo that, call trueup.link_customer",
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
    counts: Counter[str] = field(default_factory=Counter)  # linked, updated, unchanged, already_synced
    conflicts: list[tuple[int, str]] = field(default_factory=list)
    to_write: list[Link] = field(default_factory=list)


@dataclass(frozen=True)
class Difference:
    workspace_id: str
    kind: str  # would_lose, would_gain, not_listed or unconfirmed
    theirs: str | None
    ours: str
    reason: str


async def select(db: Database, query: str, most: int) -> list[asyncpg.Record]:
    """Run the operator's own SQL, read-only."""
    async with db.transaction(readonly=True) as connection:
        return await connection.fetch(f"SELECT * FROM ({query.strip().rstrip(';')}\n) AS given LIMIT {most}")


async def judge(
    connection: Connection, links: Sequence[Link], with_plans: bool, advance: Callable[[int], None] = lambda _: None
) -> Judgement:
    """Without `with_plans` the source says nothing of plans, and those imported earlier stay."""
    judgement = Judgement()
    for batch in _batches(links):
        rows = await connection.fetch(SQL["judge_links"], *_columns(batch), with_plans)
        for link, (verdict, other_customer, other_workspace) in zip(batch, rows, strict=True):
            if conflict := _CONFLICTS.get(verdict):
                words = conflict.format(
                    workspace=link.workspace_id,
                    customer=link.customer_id,
                    other_customer=other_customer,
                    other_workspace=other_workspace,
                )
                judgement.conflicts.append((link.line, words))
                continue
            judgement.counts[verdict] += 1
            if verdict in ("linked", "updated"):
                judgement.to_write.append(link)
        advance(len(batch))
    return judgement


async def write(connection: Connection, links: Sequence[Link], advance: Callable[[int], None]) -> None:
    """The caller's transaction shares the catalogue lock. A row that was synced since it was judged is left alone."""
    for batch in _batches(links):
        written = {row[0] for row in await connection.fetch(SQL["write_links"], *_columns(batch))}
        passed_over = [link for link in batch if link.workspace_id not in written]
        if conflicts := (await judge(connection, passed_over, with_plans=True)).conflicts:
            raise TrueupError(f"Nothing was imported, because meanwhile {conflicts[0][1]}. Run the import again.")
        advance(len(batch))
    if links:
        await connection.execute(SQL["close_import"])


async def compare(connection: Connection, catalogue: Catalogue, plans: Mapping[str, str]) -> list[Difference]:
    order = [plan.name for plan in catalogue.plans]
    differences = []
    for workspace, theirs, ours, reason, *_ in await connection.fetch(
        SQL["compare_plans"], list(plans), list(plans.values())
    ):
        if theirs is None:
            kind = "not_listed"
        elif theirs == ours:
            kind = "unconfirmed"  # Ours is still the imported plan, so agreeing with it proves nothing.
        else:
            kind = "would_lose" if order.index(ours) < order.index(theirs) else "would_gain"
        differences.append(Difference(workspace, kind, theirs, ours, reason))
    return differences


def _batches(links: Sequence[Link]) -> Iterator[Sequence[Link]]:
    return (links[start : start + _BATCH] for start in range(0, len(links), _BATCH))


def _columns(batch: Sequence[Link]) -> list[tuple[object, ...]]:
    return list(zip(*batch, strict=True))[1:]
