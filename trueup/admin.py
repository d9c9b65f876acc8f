"""The admin port: /metrics, /healthz and /readyz."""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from billing import metrics
from tables.database import Database, DatabaseError

_FIGURES_SECONDS = 8


class Admin:
    def __init__(self, db: Database) -> None:
        self.not_ready: str | None = "starting"
        self.is_alive: Callable[[], bool] = lambda: True
        self._db = db

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return await self._metrics()
        if request.path == "/healthz":
            # Never a dependency's health: a restart would not bring Postgres back.
            return _verdict(None if self.is_alive() else "the worker's loops have stopped turning")
        if request.path == "/readyz":
            return _verdict(self.not_ready or await self._database_problem())
        return web.Response(status=404, text="Try /metrics, /healthz or /readyz.\n")

    async def _database_problem(self) -> str | None:
        try:
            await self._db.fetch("mode", timeout=2)
        except DatabaseError as error:
            return str(error)
        return None

    async def _metrics(self) -> web.Response:
        try:
            metrics.show_figures(await self._db.value("cached_figures", timeout=_FIGURES_SECONDS))
        except DatabaseError:
            metrics.show_figures(None)
        self._db.report_pool()
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _verdict(problem: str | None) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")
