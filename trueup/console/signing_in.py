"""Signing in with a Postgres role and its password, or by the link that `trueup dev` prints."""

import re

import structlog
from aiohttp import web

from runtime.errors import TrueupError
from tables import visitors
from tables.errors import DatabaseUnavailableError, LoginRefusedError
from tables.pool import Login
from tables.visitors import Visitor
from trueup.console import gate, rendering
from trueup.console.sessions import PAUSE_SECONDS
from trueup.console.visit import CONSOLE, Visit, see_other

log = structlog.get_logger()

# A browser takes // or /\ for the start of another site's address.
_is_own_page = re.compile(r"/(?:[a-z][!-~]*)?").fullmatch


def _form(request: web.Request, status: int = 200, error: str | None = None, role: str = "") -> web.Response:
    if request.app[CONSOLE].settings.console_user_header:
        return see_other("/")
    return rendering.page("sign_in.html", status, error=error, role=role, next=request.query.get("next"))


async def show(request: web.Request) -> web.Response:
    console = request.app[CONSOLE]
    if "key" not in request.query:
        ended = "Your session had ended, so that form did nothing. Sign in, and fill it in again."
        return _form(request, error=ended if "ended" in request.query else None)
    if not (console.key and gate.is_same(request.query["key"], console.key)):
        return _form(request, 403, "That link is out of date. Use the one that `trueup dev` printed last.")
    return await _let_in(request, Visitor(console.connections))


async def sign_in(request: web.Request) -> web.Response:
    console, form = request.app[CONSOLE], await gate.read_form(request)
    if console.settings.console_user_header:
        return see_other("/")
    role, address = form.get("role", "").strip()[:100], _address(request)
    if not console.attempts.begin(role, address):
        advice = f"Wait for up to {PAUSE_SECONDS // 60} minutes, and try again."
        return _form(request, 429, f"Too many sign-ins have failed. {advice}", role)
    try:
        response = await _let_in(
            request, await visitors.log_in(console.connections, Login(role, form.get("password", "")))
        )
    except LoginRefusedError:
        log.warning("a sign-in failed", address=address)  # Not the role: people type their password there.
        return _form(request, 401, "Postgres does not accept that role with that password.", role)
    except DatabaseUnavailableError as error:
        log.warning("cannot sign anybody in", error=str(error))
        response = _form(request, 503, "Postgres cannot be reached. Try again, or tell whoever runs trueup.", role)
    except TrueupError as error:
        return _form(request, 403, str(error), role)
    console.attempts.take_back(role, address)
    return response


def _address(request: web.Request) -> str:
    """Behind a proxy, everybody has its address. It adds the one that it saw to the end of this header."""
    forwarded = request.headers.getall("X-Forwarded-For", []) if request.app[CONSOLE].settings.console_url else []
    return forwarded[-1].rpartition(",")[2].strip()[:64] if forwarded else str(request.remote)


async def _let_in(request: web.Request, db: Visitor) -> web.Response:
    rights, _ = await gate.admit(db)
    session = request.app[CONSOLE].sessions.begin(rights.role, db)
    log.info("signed in", role=session.role, address=_address(request))
    wanted = request.query.get("next", "/")
    response = see_other(wanted if _is_own_page(wanted) else "/")
    # Lax, so that a link in a ticket opens its page.
    secure = gate.is_secure(request)
    response.set_cookie(gate.cookie_name(request), session.id, httponly=True, samesite="Lax", secure=secure)
    return response


async def sign_out(visit: Visit) -> web.Response:
    visit.console.sessions.end(visit.session)
    response = see_other("/sign-in")
    response.del_cookie(gate.cookie_name(visit.request), secure=gate.is_secure(visit.request))
    return response
