"""One line of JSON for each log entry, ours and the libraries', on standard error."""

import logging
import queue
import time
from logging.handlers import QueueListener
from typing import Any, TextIO, cast

import structlog

from runtime import metrics
from runtime.settings import Settings

# Stripe's client logs bodies when verbose, aiohttp quotes malformed requests, and aiokafka repeats each failed
# connection ten times a second. trueup logs what they mean instead.
_LIBRARY_LEVELS = {"stripe": logging.ERROR, "aiohttp": logging.CRITICAL, "aiokafka": logging.CRITICAL}
# Faust warns of what an ordinary rebalance interrupts. Our subclasses of its services log under their own module.
_LIBRARY_LEVELS |= dict.fromkeys(("faust", "mode", "streams.private"), logging.ERROR)
_MOST_WAITING_LINES = 20_000
_MOST_LINES_AT_ONCE = 500
# Waking the thread for each line would cost more than making the line.
_GATHER_SECONDS = 0.05
_EXIT_SECONDS = 1
_STANDARD_ERROR = 2


class _Writer(QueueListener):
    """A file whose lines a thread writes, so a full disk or a pipe that nobody reads costs lines, and no webhook."""

    queue: queue.Queue[str]
    # Not sys.stderr, whose lock it would keep for as long as a write is blocked.
    stream = open(_STANDARD_ERROR, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115

    def __init__(self) -> None:
        super().__init__(queue.Queue(_MOST_WAITING_LINES))
        self._lines: list[str] = []

    def write(self, line: str) -> None:
        try:
            self.queue.put_nowait(line)
        except queue.Full:
            metrics.log_lines_lost.inc()

    def flush(self) -> None:
        """Nobody waits for a line."""

    def handle(self, record: Any) -> None:
        self._lines.append(record)
        if (is_last := self.queue.empty()) or len(self._lines) == _MOST_LINES_AT_ONCE:
            try:
                print(end="".join(self._lines), file=self.stream, flush=True)
            except OSError:
                metrics.log_lines_lost.inc(len(self._lines))
            self._lines.clear()
            time.sleep(_GATHER_SECONDS * is_last)


class _Handler(logging.StreamHandler[_Writer]):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        metrics.log_lines_lost.inc()

    def close(self) -> None:
        """`logging.shutdown` calls this, and so waits a moment for the last lines."""
        lines = self.stream.queue
        with lines.all_tasks_done:
            lines.all_tasks_done.wait_for(lambda: not lines.unfinished_tasks, _EXIT_SECONDS)


def configure_logs(settings: Settings) -> None:
    shared: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso", key="time")]
    render: list[Any] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(separators=(",", ":"))
        if settings.log_format == "json"
        else structlog.processors.KeyValueRenderer(key_order=["time", "level", "event"]),
    ]
    writer = _Writer()
    writer.start()
    structlog.configure(
        processors=[*shared, *render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, writer)),
        cache_logger_on_first_use=True,
    )
    handler = _Handler(writer)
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
