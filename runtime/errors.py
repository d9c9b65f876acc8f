"""Errors whose messages are written for a person."""

# The kinds of failed read, and what to do about each.
ERROR_ADVICE = {
    "unavailable": "Stripe is failing or out of reach. Check its status page, and the network from here.",
    "timeout": "Stripe answers too slowly. Check its status page; many pages need a higher TRUEUP_LEASE_SECONDS.",
    "malformed": "Stripe's answer could not be read. Check STRIPE_API_BASE and any proxy.",
    "not_found": "The key's account does not have it. Check the key with `trueup doctor`, or link the right customer.",
    "key_rejected": "Stripe rejects the key. Give STRIPE_API_KEY one that reads subscriptions, customers and events.",
    "rate_limited": "Stripe is limiting requests. Lower TRUEUP_STRIPE_RATE if other programs share the account.",
    "locked": "Stripe holds a lock on this customer. Look for a program of yours that keeps changing it.",
    "rejected": "Stripe refused the request. Look its request id up in the Dashboard's logs.",
}
UNKNOWN_PRICE_ADVICE = "Add each to a plan, to an add-on or to `ignore` in the catalogue."


class TrueupError(Exception):
    """Names the cause and the next step. The command line prints it without a traceback."""
