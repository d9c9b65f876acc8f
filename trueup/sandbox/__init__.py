"""A stateful stand-in for Stripe, served over HTTP, that sends signed webhooks and fails on request."""

from trueup.sandbox.faults import Fault, Request, Stall
from trueup.sandbox.records import Event
from trueup.sandbox.server import Sandbox
from trueup.sandbox.webhooks import Delivery, sign

__all__ = ["Delivery", "Event", "Fault", "Request", "Sandbox", "Stall", "sign"]
