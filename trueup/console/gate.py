"""What every request passes before it reaches a page."""

import hmac
from urllib.parse import urlsplit

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from runtime.errors import TrueupError
from tables import account, installation, visitors
from tables.errors import DatabaseUnavailableError, LoginRefusedError
from tables.visitors import NotAdmittedError, Visitor
from trueup.console import acts, rendering, sessions
from trueup.console.sessions import Session
from trueup.console.visit import CONSOLE, BadRequestError, Console, Page, Visit, see_other

log = structlog.get_logger()

PROXY_SECRET = "X-Trueup-Proxy-Secret"
# Sent by the page's script, when nobody has asked for anything.
_BACKGROUND = "X-Background"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Whoever may call this can read every table, as the pages do.
_TO_LOOK = "current_figures"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"


def is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def is_secure(request: web.Request) -> bool:
    public = urlsplit(request.app[CONSOLE].settings.console_url or "")
    return public.scheme == "https" and _host(request) == public.hostname


def cookie_name(request: web.Request) -> str:
    """A browser shares cookies between ports, and with subdomains unless the name has this prefix."""
    return "__Host-trueup" if is_secure(request) else f"trueup-{request.url.port}"


def _host(request: web.Request) -> str | None:
    try:
        return request.url.host
    except ValueError:
        return None


@web.middleware
async def check_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site can point a name of its own at this address, and can have a browser post a form here."""
    public = urlsplit(request.app[CONSOLE].settings.console_url or "//localhost")
    if request.path != "/healthz" and _host(request) not in (*_LOOPBACK, public.hostname):
        advice = "Set TRUEUP_CONSOLE_URL to the address that people use, and have the proxy pass the Host header on."
        return web.Response(status=421, text=f"The console does not answer to this name. {advice}\n")
    if request.method not in ("GET", "HEAD"):
        own = (f"http://{request.host}", f"{public.scheme}://{public.netloc}".lower())
        site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
        if site != "same-origin" if site else origin not in (None, *own):
            return rendering.trouble(403, "This form came from another site, so nothing was done.")
    try:
        return await handler(request)
    except web.HTTPNotFound:
        return rendering.trouble(404, "The console has no such page.")
    except TrueupError as error:
        return rendering.trouble(_status(error), str(error))
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        log.exception("a page failed", path=request.path)
        return rendering.trouble(500, "The console has a fault. Its log has the details, for whoever runs trueup.")


def _status(error: TrueupError) -> int:
    statuses = {NotAdmittedError: 403, BadRequestError: 400, DatabaseUnavailableError: 503}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 500)


async def read_form(request: web.Request) -> dict[str, str]:
    if request.content_type != "application/x-www-form-urlencoded":
        return {}
    try:
        return {name: str(value) for name, value in (await request.post()).items()}
    except (ValueError, LookupError):
        raise BadRequestError("The form could not be read. Go back, and send it again.") from None


async def admit(db: Visitor) -> tuple[visitors.Rights, bool | None]:
    """With Stripe's mode. Asked on each request, so that taking a profile away has its effect at once."""
    async with db.transaction() as transaction:
        rights = await visitors.rights(transaction, [_TO_LOOK, *acts.FUNCTIONS])
        if _TO_LOOK not in rights.functions:
            raise NotAdmittedError(
                f"The role {rights.role} has no profile for the console. Ask whoever runs trueup for `monitoring`, "
                "to look, or for `operator`, to act as well. If it has one, `trueup migrate` has yet to be run."
            )
        await installation.require_current(transaction)
        return rights, await account.mode(transaction)


async def _by_proxy(console: Console, request: web.Request, header: str) -> Session:
    secret, names = console.settings.console_proxy_secret, request.headers.getall(header, [])
    if not (secret and is_same(request.headers.get(PROXY_SECRET, ""), secret.get_secret_value())):
        raise NotAdmittedError("This did not come through your company's sign-in. Use the console's usual address.")
    # A second header is the sender's own, which the proxy should have replaced.
    if len(names) != 1 or not visitors.is_role_name(names[0]):
        raise NotAdmittedError(f"The proxy must name one role, of up to 63 bytes, in the header {header}.")
    if not console.sessions.of(names[0]):
        db = Visitor(console.connections, role=names[0])
        await admit(db)
        if not console.sessions.of(names[0]):
            console.sessions.begin(names[0], db)
    return console.sessions.of(names[0])[0]


def for_staff(page: Page) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        console = request.app[CONSOLE]
        if header := console.settings.console_user_header:
            session = await _by_proxy(console, request, header)
        elif found := console.sessions.find(request.cookies.get(cookie_name(request), "")):
            session = found
        else:
            return _to_sign_in(request)
        form = await read_form(request)
        if request.method == "POST" and not is_same(form.get("csrf", ""), session.csrf):
            raise NotAdmittedError("This form is out of date, so nothing was done. Go back, reload, and try again.")
        if _BACKGROUND not in request.headers:
            session.used = sessions.clock()
        visit = None
        try:
            rights, livemode = await admit(session.db)
            visit = Visit(console, request, session, rights.functions, livemode, form)
            return await page(visit)
        except TrueupError as error:
            if isinstance(error, LoginRefusedError) and not header:
                console.sessions.end(session)
                return _to_sign_in(request)
            return rendering.trouble(_status(error), str(error), visit)

    return handle


def _to_sign_in(request: web.Request) -> web.Response:
    if _BACKGROUND in request.headers:
        return web.Response(status=401)
    if request.method != "GET":
        return see_other("/sign-in?ended=1")
    return see_other(rendering.url("/sign-in", next=None if request.raw_path == "/" else request.raw_path))
