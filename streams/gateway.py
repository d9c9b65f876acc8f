"""POST /webhooks/stripe."""

import asyncio
import time

import orjson
import structlog
from aiohttp import web

from runtime import metrics
from streams.intake import Intake
from streams.signatures import SignatureError, Verifier
from tables.errors import DatabaseError
from tables.events import EventOutcome

log = structlog.get_logger()

PATH = "/webhooks/stripe"
MAX_BODY_BYTES = 1 << 20
_BODY_SECONDS = 30


class _RefusedError(Exception):
    def __init__(self, status: int, outcome: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.outcome = outcome


class Gateway:
    def __init__(self, verifier: Verifier, intake: Intake) -> None:
        self._verifier = verifier
        self._intake = intake

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_post(PATH, self._handle)
        app.router.add_route("*", f"/{{other:(?!{PATH[1:]}$).*}}", _not_found)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        began = time.monotonic()
        try:
            outcome = await self._take(request)
            response = _answer(200, {"outcome": outcome})
        except _RefusedError as refusal:
            outcome = refusal.outcome
            log.warning("webhook refused", outcome=outcome, reason=str(refusal.__cause__ or refusal))
            response = _answer(refusal.status, {"outcome": outcome, "error": str(refusal)})
        metrics.webhooks.labels(outcome).inc()
        metrics.webhook_seconds.observe(time.monotonic() - began)
        return response

    async def _take(self, request: web.Request) -> str:
        body = await _read_body(request)
        try:
            self._verifier.verify(request.headers, body)
            outcome = await self._intake.accept(orjson.loads(body))
        except SignatureError as error:
            raise _RefusedError(400, "bad_signature", str(error)) from None
        except orjson.JSONDecodeError:
            outcome = EventOutcome.MALFORMED
        except DatabaseError as error:
            raise _RefusedError(503, "unavailable", "the event could not be stored; send it again") from error
        if outcome is EventOutcome.MALFORMED:
            raise _RefusedError(400, outcome.value, "the body is not a Stripe event")
        return outcome.value


async def _read_body(request: web.Request) -> bytes:
    """`request.read` would hold an unfinished body twice over, and keep it after an error."""
    parts: list[bytes] = []
    size = 0
    try:
        # A length that is announced is refused without waiting for the body.
        if (request.content_length or 0) <= MAX_BODY_BYTES:
            # Most bodies have arrived already, and a timer for each would cost more than reading it.
            async with asyncio.timeout(None if request.content.is_eof() else _BODY_SECONDS):
                while size <= MAX_BODY_BYTES:
                    parts.append(await request.content.readany())
                    if not parts[-1]:
                        return b"".join(parts)
                    size += len(parts[-1])
    except Exception:  # aiohttp raises many kinds for a broken body, and their text may quote it.
        raise _RefusedError(400, "malformed", "the body did not arrive whole") from None
    finally:
        parts.clear()
    raise _RefusedError(413, "too_large", "the body is over 1 MiB")


async def _not_found(_: web.Request) -> web.Response:
    return _answer(404, {"error": f"webhooks go to POST {PATH}"})


def _answer(status: int, body: dict[str, str]) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), headers={"Content-Type": "application/json"})
