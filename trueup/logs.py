"""One line of JSON for each log entry, ours and the libraries', on standard error."""

import logging
import sys
from typing import Any

import orjson
import structlog

from billing.settings import Settings

# Stripe's client logs bodies when verbose, aiohttp quotes malformed requests, and aiokafka repeats each failed
# connection ten times a second. trueup logs what they mean instead.
_LIBRARY_LEVELS = {"stripe": logging.ERROR, "aiohttp": logging.CRITICAL, "aiokafka": logging.CRITICAL}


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
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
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
