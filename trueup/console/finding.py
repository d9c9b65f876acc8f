"""The search box, and the customers that it finds."""

from aiohttp import web

from billing.customers import MOST_FOUND, Matches, is_stripes
from billing.ids import is_name
from billing.reader import ReadError
from runtime.errors import ERROR_ADVICE
from tables import operators
from tables.operators import Identity
from trueup.console.rendering import url
from trueup.console.visit import NO_KEY, BadRequestError, Visit, see_other
from trueup.diagnosis import search as finder

_CAVEATS = {"case": finder.EXACT_CASE, "more": finder.HAS_MORE}


async def search(visit: Visit) -> web.Response:
    text, stripe = visit.form.get("q", "").strip(), visit.console.stripe
    if not is_name(text):
        why = "Give an id or an email, of up to 255 characters, in the box above."
        return visit.page("nothing.html", 400 if text else 200, text=None, why=why)
    email = finder.email_in(text)
    try:
        who = await (operators.identify(visit.db, text) if email else finder.identify(visit.db, text, stripe))
        if who == Identity() and email and stripe:
            return await _by_email(visit, await finder.by_email(visit.db, stripe, email), text)
    except ReadError as error:
        why = f"Stripe could not be asked: {error}. {ERROR_ADVICE[error.kind]}"
        return visit.page("nothing.html", 502, text=None, why=why)
    if who.workspace_id:
        return see_other(url("/workspace", id=who.workspace_id))
    if who.customer_id:
        return see_other(url("/customers", id=who.customer_id))
    is_for_stripe = bool(email or is_stripes(text))
    why = NO_KEY if is_for_stripe and not stripe else ""
    return visit.page("nothing.html", 404, text=text, why=why, may_be_workspace=not is_for_stripe)


async def _by_email(visit: Visit, matches: Matches, text: str) -> web.Response:
    caveats = ["case"] * matches.only_exact_case + ["more"] * matches.has_more
    if matches.customer_ids:
        return see_other(url("/customers", id=matches.customer_ids, caveat=caveats))
    why = " ".join(["No customer at Stripe has that email.", *map(_CAVEATS.__getitem__, caveats)])
    return visit.page("nothing.html", 404, text=text, why=why, may_be_workspace=False)


async def customers(visit: Visit) -> web.Response:
    ids = list(dict.fromkeys(visit.request.query.getall("id", [])))
    if not 0 < len(ids) <= MOST_FOUND or not all(map(is_name, ids)):
        raise BadRequestError(f"This address must have 1 to {MOST_FOUND} customers' ids. Search for them instead.")
    caveats = [words for name, words in _CAVEATS.items() if name in visit.request.query.getall("caveat", [])]
    return visit.page(
        "customers.html",
        customers=await finder.describe(visit.db, visit.console.stripe, ids),
        caveats=caveats + [NO_KEY] * (not visit.console.stripe),
    )
