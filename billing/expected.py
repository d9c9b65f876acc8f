"""What a read must find at Stripe before it may take anything away.

A wrong key finds nothing, and that is no reason to downgrade. Finding the customer does not prove the key, because the
accounts of an organization can share customers. They never share subscriptions or prices.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Expected:
    """As trueup.expected gives it. With no field set, only the customer must be found."""

    # The ids of stored subscriptions, newest first. Stripe does not forget one.
    living: tuple[str, ...] = ()
    ended: tuple[str, ...] = ()
    # Of an imported plan, which has no stored subscription yet.
    prices: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    lookup_keys: tuple[str, ...] = ()
