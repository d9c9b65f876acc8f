"""The admin port: /metrics, /healthz and /readyz."""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from runtime import metrics
from tables import installation, reports
from tables.database import Database
from tables.errors import DatabaseError


class Admin:
    def __init__(self, db: Database) -> None:
        self.not_ready: str | None = "starting"
        self.is_alive: Callable[[], bool] = lambda: True
        self._db = db

    def application(self) -> web.Application:
        app = web.Application()
        # Any method: some load balancers probe with HEAD or OPTIONS.
        app.router.add_route("*", "/metrics", self._metrics)
        app.router.add_route("*", "/healthz", self._health)
        app.router.add_route("*", "/readyz", self._readiness)
        app.router.add_route("*", "/{other:.*}", _not_found)
        return app

    async def _health(self, _: web.Request) -> web.Response:
        # Never a dependency's health: a restart would not bring Postgres back.
        return _verdict(None if self.is_alive() else "the worker's loops have stopped turning")

    async def _readiness(self, _: web.Request) -> web.Response:
        try:
            if not self.not_ready:
                await installation.require_writable(self._db)
        except DatabaseError as error:
            return _verdict(str(error))
        return _verdict(self.not_ready)

    async def _metrics(self, _: web.Request) -> web.Response:
        try:
            metrics.show_figures(await reports.cached_figures(self._db))
        except DatabaseError:
            metrics.show_figures(None)
        self._db.pool.report()
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


async def _not_found(_: web.Request) -> web.Response:
    return web.Response(status=404, text="Try /metrics, /healthz or /readyz.\n")


def _verdict(problem: str | None) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")
