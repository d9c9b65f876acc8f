"""Templates, and how they show values. All that they are given is escaped."""

import calendar
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from aiohttp import web
from markupsafe import Markup, escape

from trueup.diagnosis.reasons import subscription
from trueup.diagnosis.times import span, stamp

# They would hide text, or turn what follows them round.
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STAMP = re.compile(r"(\d{1,4})-(0\d|1[0-2])-(\d\d) (\d\d:\d\d):\d\d UTC")
_AT_STRIPE = {"cus": "customers", "sub": "subscriptions", "pi": "payments", "in": "invoices", "price": "prices"}


def url(path: str, **parameters: object) -> str:
    """Ids go in the query, since any text can be one, also ".."."""
    given = {name: value for name, value in parameters.items() if value not in (None, [])}
    return f"{path}?{urlencode(given, doseq=True, quote_via=quote, errors='replace')}" if given else path


def _at_stripe(stripe_id: str, livemode: bool | None) -> str | None:
    """Its page in Stripe's dashboard."""
    kind = _AT_STRIPE.get(stripe_id.partition("_")[0])
    return kind and f"https://dashboard.stripe.com/{'test/' * (livemode is False)}{kind}/{quote(stripe_id, safe='')}"


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), value)
    return "" if value is None else value


def _dates(text: str) -> str:
    """The diagnosis writes times as a terminal wants them."""
    return _STAMP.sub(
        lambda found: f"{int(found[3])} {calendar.month_abbr[int(found[2])]} {found[1]}, {found[4]} UTC", text
    )


def _amount(text: str) -> str:
    """A value as the diagnosis writes it, which may start with a number."""
    return re.sub(r"^\d+(?=$|, )", lambda found: f"{int(found[0]):,}", _dates(text)).replace(", soft", ", then overage")


def _prose(text: str) -> Markup:
    """The diagnosis writes commands between backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(_shown(_dates(text))))))


def _when(time: datetime | None, otherwise: str = "") -> str:
    if time is None:
        return otherwise
    day, hour = _dates(stamp(time)).split(", ")
    return Markup('<time datetime="{}"><span>{},</span> <span>{}</span></time>').format(time.isoformat(), day, hour)


def _ago(time: datetime) -> str:
    ahead = (time - datetime.now(UTC)).total_seconds()
    hours = round(abs(ahead) / 3600)
    length = f"{round(hours / 24)} days" if hours >= 96 else f"{hours} h" if hours >= 6 else span(ahead)
    return f"in {length}" if ahead > 0 else f"{length} ago"


def _number(value: float | None) -> str:
    return "unlimited" if value is None else f"{value:,}"


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("trueup.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    auto_reload=False,
)
templates.filters |= {"prose": _prose, "when": _when, "ago": _ago, "number": _number, "span": span}
templates.filters |= {"dates": _dates, "amount": _amount}
templates.globals.update(url=url, subscription=subscription, at_stripe=_at_stripe, visit=None)


def page(template: str, status: int = 200, /, **values: Any) -> web.Response:
    return web.Response(status=status, text=templates.get_template(template).render(values), content_type="text/html")


def trouble(status: int, message: str, visit: object = None) -> web.Response:
    return page("trouble.html", status, visit=visit, code=status, message=message)
