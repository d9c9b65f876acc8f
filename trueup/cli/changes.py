"""`changes`: the feed."""

import asyncio
from collections.abc import Iterator
from typing import Any

import click
import orjson

from tables import feed
from tables.database import Database
from tables.feed import Change
from trueup.cli.common import json_option, json_text, say, tell, with_database
from trueup.diagnosis.times import stamp

_POLL_SECONDS = 0.5


@click.command()
@click.option("--after", type=click.IntRange(0, 2**63 - 1), metavar="ID", help="Start after this id.")
@click.option("--follow", is_flag=True, help="Go on printing new changes, until interrupted.")
@json_option
@with_database
async def changes(db: Database, after: int | None, follow: bool, as_json: bool) -> None:
    """Print the feed, oldest first, a line for each change. With --json each line is an object."""
    while True:
        rows = await feed.changes(db, after)
        for row in rows:
            if as_json:
                click.echo(json_text(row))
            else:
                meaning = f"  [{row.what_happened}]" if row.what_happened else ""
                say(f"{row.id}  {stamp(row.at)}  {row.workspace_id}  {_describe(row)}{meaning}")
            after = row.id
        if len(rows) < feed.BATCH:
            if not follow:
                break
            await asyncio.sleep(_POLL_SECONDS)
    if after is None:
        tell("The feed is empty. A running worker writes it.")


def _describe(change: Change) -> str:
    old, new = change.old, change.new
    if new is None:
        return "forgotten"
    if change.kind == "quota":
        return f"quota {new['name']} reached {new['threshold']}%: {new['used']:,} of {new['included']:,}"
    if change.kind == "window":
        return (
            f"window of {new['quota']} closed at {new['ends_at']}: {new['overage']:,} overage, of {new['used']:,} used"
        )
    if change.kind == "credits" and new["event"] == "low":
        return f"{new['quota']} fell below {new['threshold']:,}: {new['available']:,} available"
    if change.kind == "credits":
        return f"{new['units']:,} credits for {new['quota']} {new['event'].replace('_', ' ')}: {new['key']}"
    if old is None:
        return f"first seen on {new['effective_plan']} ({new['reason']})"
    plan = new["effective_plan"]
    head = (
        f"still {plan}" if plan == old["effective_plan"] else f"{change.direction}, {old['effective_plan']} to {plan}"
    )
    return "; ".join([head, *_differences(old | {"effective_plan": plan}, new)])


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{name}.{each}" for each in _differences(before, after))
        elif before != after or (name in old) != (name in new):
            yield f"{name} = {after if isinstance(after, str) else orjson.dumps(after).decode()}"


COMMANDS = (changes,)
