"""An HTTP port that strangers cannot fill.

Nothing is known of a sender until its whole body has come. So at a limit the newcomer is not refused, which would shut
Stripe out; the connection that has kept us waiting longest, or that holds the most, is cut off instead.
"""

import asyncio
import contextlib
import math
import resource
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from runtime import metrics
from runtime.errors import TrueupError

_HEADER_SECONDS = 10
_DRAIN_SECONDS = 5
_UNWIND_TURNS = 10  # Of the loop. aiohttp takes about five to let go of a broken request.
_MOST_CONNECTIONS = 4096


@dataclass(frozen=True)
class Limits:
    share_of_files: float
    bytes_held: int

    def connections(self) -> int:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return _MOST_CONNECTIONS if files < 0 else min(_MOST_CONNECTIONS, int(files * self.share_of_files))


# They leave files for Postgres, Kafka and Stripe. A byte held costs up to four, with aiohttp's copies and what has
# been cut off but not yet freed, so together they take under 64 MB.
WEBHOOKS = Limits(1 / 2, 12_000_000)
ADMIN = Limits(1 / 16, 1_000_000)
CONSOLE = Limits(1 / 4, 2_000_000)


class _Port:
    def __init__(self, limits: Limits) -> None:
        self.lines: dict[_Line, None] = {}  # Whose last answer, or else whose start, is longest ago comes first.
        self.bytes_held = 0
        self._bytes_abandoned = 0
        self._freeing: asyncio.Task[None] | None = None
        self._most_lines = limits.connections()
        self._most_bytes = limits.bytes_held

    def make_room(self) -> None:
        while len(self.lines) > self._most_lines and (line := next(filter(_Line.is_awaited, self.lines), None)):
            line.cut("connections")
        while self.bytes_held > self._most_bytes:
            max(self.lines, key=lambda line: (line.bytes_held > 0 and line.is_awaited(), line.bytes_held)).cut("bytes")

    def abandon(self, count: int) -> None:
        self._bytes_abandoned += count
        if self._bytes_abandoned > self._most_bytes / 2 and (not self._freeing or self._freeing.done()):
            self._freeing = asyncio.create_task(self._free())

    async def _free(self) -> None:
        while self._bytes_abandoned > self._most_bytes / 2:
            self._bytes_abandoned = 0
            for _ in range(_UNWIND_TURNS):
                await asyncio.sleep(0)

    def when_freed(self, pass_on: Callable[[], None]) -> None:
        """Each turn of the loop could otherwise give aiohttp the whole limit again, while it still has the last."""
        if self._freeing and not self._freeing.done():
            self._freeing.add_done_callback(lambda _: self.when_freed(pass_on))
        else:
            pass_on()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(1)
            for line in [line for line in self.lines if line.headers_due < time.monotonic()]:
                line.cut("header_time")


class _Line(asyncio.Protocol):
    """One connection, between its socket and aiohttp."""

    def __init__(self, port: _Port, http: asyncio.Protocol) -> None:
        self.bytes_held = 0
        self.headers_due = time.monotonic() + _HEADER_SECONDS
        self._arrived: list[bytes] = []
        self._request: web.Request | None = None
        self._port = port
        self._http = http

    def is_awaited(self) -> bool:
        """As opposed to waiting for our answer."""
        return self._request is None or not self._request.content.is_eof()

    def begin(self, request: web.Request) -> None:
        self._request, self.headers_due = request, math.inf

    def start_afresh(self) -> None:
        """It may now stay idle, as a proxy's connections do."""
        self._request = None
        if self in self._port.lines:
            self._leave()
            self._port.lines[self] = None

    def cut(self, limit: str) -> None:
        metrics.connections_dropped.labels(limit).inc()
        self._end()
        self._transport.abort()

    def _end(self) -> None:
        self._port.abandon(self.bytes_held - sum(map(len, self._arrived)))
        self._arrived.clear()
        self._leave()

    def _leave(self) -> None:
        self._port.lines.pop(self, None)
        self._port.bytes_held -= self.bytes_held
        self.bytes_held = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        self._port.lines[self] = None
        self._port.make_room()

    def data_received(self, data: bytes) -> None:
        if self._request is None:
            self.headers_due = min(self.headers_due, time.monotonic() + _HEADER_SECONDS)
        self.bytes_held += len(data)
        self._port.bytes_held += len(data)
        # The loop reads every socket before aiohttp gets a turn to let go of anything. So until then the bytes wait
        # here, where a cut frees them at once.
        if not self._arrived:
            asyncio.get_running_loop().call_soon(self._port.when_freed, self._pass_on)
        self._arrived.append(data)
        self._port.make_room()

    def _pass_on(self) -> None:
        if data := b"".join(self._arrived):
            self._arrived.clear()
            self._http.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        self._request = None
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


@web.middleware
async def _track(request: web.Request, handler: Handler) -> web.StreamResponse:
    line = request.transport and request.transport.get_protocol()
    if not isinstance(line, _Line):  # It has been cut off already.
        return web.Response(status=400)
    line.begin(request)
    try:
        response = await handler(request)
    except web.HTTPException as refusal:
        refusal.force_close()
        raise
    finally:
        # A broken body keeps its error, whose traceback would keep the request, with up to a megabyte of headers.
        if error := request.content.exception():
            error.__traceback__ = None
    if response.status == 200:
        line.start_afresh()
    else:
        # Or a stranger could have its count of bytes cleared, with more of them already on the way.
        response.force_close()
    return response


@contextlib.asynccontextmanager
async def listen(app: web.Application, host: str, number: int, setting: str, limits: Limits) -> AsyncIterator[None]:
    app.middlewares.insert(0, _track)
    # The signature covers the bytes as sent, so nothing is decompressed.
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    port, http = _Port(limits), cast(web.Server, runner.server)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        try:
            loop = asyncio.get_running_loop()
            server = await loop.create_server(lambda: _Line(port, http()), host, number, backlog=1024)
        except OSError as error:
            raise TrueupError(
                f"Cannot listen on {host}:{number} ({error.strerror}). Check TRUEUP_HOST and {setting}."
            ) from None
        stack.callback(server.close)
        stack.callback(asyncio.create_task(port.watch()).cancel)
        yield
