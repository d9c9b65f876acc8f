"""What commands share: the database, `--json`, exit codes and safe output."""

import asyncio
import contextlib
import functools
import json
import re
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

import click
import orjson
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from billing.ids import is_name
from runtime.errors import TrueupError
from runtime.settings import load_settings
from tables import installation
from tables.database import Database
from trueup.diagnosis.times import stamp

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

FAILED = 1
FOUND_A_PROBLEM = 3
# How much of a long list is printed. JSON has all of it.
SHOWN = 20

_JSON = "trueup.json"
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")


def _note_json(ctx: click.Context, _: click.Parameter, value: bool) -> bool:
    ctx.meta[_JSON] = value
    return value


json_option = click.option("--json", "as_json", is_flag=True, callback=_note_json, help="Print JSON.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


def confirm(yes: bool, question: str = "This cannot be undone. Go on?") -> None:
    # Within a command's event loop, Ctrl-C would only be noted, and the question would go on waiting.
    noting = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if not yes:
            click.confirm(printable(question), abort=True, err=True)
    except click.Abort:
        raise TrueupError("Nothing was changed. To go on without being asked, add --yes.") from None
    finally:
        signal.signal(signal.SIGINT, noting)


def wants_json(ctx: click.Context) -> bool:
    return bool(ctx.meta.get(_JSON))


@contextlib.asynccontextmanager
async def current_database() -> AsyncIterator[Database]:
    async with Database(load_settings()) as db:
        await installation.require_current(db)
        yield db


def with_database(command: Callable[Concatenate[Database, P], Coroutine[Any, Any, int | None]]) -> Callable[P, None]:
    """Run an async command on a database whose schema is current. What it returns is the exit status."""

    async def run(*args: P.args, **kwargs: P.kwargs) -> int | None:
        async with current_database() as db:
            return await command(db, *args, **kwargs)

    @functools.wraps(command)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        click.get_current_context().exit(asyncio.run(run(*args, **kwargs)) or 0)

    return wrapper


def workspace_id(value: str) -> str:
    if not is_name(value):
        raise click.BadParameter("an id has 1 to 255 characters of text")
    return value


def printable(value: object) -> str:
    """Ids and reasons are other people's text, and must not steer the terminal or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))


def say(line: str = "", **style: Any) -> None:
    click.secho(printable(line), **style)


def heading(title: str) -> None:
    say()
    say(title, bold=True)


def tell(line: str) -> None:
    """Progress, which is no part of a command's answer."""
    say(line, err=True)


def patience_option(default: int) -> Callable[[F], F]:
    return click.option(
        "--timeout",
        "patience",
        type=click.FloatRange(min=0),
        default=default,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for transactions that are in the way. Nobody else waits meanwhile.",
    )


def say_rest(total: int) -> None:
    if total > SHOWN:
        say(f"  and {total - SHOWN:,} more; --json lists them all")


def json_text(value: object, option: int = 0) -> str:
    """JSON lets characters that steer a terminal stand as they are, so those are escaped here."""
    text = orjson.dumps(value, option=option).decode()
    return _NOT_ASCII.sub(lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1], text)


def print_json(value: object) -> None:
    click.echo(json_text(value, orjson.OPT_INDENT_2))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: str = "  ") -> None:
    """Never wraps or cuts a cell, so that ids can be copied and searched for."""
    cells = [list(map(_cell, row)) for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.secho(indent + line.rstrip(), dim=bool(header) and number == 0)


def _cell(value: object) -> str:
    return stamp(value) if isinstance(value, datetime) else printable("-" if value is None else value)


def progress() -> Progress:
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
