"""The recipes of docs/database.md, each from a database that is in use to an empty one."""

import asyncio
import os
import re
import sys
from pathlib import Path

import asyncpg
import pytest

from tables import migrate
from tests.docs.markdown import ROOT
from tests.harness import PAYING
from tests.usage.support import CATALOGUE, consume, over_limit, table, used
from trueup.local import programs
from trueup.local.service import environment

PAGE = (ROOT / "docs/database.md").read_text()
COLUMNS = "w text, workspace_id varchar(9), archived_at date"
ENFORCE = "SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects', 'archived_at IS NULL')"


def recipe(title):
    return re.search(rf"^#+ {title}\n.*?```\w+\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)[1]


async def shell(source, target, script):
    (source.folder / "plans.toml").write_text(CATALOGUE)
    path = f"{Path(sys.executable).parent}:{programs.find('pg_dump', 'postgresql').parent}:{os.environ['PATH']}"
    env = environment(source.settings) | {"PATH": path, "SOURCE": source.url, "TARGET": target.url}
    process = await asyncio.create_subprocess_exec(
        *("bash", "-e", "-o", "pipefail", "-c", script), cwd=source.folder, env=env, stderr=asyncio.subprocess.PIPE
    )
    errors = (await process.communicate())[1].decode()
    assert (process.returncode, "error" in errors.lower()) == (0, False), errors


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["plain", "partitioned"])
def partitioned(request):
    return request.param


@pytest.fixture
async def source(stack, partitioned):
    """acme pays and has 50 projects. A downgrade has left globex with 5."""
    await stack.sql.execute(
        f"{table('projects', COLUMNS, partitioned)} CREATE INDEX ON projects (workspace_id); {ENFORCE}"
    )
    for workspace, count in (("acme", 50), ("globex", 5)):
        await stack.store(workspace, PAYING)
        await add(stack, workspace, count)
    await stack.store("globex", ("canceled", PAYING[1]))
    await consume(stack.sql, "ever", 7, workspace="acme")
    return stack


async def add(stack, workspace, count):
    await stack.sql.execute(
        "INSERT INTO projects (workspace_id) SELECT $1 FROM generate_series(1, $2)", workspace, count
    )


async def assert_guarded(stack):
    await add(stack, "new", 3)
    with over_limit(attempted=4):
        await add(stack, "new", 1)
    assert await used(stack.sql, "projects", "new") == 3
    assert not await stack.sql.fetch(
        "SELECT * FROM trueup.broken_guards() UNION ALL SELECT problem, '', '', '' FROM trueup.access_faults()"
    )


async def assert_whole(stack):
    counts = [await used(stack.sql, *each) for each in (("projects", "acme"), ("projects", "globex"), ("ever", "acme"))]
    assert (counts, (await stack.plan("acme"))[0]) == ([50, 5, 7], "team")
    await assert_guarded(stack)


async def test_a_test_suites_database(stack, bare_stack):
    await shell(stack, bare_stack, recipe("Your test suite"))
    await bare_stack.sql.execute(f"{table('projects', COLUMNS, False)} {ENFORCE}")
    await assert_guarded(bare_stack)
    assert await migrate.pending(bare_stack.db) == []


async def test_a_structure_with_no_rows(source, bare_stack):
    dump, recovery = recipe("A structure with no rows").split("\n", 1)
    await shell(source, bare_stack, dump)
    with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError, match="Run `trueup migrate`"):
        await add(bare_stack, "new", 1)
    await shell(source, bare_stack, recovery)
    await assert_guarded(bare_stack)
    await bare_stack.add("w")
    await bare_stack.start()
    await bare_stack.settle()
    assert await bare_stack.plan("w") == ("team", "subscribed")


async def test_some_schemas_only(source, bare_stack):
    await shell(source, bare_stack, recipe("Some schemas only"))
    await assert_whole(bare_stack)


@pytest.mark.parametrize("is_set_up", [False, True])
async def test_data_only(source, bare_stack, is_set_up):
    structure, script = recipe("A structure with no rows"), recipe("Data only")
    await shell(source, bare_stack, structure if is_set_up else structure.split("\n")[0])
    if is_set_up:
        await shell(source, bare_stack, script.replace("pg_dump", "pg_dump -N trueup -N trueup_limits"))
        assert await used(bare_stack.sql, "projects", "acme") == 50
        await assert_guarded(bare_stack)
    else:
        await shell(source, bare_stack, script)
        await assert_whole(bare_stack)


async def test_production_to_staging(source, bare_stack):
    await source.sql.execute("""
        UPDATE trueup.config SET livemode = true; INSERT INTO trueup.scan (name) VALUES ('scan');
        INSERT INTO trueup.scan_ranges (name, cursor) VALUES ('scan', 'sub_live');
        INSERT INTO trueup.unlinked_payers VALUES ('c', 's', 'team')
    """)
    await shell(source, bare_stack, recipe("Production to staging"))
    assert not await bare_stack.sql.fetch("SELECT FROM trueup.scan_ranges UNION ALL SELECT FROM trueup.unlinked_payers")
    await bare_stack.start(TRUEUP_SCAN_SECONDS=600)
    await bare_stack.scanned()
    await bare_stack.settle()
    await assert_whole(bare_stack)
    assert await bare_stack.plan("acme") == ("team", "granted")
    assert (await bare_stack.cli("status")).code == 0


async def test_widening_a_column_and_a_backfill(source):
    with pytest.raises(asyncpg.FeatureNotSupportedError) as raised:
        await source.sql.execute("ALTER TABLE projects ALTER workspace_id TYPE varchar(100)")
    assert re.match("cannot alter type of a column used by a (view or rule|function)", raised.value.message)
    await source.sql.execute(recipe("Changing a guarded table"))
    await assert_whole(source)
    await source.sql.execute(recipe("Backfills"))
    assert await used(source.sql, "projects", "globex") == 15


async def test_erasing_and_uninstalling(source):
    await shell(source, source, recipe("Erasing a workspace"))
    assert await source.plan("acme") == ("free", "unlinked")
    await shell(source, source, recipe("Uninstalling"))
    await add(source, "globex", 1)
    assert await source.sql.fetchval("SELECT count(*) FROM projects") == 56
