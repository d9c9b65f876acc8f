"""Everything, through PgBouncer in transaction mode with fewer server connections than clients."""

import asyncio
import os
import pwd
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.harness import reaches
from trueup.local.ports import free_port, is_free
from trueup.local.process import Child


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
    services = await stack.start_apart(2, TRUEUP_SCAN_SECONDS=1, TRUEUP_EVENTS_SECONDS=1)
    await stack.settle()
    for number in range(10):
        stack.account.cancel_subscription(f"sub_seed_{number}")
    await stack.settle()
    assert await stack.plans() == {"team": 40, "free": 10}
    await stack.until("SELECT bool_and(succeeded_at IS NOT NULL) FROM trueup.timers")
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
