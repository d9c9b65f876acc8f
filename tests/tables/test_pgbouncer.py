"""Everything, through PgBouncer in transaction mode with fewer server connections than clients."""

import asyncio
import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from tables.database import SQL, statement
from tests.console.support import Desk
from tests.docs.markdown import ROOT
from tests.harness import reaches
from tests.usage.support import CATALOGUE, ISOLATIONS, LAST_UNIT, consume, every_shape, used
from trueup.local.ports import free_port, is_free
from trueup.local.process import Child
from trueup.local.stack import install_example


@pytest.fixture
def pooled(bare_stack):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    direct, port = urlsplit(bare_stack.url), free_port()
    # It refuses to run as root, and pytest's own folders are closed to other users.
    nobody = pwd.getpwnam("nobody")[2:4] if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "users").write_text("".join(f'"{user}" "{direct.password}"\n' for user in ("trueup", "gateway")))
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={direct.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            # Wipes a session after every transaction, so that relying on one fails always and not by chance.
            "server_reset_query_always = 1\n"
        )
        if nobody:
            os.chown(folder, *nobody)
        log = bare_stack.folder / "pgbouncer.log"
        with Child("PgBouncer", [program, f"{folder}/ini"], log=log, env={}, cwd=folder, user=nobody) as bouncer:
            bouncer.wait_until(lambda: not is_free(port), 30, "Read its log.")
            bare_stack.settings["DATABASE_URL"] = bare_stack.url.replace(f":{direct.port}/", f":{port}/")
            yield bare_stack


async def test_installing_importing_syncing_and_limiting(pooled):
    stack, catalogue = pooled, pooled.folder / "plans.toml"
    catalogue.write_text((await stack.cli("plans", "example")).out)
    stack.account.seed(50)
    query = "SELECT n AS workspace_id, 'cus_seed_' || n AS customer_id FROM generate_series(0, 49) AS n"
    for command in (["migrate"], ["plans", "apply", catalogue], ["import", "--query", query]):
        assert (await stack.cli(*command)).code == 0
    services = await stack.start_apart(2, TRUEUP_SCAN_SECONDS=1, TRUEUP_SALES_SCAN_SECONDS=1, TRUEUP_EVENTS_SECONDS=1)
    await stack.settle()
    for number in range(10):
        stack.account.cancel_subscription(f"sub_seed_{number}")
    await stack.settle()
    assert await stack.plans() == {"team": 40, "free": 10}
    await stack.until(
        "SELECT bool_and(succeeded_at IS NOT NULL) FROM trueup.timers WHERE name NOT IN ('topic', 'renewals')"
    )
    for command in (["sync", "7", "--wait"], ["status"], ["doctor"]):
        assert (await stack.cli(*command)).code == 0
    for service in services:
        await reaches(service, "trueup_figures_up")
        assert await service.metric("trueup_db_errors_total") == 0

    clients = [await stack.connect(stack.settings["DATABASE_URL"]) for _ in range(16)]
    await clients[0].execute("CREATE TABLE projects (w int); SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    results = await asyncio.gather(
        *(c.execute("INSERT INTO projects VALUES (7)") for c in clients), return_exceptions=True
    )
    assert [r.sqlstate for r in results if isinstance(r, asyncpg.PostgresError)] == ["TU001"] * 13


@pytest.mark.parametrize("isolation", ISOLATIONS)
async def test_quotas_and_every_shape_of_limit(pooled, isolation):
    stack, url = pooled, pooled.settings["DATABASE_URL"]
    (catalogue := stack.folder / "plans.toml").write_text(CATALOGUE)
    sql = await stack.connect(url)
    await sql.execute((await stack.cli("schema", "--plans", catalogue)).out)
    await sql.execute(every_shape(partitioned=True))
    await sql.execute("SELECT trueup.suspend_limits(); INSERT INTO projects SELECT 'w' FROM generate_series(1, 9)")
    await consume(sql, "ever", 9)
    for before, _, _ in LAST_UNIT.values():
        await sql.execute(f"INSERT INTO {before}")

    async def winners(*statements):
        """There are too few servers for all to hold a snapshot at once, so losers fail in either way."""
        begin = f"BEGIN ISOLATION LEVEL {isolation.replace('_', ' ')}"

        async def racer(statement):
            client = await stack.connect(url)
            try:
                await client.execute(f"{begin}; {statement}; COMMIT")
            except asyncpg.PostgresError as error:
                return error.sqlstate
            finally:
                await client.close()

        states = await asyncio.gather(*(racer(statements[n % len(statements)]) for n in range(16)))
        assert set(states) <= {None, "TU001", "40001"}
        return states.count(None)

    assert await winners("SELECT trueup.consume('w', 'ever')") == 1
    assert await winners("SELECT trueup.consume('w', 'periodic', 1, 'one key')") >= 1
    assert await winners("INSERT INTO projects VALUES ('w')") == 0
    for _, inserts, _ in LAST_UNIT.values():
        assert await winners(*(f"INSERT INTO {insert}" for insert in inserts)) == 1
    counts = [await used(sql, name) for name in ("ever", "periodic", *LAST_UNIT)]
    assert counts == [10, 1, *(limit for *_, limit in LAST_UNIT.values())]


async def test_no_query_makes_the_driver_look_up_a_type(stack):
    """Behind PgBouncer that lookup runs with JIT on, and takes seconds on a busy server."""
    connection = await stack.connect()
    statements = {name: sql for name, sql in SQL.items() if "%" not in sql and sql.count(";") == 1}
    source = "".join(path.read_text() for path in (ROOT / "tables").glob("*.py"))
    for name in re.findall(r'"trueup\.([a-z_]+)"[,)]', source):
        count = await connection.fetchval("SELECT max(pronargs) FROM pg_proc WHERE proname = $1", name)
        statements[name] = statement(f"trueup.{name}", count)
    assert {"heartbeat", "workers", "judge_links", "write_links", "grant_plan"} <= statements.keys()
    for name, sql in statements.items():
        prepared = await connection.prepare(sql)
        for each in (*prepared.get_parameters(), *(column.type for column in prepared.get_attributes())):
            assert each.name == "text[]" or (each.kind, each.schema) == ("scalar", "pg_catalog"), name


async def test_signing_in_to_the_console_and_acting(pooled):
    await install_example({"DATABASE_URL": pooled.url})
    desk = await Desk(pooled).open()
    try:
        for role in ("trueup", "nobody"):
            assert (await (await desk.visitor(role)).sign_in("wrong")).status == 401
        person = await desk.visitor("trueup")
        await person.sign_in(urlsplit(pooled.url).password)
        await person.act("w", "Grant")
    finally:
        await desk.close()
    assert await pooled.plan("w") == ("team", "granted")
