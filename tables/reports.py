"""What the diagnosis commands read. Each report is plain data, and is also their JSON."""

from typing import Any

from billing import metrics
from tables.database import Database

Report = dict[str, Any]

_RECENT = 10


async def _rows(db: Database, query: str, *args: object) -> list[Report]:
    return [dict(row) for row in await db.fetch(query, *args, timeout=None)]


async def status(db: Database) -> Report:
    (overview,) = await _rows(db, "overview")
    figures = await db.value("current_figures", timeout=None)
    for figure in metrics.FIGURES:
        if figure.label:
            figures[figure.name] = dict.fromkeys(figure.values, 0) | figures[figure.name]
    return overview | {
        "figures": figures,
        "workers": await _rows(db, "workers"),
        "unknown_prices": [row["price_id"] for row in await _rows(db, "unknown_prices")],
        "unlinked_payers": await _rows(db, "unlinked_payers"),
    }


async def stuck(db: Database) -> dict[str, list[Report]]:
    """By kind of error; within each, those that lapse soonest come first."""
    causes: dict[str, list[Report]] = {}
    for row in await _rows(db, "stuck"):
        causes.setdefault(row["kind"], []).append(row)
    return causes


async def identify(db: Database, any_id: str) -> tuple[str | None, str | None]:
    """The workspace and the customer that an id stands for, as far as they are known."""
    rows = await db.fetch("identify", any_id, timeout=None)
    return (rows[0][0], rows[0][1]) if rows else (None, None)


async def explain(db: Database, workspace_id: str | None, customer_id: str | None) -> Report:
    """`entitlement` and `details` are None for a customer with no workspace."""
    (overview,) = await _rows(db, "overview")
    return {
        "now": overview["now"],
        "workspace_id": workspace_id,
        "customer_id": customer_id,
        "entitlement": (await _rows(db, "entitlement", workspace_id))[0] if workspace_id else None,
        "details": next(iter(await _rows(db, "workspace_details", workspace_id)), None),
        "outage_since": overview["outage_since"],
        "extension_reason": overview["extension_reason"],
        "events": await _rows(db, "recent_events", customer_id, _RECENT),
        "changes": await _rows(db, "recent_changes", workspace_id, _RECENT),
    }
