"""POST /webhooks/stripe."""

import asyncio
import time

import orjson
import structlog
from aiohttp import web

from billing import metrics
from streams.intake import Intake
from streams.signatures import SignatureError, Verifier
from tables.database import DatabaseError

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

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path != PATH:
            return _answer(404, {"error": f"webhooks go to POST {PATH}"})
        if request.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"})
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

    async def _take(self, request: web.BaseRequest) -> str:
        body = await _read_body(request)
        try:
            self._verifier.verify(request.headers, body)
            outcome = await self._intake.accept(orjson.loads(body))
        except SignatureError as error:
            raise _RefusedError(400, "bad_signature", str(error)) from None
        except orjson.JSONDecodeError:
            outcome = "malformed"
        except DatabaseError as error:
            raise _RefusedError(503, "unavailable", "the event could not be stored; send it again") from error
        if outcome == "malformed":
            raise _RefusedError(400, outcome, "the body is not a Stripe event")
        return outcome


async def _read_body(request: web.BaseRequest) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            # A low-level aiohttp server leaves this to its handler, and curl waits for it before a large body.
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            while max(len(body), request.content_length or 0) <= MAX_BODY_BYTES:
                if not (chunk := await request.content.readany()):
                    return body
                body += chunk
    except Exception:  # aiohttp raises many kinds for a broken body, and their text may quote it.
        raise _RefusedError(400, "malformed", "the body did not arrive whole") from None
    raise _RefusedError(413, "too_large", "the body is over 1 MiB")


def _answer(status: int, body: dict[str, str]) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), headers={"Content-Type": "application/json"})
