"""The plan catalogue, and what trueup reads from Stripe."""
