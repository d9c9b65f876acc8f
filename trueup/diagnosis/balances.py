"""In words: where each unit of a balance is."""

from collections.abc import Iterator

from tables.balances import Account


def sums(a: Account) -> Iterator[str]:
    """What is available and what is used, each as the sum that it is, and then any debt."""
    if a.included is None:
        yield "unlimited available" + (f"; its {a.credits:,} credits are not spent meanwhile" if a.credits else "")
    else:
        overage = "unlimited" if a.overage_left is None else f"{a.overage_left:,}"
        parts = [f"{a.included_left:,} left of {a.included:,} included", f"{a.credits:,} credits", f"{overage} overage"]
        total = "unlimited" if a.available is None else f"{a.available:,}"
        cap = "" if a.overage_cap is None else f" (the customer caps it at {a.overage_cap:,})"
        yield f"{total} available = {' + '.join(parts)}{cap} - {a.held:,} held"
    if a.used:
        overrun = f" + {a.overrun:,} beyond all that was available" if a.overrun else ""
        paid = f"{a.from_included:,} included + {a.from_credits:,} credits + {a.overage:,} overage"
        yield f"{a.used:,} used = {paid}{overrun}"
    if a.debt:
        yield (
            f"{a.debt:,} debt = {a.debt - a.overrun:,} credits that were spent and taken back + {a.overrun:,} beyond "
            "all that was available, until the reset; new credits pay it"
        )
