"""The `trueup` command. Commands import their heavy libraries when they run, so that each starts quickly."""

import contextlib
import logging
import os
import sys
from typing import Any, NoReturn

import click

from runtime.errors import TrueupError
from trueup.cli import (
    adopt,
    cashier,
    changes,
    doctor,
    explain,
    install,
    links,
    local,
    overage,
    plans,
    policy,
    services,
    status,
    sync,
)
from trueup.cli.common import FAILED, print_json, printable, wants_json


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except* TrueupError as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
        logging.shutdown()  # So that the error is the last line.
        if wants_json(ctx):
            print_json({"error": str(error)})
        click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
        raise click.exceptions.Exit(FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="trueup")
def cli() -> None:
    """Keep each workspace's plan in Postgres true to Stripe.

    Settings come from the environment. Exit status: 0 all is well, 1 the command failed, 2 bad usage,
    3 the command ran and found a problem.
    """


_MODULES = (
    local,
    install,
    plans,
    services,
    status,
    explain,
    changes,
    sync,
    doctor,
    links,
    policy,
    cashier,
    overage,
    adopt,
)
for _module in _MODULES:
    for _command in _module.COMMANDS:
        cli.add_command(_command)


def main() -> NoReturn:
    code = 0
    try:
        cli(prog_name="trueup")
    except SystemExit as end:
        code = int(end.code or 0)
    logging.shutdown()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # With the broker away Faust's threads may never end, and the interpreter would wait for them.
    os._exit(code)
