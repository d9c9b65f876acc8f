"""A subscription's billing periods, by the calendar and in UTC."""

from calendar import monthrange
from datetime import UTC, datetime

from trueup.sandbox.records import DAY, ENDED, Item, Price, Subscription

_SECONDS = {"day": DAY, "week": 7 * DAY}
_MONTHS = {"month": 1, "year": 12}
INTERVALS = (*_SECONDS, *_MONTHS)


def anchor(of: Subscription) -> int:
    return of.terms.anchor or of.terms.trial_end or of.created


def ended_at(of: Subscription) -> int | None:
    # One that was created already ended has no time of its own.
    return (of.terms.ended_at or of.created) if of.terms.status in ENDED else None


def period(of: Subscription, item: Item, now: int) -> tuple[int, int]:
    """A trial is a period of its own. One is cut short by an anchor that lies ahead, and by a date to cancel."""
    terms = of.terms
    moment = max(terms.paused_at or (ended - 1 if (ended := ended_at(of)) else now), of.created, terms.renewed_at)
    if terms.cancel_at:
        moment = min(moment, terms.cancel_at - 1)
    if terms.trial_end and (terms.status == "trialing" or moment < terms.trial_end):
        start, end = terms.trial_start or of.created, terms.trial_end
    else:
        start, end = around(moment, anchor(of), item.price)
        start = max(start, of.created, terms.trial_end or 0)
    return start, terms.cancel_at if terms.cancel_at and start < terms.cancel_at < end else end


def period_end(of: Subscription, now: int) -> int:
    return min(period(of, item, now)[1] for item in of.terms.items)


def around(moment: int, origin: int, price: Price) -> tuple[int, int]:
    """The whole interval of this price that holds the moment."""
    interval = price.interval or "month"
    if length := _SECONDS.get(interval, 0) * price.interval_count:
        start = moment - (moment - origin) % length
        return start, start + length
    step = _MONTHS[interval] * price.interval_count
    first, at = datetime.fromtimestamp(origin, UTC), datetime.fromtimestamp(moment, UTC)
    months = ((at.year - first.year) * 12 + at.month - first.month) // step * step
    near = _after(first, months)
    return (near, _after(first, months + step)) if near <= moment else (_after(first, months - step), near)


def _after(origin: datetime, months: int) -> int:
    """Always from the anchor itself, so that the 31st comes back after February."""
    year, month = divmod(origin.year * 12 + origin.month - 1 + months, 12)
    return int(origin.replace(year, month + 1, min(origin.day, monthrange(year, month + 1)[1])).timestamp())
