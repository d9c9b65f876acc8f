"""`run`, `gateway` and `worker`."""

from collections.abc import Coroutine
from typing import Any

import click
import uvloop

from runtime.settings import load_settings


def run_service(service: Coroutine[Any, Any, None]) -> None:
    """Unlike asyncio.run, does not wait afterwards for Faust's tasks, which can ignore cancellation."""
    uvloop.new_event_loop().run_until_complete(service)


def _serve(*, gateway: bool, worker: bool) -> None:
    from runtime.logs import configure_logs
    from trueup.service import serve

    settings = load_settings()
    configure_logs(settings)
    run_service(serve(settings, gateway=gateway, worker=worker))


@click.command()
def run() -> None:
    """Run a gateway and a worker in one process."""
    _serve(gateway=True, worker=True)


@click.command()
def gateway() -> None:
    """Take in webhooks."""
    _serve(gateway=True, worker=False)


@click.command()
def worker() -> None:
    """Read Stripe and store plans."""
    _serve(gateway=False, worker=True)


COMMANDS = (run, gateway, worker)
