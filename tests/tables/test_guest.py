"""trueup is a guest in the database: stalls, failovers and a full disk. Each test has a server of its own."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from uuid import uuid4

import asyncpg
import pytest

from runtime.settings import Settings
from tables import operators
from tables.database import Database, Transaction, statement
from tables.errors import DatabaseUnavailableError
from tests.docs.markdown import ROOT
from tests.harness import Stack, until
from tests.servers.killable import Postgres
from trueup.local.stack import install_example

POOL = 3
W = [f"w{number}" for number in range(60)]


@pytest.fixture(scope="module")
async def installed(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("installed")) as postgres:
        await install_example({"DATABASE_URL": postgres.url})
    return postgres.data_dir


@pytest.fixture
async def stack(installed, tmp_path):
    await asyncio.to_thread(subprocess.run, ["cp", "-Rp", installed, tmp_path / "postgres"], check=True)
    (settings := tmp_path / "postgres/postgres.json").write_text(
        json.dumps(json.loads(settings.read_text()) | {"ports": {}})
    )
    with Postgres(tmp_path / "postgres") as postgres:
        async with Stack(postgres.url, tmp_path) as stack:
            stack.postgres, stack.root = postgres, await stack.connect(postgres.superuser_url)
            stack.settings["TRUEUP_POOL_SIZE"] = POOL
            await stack.root.execute("SET synchronous_commit = local")
            await stack.add(*W)
            yield stack


async def configure(stack, setting, value):
    await stack.root.execute(f"ALTER SYSTEM SET {setting} = '{value}'")
    await stack.root.execute("SELECT pg_reload_conf()")
    await until(lambda: stack.root.fetchval("SELECT current_setting($1) = $2", setting, value))


async def post(stack, workspace="w0"):
    subject = {"id": f"sub_{workspace}", "customer": f"cus_{workspace}"}
    event = {"id": f"evt_{uuid4().hex}", "type": "customer.subscription.updated", "data": {"object": subject}}
    return (await stack.post(event))[0]


async def connections(stack):
    return await stack.root.fetch("SELECT pid, wait_event FROM pg_stat_activity WHERE application_name = 'trueup'")


@contextlib.asynccontextmanager
async def a_lock(stack):
    holder = await stack.connect()
    await holder.execute("BEGIN; LOCK trueup.workspaces IN ACCESS EXCLUSIVE MODE")
    yield
    await holder.execute("ROLLBACK")


@contextlib.asynccontextmanager
async def a_missing_standby(stack):
    await configure(stack, "synchronous_standby_names", "nobody")
    yield
    await configure(stack, "synchronous_standby_names", "")


@contextlib.asynccontextmanager
async def frozen_backends(stack):
    """As on a disk that has stopped answering, where not even a cancellation gets through."""
    while True:
        try:
            await stack.root.execute("BEGIN; LOCK trueup.budget; LOCK trueup.config NOWAIT")
            break
        except asyncpg.LockNotAvailableError:  # To wait for the second could be a deadlock.
            await stack.root.execute("ROLLBACK")
    posting = asyncio.create_task(post(stack))  # Beside the tick and a claim.
    await until(lambda: stack.sql.fetchval(f"SELECT count(*) = {POOL} FROM pg_locks WHERE NOT granted"))
    pids = [row["pid"] for row in await connections(stack)]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        await stack.root.execute("ROLLBACK")
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
        await posting


@pytest.mark.parametrize("stall", [a_lock, a_missing_standby, frozen_backends])
async def test_a_stall_never_costs_more_connections_than_the_pool(stack, stall):
    service = await stack.start(TRUEUP_STRIPE_RATE=5, TRUEUP_LEASE_SECONDS=5)
    most = 0

    async def given_up_on_three_pools():
        nonlocal most
        most = max(most, len(await connections(stack)))
        return service.output().count('"level":"warning"') >= 3 * POOL

    async def keep_posting():
        while True:
            await post(stack)
            await asyncio.sleep(0.1)

    async with stall(stack):
        posting = asyncio.create_task(keep_posting())
        await until(given_up_on_three_pools)
        assert (await service.get("/readyz"))[0] == 503
        posting.cancel()
    assert most <= POOL
    assert "Cannot reach Postgres" not in service.output()
    await service.ready()
    assert await post(stack) == 200
    await stack.until("SELECT effective_plan = 'team' FROM trueup.entitlement('w0')")


async def test_a_killed_process_leaves_no_statement_waiting(stack):
    service = await stack.start(TRUEUP_POOL_SIZE=20, TRUEUP_SCAN_SECONDS=1, TRUEUP_EVENTS_SECONDS=1)
    tables = await stack.sql.fetchval(
        "SELECT string_agg('trueup.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'trueup'"
    )
    await stack.settle()
    holder = await stack.connect()
    await until(lambda: locks_all(holder, tables))

    async def waiting():
        return sum(row["wait_event"] == "relation" for row in await connections(stack)) >= 2

    await until(waiting)
    service.kill()

    async def all_gone():
        return not await connections(stack)

    await until(all_gone)


async def locks_all(holder, tables):
    try:
        await holder.execute(f"BEGIN; LOCK {tables} NOWAIT")
    except asyncpg.LockNotAvailableError:
        await holder.execute("ROLLBACK")
        return False
    return True


async def test_whatever_a_service_repeats_has_a_lock_timeout(stack):
    modules = ("sync", "events", "queue", "timers", "scan", "account")
    text = "".join((ROOT / f"tables/{module}.py").read_text() for module in modules)
    of_commands = {"mode", "set_mode", "expected"}
    queries = {*re.findall(r'"([\w.]+)"', text), "trueup.cached_figures"} - of_commands
    functions = {name for query in queries for name in re.findall(r"(trueup\.\w+)\(", statement(query, 0))}
    assert {"trueup.claim_syncs", "trueup.sweep"} <= functions
    query = "SELECT array_to_string(proconfig, ' ') ~ 'lock_timeout' FROM pg_proc WHERE oid = $1::text::regproc"
    assert [function for function in functions if not await stack.sql.fetchval(query, function)] == []


async def test_a_statement_that_is_given_up_on_is_cancelled_and_called_by_its_name(stack):
    async with Database(Settings(DATABASE_URL=stack.url), service=True) as db:
        with pytest.raises(DatabaseUnavailableError, match=r"did not finish a statement in 2 s"):
            await db.fetch("SELECT pg_sleep(600)", (), timeout=2)
        await stack.until("SELECT count(*) = 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        async with db.pool.connection(5) as connection:
            line = connection._transport.get_extra_info("socket")
            assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    async with a_lock(stack):
        ran = await stack.cli("status", DATABASE_URL=f"{stack.url}?statement_timeout=1000")
    assert ran.err.startswith("Error: Postgres: canceling statement due to statement timeout.")


async def test_a_caller_that_queued_behind_a_stall_and_is_still_connecting_names_the_stall(stack):
    async with Database(Settings(DATABASE_URL=stack.url, TRUEUP_POOL_SIZE=2), service=True) as db:
        async with db.pool.connection(60), db.pool.connection(60):
            pass
        await stack.root.execute("BEGIN; LOCK pg_db_role_setting")  # Every new connection reads it.
        calls = [db.fetch("SELECT pg_sleep(600)", (), timeout) for timeout in (1, 1, 2)]
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert "did not finish a statement" in str(error)
        await until(lambda: not db.pool._closing)
        with pytest.raises(DatabaseUnavailableError, match="Cannot reach Postgres: no answer in time"):
            await db.fetch("SELECT 1", (), timeout=0.2)
        await stack.root.execute("ROLLBACK")


async def test_after_a_failover_it_is_not_ready_and_then_finds_the_new_primary(stack, tmp_path):
    old, new = stack.postgres, Postgres(tmp_path / "new")
    await asyncio.to_thread(old.stop)
    await asyncio.to_thread(subprocess.check_call, ["cp", "-a", old.data_dir, new.data_dir])
    new.password = old.password
    await asyncio.to_thread(old.start)
    stack.root = await stack.connect(old.superuser_url)
    both = old.url.replace(f":{old.port}/", f":{old.port},127.0.0.1:{new.port}/")
    service = await stack.start(DATABASE_URL=both)
    await stack.settle()

    await configure(stack, "default_transaction_read_only", "on")
    await until(lambda: refused(stack))
    assert (await service.get("/readyz"))[0] == 503
    with new:
        await service.ready()
        assert [await post(stack, workspace) for workspace in W] == [200] * len(W)
        primary = await stack.connect(new.url)
        await until(lambda: primary.fetchval("SELECT count(plan) = $1 FROM trueup.workspaces", len(W)))


async def refused(stack):
    return await post(stack) == 503


async def test_connections_that_are_left_read_only_are_replaced(stack):
    """As when one address moves to the new primary: only new connections can write."""
    await stack.root.execute("ALTER ROLE trueup SET default_transaction_read_only = on")
    service = stack.spawn("run")
    await until(lambda: "read-only transaction" in service.output())
    assert (await service.get("/readyz"))[0] == 503
    await stack.root.execute("ALTER ROLE trueup RESET default_transaction_read_only")
    await service.ready()
    assert await post(stack) == 200


@pytest.mark.parametrize("table", ["events", "workspaces"])
async def test_a_full_disk_makes_it_not_ready(stack, table):
    gateway = await stack.start("gateway")
    await stack.sql.execute(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE 'could not extend file' USING ERRCODE = 'disk_full'; END $$;"
        f"CREATE TRIGGER no_room BEFORE INSERT OR UPDATE ON trueup.{table} FOR EACH ROW EXECUTE FUNCTION no_room()"
    )
    if table == "workspaces":  # The probe writes no workspace, so it takes a webhook to find this out.
        assert await post(stack) == 503
    status, words = await gateway.get("/readyz")
    assert (status, "disk space" in words) == (503, True)
    await stack.sql.execute("DROP FUNCTION no_room CASCADE")
    await gateway.ready()
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.events") == 0, "a probe leaves nothing behind"


async def test_a_command_that_freezes_before_its_commit_frees_its_rows(stack, monkeypatch):
    fetch, written, freed = Transaction.fetch, asyncio.Event(), asyncio.Event()

    async def frozen(*args):
        rows = await fetch(*args)
        written.set()
        await freed.wait()
        return rows

    monkeypatch.setattr(Transaction, "fetch", frozen)
    command = asyncio.create_task(operators.mark_due(stack.db, ["w0"], urgent=True))
    await written.wait()
    await stack.root.execute("SET lock_timeout = '60s'; SELECT trueup.unlink_customer('w0')")
    freed.set()
    with pytest.raises(DatabaseUnavailableError):
        await command
