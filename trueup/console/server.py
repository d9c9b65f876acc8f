"""The console's addresses, and running it."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from aiohttp import web

from runtime.settings import Settings
from tables.visitors import Connections
from trueup import listener
from trueup.console import acting, finding, gate, lists, overview, signing_in, workspace
from trueup.console.rendering import templates
from trueup.console.visit import CONSOLE, Console
from trueup.diagnosis import live
from trueup.service import stop_on_signals

log = structlog.get_logger()

_MOST_FORM_BYTES = 256 * 1024
_TIDY_SECONDS = 60
_PAGES = (
    ("GET", "/", overview.show),
    ("POST", "/search", finding.search),  # So that no email is in an address, and so in a proxy's log.
    ("GET", "/search", finding.search),
    ("GET", "/customers", finding.customers),
    ("GET", "/workspace", workspace.show),
    ("GET", "/workspace/stripe", workspace.compare),
    ("GET", "/lists/{name:[a-z]+}", lists.show),
    ("GET", "/lists/{name:[a-z]+}.csv", lists.export),
    ("GET", "/act/{name}", acting.ask),
    ("POST", "/act/{name}", acting.preview),
    ("GET", "/confirm", acting.show),
    ("POST", "/confirm", acting.confirm),
    ("POST", "/sign-out", signing_in.sign_out),
)


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def _application(console: Console) -> web.Application:
    app = web.Application(middlewares=[gate.check_origin], client_max_size=_MOST_FORM_BYTES)
    app[CONSOLE] = console
    app.on_response_prepare.append(gate.add_headers)
    for method, path, page in _PAGES:
        app.router.add_route(method, path, gate.for_staff(page))
    app.router.add_get("/sign-in", signing_in.show)
    app.router.add_post("/sign-in", signing_in.sign_in)
    app.router.add_route("*", "/healthz", _health)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    return app


async def _tidy(console: Console) -> None:
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        console.sessions.forget_ended()
        await console.connections.close_old()


@contextlib.asynccontextmanager
async def running_console(settings: Settings, key: str | None = None) -> AsyncIterator[Console]:
    async with contextlib.AsyncExitStack() as stack:
        connections = Connections(settings)
        stack.push_async_callback(connections.close)
        stripe = await stack.enter_async_context(live.connect(settings)) if settings.api_key else None
        console = Console(settings, connections, stripe, key)
        stack.callback(console.survey.close)
        stack.callback(console.status.close)
        port = (settings.host, settings.console_port, "TRUEUP_CONSOLE_PORT, or --port", listener.CONSOLE)
        await stack.enter_async_context(listener.listen(_application(console), *port))
        stack.callback(asyncio.create_task(_tidy(console)).cancel)
        yield console


async def serve_console(settings: Settings) -> None:
    """Until SIGTERM or SIGINT."""
    stop = stop_on_signals()
    async with running_console(settings):
        # Or the first page would wait for its templates, and a later one for the collector's look at all imports.
        for name in templates.list_templates():
            templates.get_template(name)
        gc.freeze()
        log.info("ready", console=settings.console_url or f"http://{settings.host}:{settings.console_port}")
        await stop.wait()
