"""The ground: catalogue and subscription types, the Stripe reader, settings and metrics."""
