"""Lists of workspaces that need a look. They are read in steps, so no length of list holds a connection or memory."""

from collections.abc import AsyncIterator
from decimal import Decimal
from enum import Enum
from typing import Any

from tables.database import Session

Row = dict[str, Any]
Place = list[str]  # In a list. It is empty at the start.


class Listing(Enum):
    GRACE = "list_grace"
    TRIALS = "list_trials"
    LAPSING = "list_lapsing"
    STUCK = "list_stuck"
    LIMITS = "list_limits"
    DEBT = "list_debt"
    PAYERS = "list_payers"
    PRICES = "list_prices"


async def steps(
    db: Session, listing: Listing, after: Place, size: int, share: Decimal = Decimal(1)
) -> AsyncIterator[tuple[list[Row], Place | None]]:
    """Up to `size` rows at a time, each with its "place", and the place to go on from unless the list has ended.

    `share` is for LIMITS, whose steps may also have no rows.
    """
    place: Place | None = after
    while place is not None:
        rows = await db.rows(Row, listing.value, place, size, *[str(share)] * (listing is Listing.LIMITS))
        if rows and listing is Listing.LIMITS and rows[-1]["workspace_id"] is None:
            place = rows.pop()["place"]
        else:
            place = rows[-1]["place"] if len(rows) == size else None
        yield rows, place
