"""Why one workspace has the plan that it has, and whether Stripe agrees."""

from dataclasses import dataclass

from billing.subscriptions import Stored
from runtime.errors import TrueupError
from tables import explanation, plans
from tables.database import Session
from tables.explanation import Details, Explanation
from tables.operators import Identity
from tables.reports import Entitlement
from trueup.diagnosis import overage, reasons, search
from trueup.diagnosis.live import Read, Stripe, Unread
from trueup.diagnosis.reply import reply

_BAD_REASONS = ("stale", "unknown_price")


@dataclass(frozen=True)
class Compared(Read):
    agrees: bool
    same_plan: bool


@dataclass(frozen=True)
class Diagnosis(Explanation):
    why: str
    reply: str | None  # The same, as it could be sent to the customer.
    values: list[reasons.Value]
    next_change: str | None
    live: Read | Unread | None

    @property
    def needs_attention(self) -> bool:
        if not (self.entitlement and self.details) or self.details.stuck or self.entitlement.reason in _BAD_REASONS:
            return True
        if any(subject.error for subject in self.unread) or self.meter_differences:
            return True
        if any(map(overage.needs_attention, self.unreported_overage)):
            return True
        return self.live is not None and not (isinstance(self.live, Compared) and self.live.agrees)


async def diagnose(db: Session, any_id: str, stripe: Stripe | None) -> Diagnosis:
    """The id is a workspace's, or that of anything of its customer's. With `stripe`, that is read too."""
    who = await search.identify(db, any_id, stripe)
    if who == Identity():
        advice = "" if stripe else ", or add --live to look it up at Stripe"
        raise TrueupError(
            f"trueup knows no workspace, customer or subscription {any_id!r}. A workspace that was never linked has "
            f"the free plan. Check the id{advice}."
        )
    return await examine(db, who, await stripe.read(db, who.customer_id) if stripe and who.customer_id else None)


async def examine(db: Session, who: Identity, at_stripe: Read | Unread | None = None) -> Diagnosis:
    report = await explanation.explain(db, who)
    values = reasons.values(report, await plans.required(db)) if report.entitlement else []
    e, details = report.entitlement, report.details
    if isinstance(at_stripe, Read) and e and details:
        at_stripe = compared(at_stripe, e, details)
    return Diagnosis(
        **vars(report),
        why=reasons.why(report),
        reply=reply(report),
        values=values,
        next_change=reasons.next_change(report),
        live=at_stripe,
    )


def compared(said: Read, stored: Entitlement, details: Details) -> Compared:
    agrees = said.subscriptions == list(map(_as_stripe_has_it, details.subscriptions or ()))
    agrees &= details.subscriptions is not None
    same_plan = agrees or said.plan == stored.synced_plan
    return Compared(**vars(said), agrees=agrees and not said.unstored, same_plan=same_plan)


def _as_stripe_has_it(stored: Stored) -> Stored:
    subscription = dict(stored)
    subscription["status"] = subscription.pop("bounced", stored["status"])
    return subscription
