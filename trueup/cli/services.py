"""`run`, `gateway`, `worker` and `console`."""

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


@click.command()
@click.option(
    "--port", type=click.IntRange(1, 65535), help="In place of TRUEUP_CONSOLE_PORT, which is 9465 by default."
)
def console(port: int | None) -> None:
    """Serve the support console. People sign in with their own Postgres role and password.

    DATABASE_URL need only name the server and the database. With STRIPE_API_KEY, the console also finds emails and
    compares with Stripe.
    """
    from runtime.logs import configure_logs
    from trueup.console.server import serve_console

    settings = load_settings(**{"TRUEUP_CONSOLE_PORT": port} if port else {})
    configure_logs(settings)
    run_service(serve_console(settings))


COMMANDS = (run, gateway, worker, console)
