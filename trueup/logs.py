"""One line of JSON for each log entry, ours and the libraries', on standard error."""

import contextlib
import functools
import logging
import os
import queue
import threading
import time
from typing import Any, TextIO, cast

import orjson
import structlog

from billing import metrics
from billing.settings import Settings

# Stripe's client logs bodies when verbose, aiohttp quotes malformed requests, and aiokafka repeats each failed
# connection ten times a second. trueup logs what they mean instead.
_LIBRARY_LEVELS = {"stripe": logging.ERROR, "aiohttp": logging.CRITICAL, "aiokafka": logging.CRITICAL}
_MOST_WAITING_LINES = 20_000
_GATHER_SECONDS = 0.005
_EXIT_SECONDS = 1
_STANDARD_ERROR = 2


class _Outlet:
    """Standard error, written by a thread. A full disk or a pipe that nobody reads costs lines, and never a webhook."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[str | threading.Event] = queue.SimpleQueue()
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()

    def write(self, line: str) -> None:
        if self._lines.qsize() < _MOST_WAITING_LINES:
            self._lines.put(line)
        else:
            metrics.log_lines_lost.inc()

    def flush(self) -> None:
        """Callers do this after each line, and must not wait."""

    def drain(self) -> None:
        self._lines.put(written := threading.Event())
        written.wait(_EXIT_SECONDS)

    def _keep_writing(self) -> None:
        is_cut = False  # Whether the last write ended within a line, which the next must not continue.
        while True:
            lines = [self._lines.get(), *(self._lines.get() for _ in range(self._lines.qsize()))]
            text = "\n" * is_cut + "".join(line for line in lines if isinstance(line, str))
            data, done = text.encode(errors="backslashreplace"), 0
            with contextlib.suppress(OSError):
                while done < len(data):
                    done += os.write(_STANDARD_ERROR, data[done:])
            metrics.log_lines_lost.inc(data.count(b"\n", max(done, is_cut)))
            if done:
                is_cut = not data.endswith(b"\n", 0, done)
            for line in lines:
                if isinstance(line, threading.Event):
                    line.set()
            time.sleep(_GATHER_SECONDS)


_outlet = functools.cache(_Outlet)


class _Handler(logging.StreamHandler[_Outlet]):
    def close(self) -> None:
        """`logging.shutdown` calls this, and so waits a moment for the last lines."""
        self.stream.drain()


def configure_logs(settings: Settings) -> None:
    shared: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso", key="time")]
    render: list[Any] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(lambda entry, **options: orjson.dumps(entry, **options).decode())
        if settings.log_format == "json"
        else structlog.processors.KeyValueRenderer(key_order=["time", "level", "event"]),
    ]
    structlog.configure(
        processors=[*shared, *render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _outlet())),
        cache_logger_on_first_use=True,
    )
    handler = _Handler(_outlet())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name, level in _LIBRARY_LEVELS.items():
        logging.getLogger(name).setLevel(level)
