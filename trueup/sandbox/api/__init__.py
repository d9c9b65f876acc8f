"""Stripe's `/v1` endpoints, as synchronous functions of an account. Importing a module adds its endpoints."""

from trueup.sandbox.api import checkout, customers, events, invoices, portal, prices, subscriptions  # noqa: F401
from trueup.sandbox.api.call import ENDPOINTS, Call, route

__all__ = ["ENDPOINTS", "Call", "route"]
