"""One line of JSON for each log entry, ours and the libraries', on standard error."""

import logging
import queue
from logging.handlers import QueueHandler, QueueListener
from typing import Any

import orjson
import structlog

from runtime import metrics
from runtime.settings import Settings

# Stripe's client logs bodies when verbose, aiohttp quotes malformed requests, and aiokafka repeats each failed
# connection ten times a second. trueup logs what they mean instead.
_LIBRARY_LEVELS = {"stripe": logging.ERROR, "aiohttp": logging.CRITICAL, "aiokafka": logging.CRITICAL}
# Faust warns of what an ordinary rebalance interrupts. Our subclasses of its services log under their own module.
_LIBRARY_LEVELS |= dict.fromkeys(("faust", "mode", "streams.private"), logging.ERROR)
_MOST_WAITING_LINES = 20_000
_EXIT_SECONDS = 1
_STANDARD_ERROR = 2


class _Writer(QueueListener):
    """A thread does the writing, so a full disk or a pipe that nobody reads costs lines, and never a webhook."""

    # Not sys.stderr, whose lock it would keep for as long as a write is blocked.
    stream = open(_STANDARD_ERROR, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115

    def handle(self, record: logging.LogRecord) -> None:
        try:
            print(record.msg, file=self.stream, flush=True)
        except OSError:
            metrics.log_lines_lost.inc()


class _Handler(QueueHandler):
    queue: queue.Queue[logging.LogRecord]

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        metrics.log_lines_lost.inc()

    def close(self) -> None:
        """`logging.shutdown` calls this, and so waits a moment for the last lines."""
        with self.queue.all_tasks_done:
            self.queue.all_tasks_done.wait_for(lambda: not self.queue.unfinished_tasks, _EXIT_SECONDS)


def configure_logs(settings: Settings) -> None:
    shared: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso", key="time")]
    render: list[Any] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(lambda entry, **options: orjson.dumps(entry, **options).decode())
        if settings.log_format == "json"
        else structlog.processors.KeyValueRenderer(key_order=["time", "level", "event"]),
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=lambda *_: logging.getLogger("trueup"),
        cache_logger_on_first_use=True,
    )
    handler = _Handler(queue.Queue(_MOST_WAITING_LINES))
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    _Writer(handler.queue).start()
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name, level in (_LIBRARY_LEVELS | {"trueup": logging.DEBUG}).items():
        logging.getLogger(name).setLevel(level)
