"""The guides' examples, run from top to bottom as a reader would.

In SQL, `-- As app:` starts a block for that role, and `-- gives:` or `-- fails:` follows the statement that it judges.
"""

import re
import shlex
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.docs.markdown import ROOT, blocks

FILES = {"toml": "plans.toml", "csv": "links.csv"}


async def follow(stack, page, after_block=None):
    """Returns the number of results and errors that were checked."""
    owner, checked = await stack.connect(), 0
    for language, text in blocks(ROOT / "docs" / page, "sql", "sh", *FILES):
        if language == "sql":
            checked += await run_sql(await as_app(stack) if text.startswith("-- As app:") else owner, text)
        elif language == "sh":
            for line in text.splitlines():
                await run_command(stack, line)
        else:
            (stack.folder / FILES[language]).write_text(text)
        if after_block:
            await after_block(text)
    return checked


async def as_app(stack):
    parts = urlsplit(stack.url)
    return await stack.connect(parts._replace(netloc=f"app:change-me@{parts.hostname}:{parts.port}").geturl())


async def run_sql(connection, text):
    statements = re.findall(r"(.*?);(?:\n-- (gives|fails): ([^\n]*))?", text, re.DOTALL)
    for statement, verdict, expected in statements:
        if verdict == "fails":
            with pytest.raises(asyncpg.PostgresError) as raised:
                await connection.execute(statement)
            assert raised.value.sqlstate == expected, statement
        else:
            rows = await connection.fetch(statement)
            assert not verdict or [", ".join(map(str, row)) for row in rows] == [expected], statement
    return sum(bool(verdict) for _, verdict, _ in statements)


async def run_command(stack, line):
    command, _, target = line.partition(" > ")
    program, *words = shlex.split(command, comments=True)
    ran = await stack.cli(*(stack.folder / word if word in FILES.values() else word for word in words))
    assert (program, ran.code) == ("trueup", 0), f"{line}\n{ran.out}{ran.err}"
    if target:
        (stack.folder / target.split()[0]).write_text(ran.out)


async def test_the_integration_guide(bare_stack):
    stack = bare_stack
    stack.account.create_subscription(stack.account.create_customer("cus_acme"))
    stack.account.create_customer("cus_globex")

    async def start_once_installed(block):
        if "plans apply" in block:
            await stack.start()

    assert await follow(stack, "integration.md", start_once_installed) == 4
    await stack.settle()
    assert await stack.plan("globex") == ("free", "no_subscription")


async def test_the_sql_reference(stack):
    assert await follow(stack, "sql.md") == 10
    page = (ROOT / "docs/sql.md").read_text()
    described = re.findall(r"^\| `(\w+)` \| `(?:text|jsonb|timestamptz|bigint)` \|", page, re.MULTILINE)
    assert described == list(await stack.entitlement("any"))


async def test_the_catalogue_page(stack):
    await follow(stack, "catalogue.md")
    await stack.store("w", ("past_due", "price_business", 10))
    assert (await stack.entitlement("w"))["limits"] == {"members": 15, "projects": None}


async def test_the_commands_page(stack):
    await follow(stack, "commands.md")
    assert [change["cause"] for change in await stack.history("acme")] == ["override", "override_ended"]
    assert (await stack.entitlement("umbrella"))["synced_plan"] == "team"


async def test_the_stripe_page(stack):
    await follow(stack, "stripe.md")
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.extensions") == 2
