"""The peers: installed at the versions pinned beside this file, into trueup's cache, and pointed at the sandbox."""

import asyncio
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from benchmarks.system import System
from trueup.local import cache, programs
from trueup.local.ports import HOST, free_port
from trueup.local.process import Child, Command, run
from trueup.local.stack import sandbox_settings

_HERE = Path(__file__).parent


class SyncEngine(System):
    """One Node process with the library's pool of ten connections."""

    ROWS = """
        SELECT s.id, s.status::text, i.quantity
        FROM stripe.subscriptions AS s JOIN stripe.subscription_items AS i ON i.subscription = s.id
        WHERE s.id = ANY ($1) AND s.customer = ANY ($2)
    """
    PERIOD_ENDS = "SELECT subscription, current_period_end FROM stripe.subscription_items"

    def __init__(self, folder: Path, customers: int, refetch: bool) -> None:
        super().__init__(folder, customers)
        self._refetch = refetch

    @staticmethod
    def version() -> str:
        pinned = json.loads((_HERE / "package.json").read_text())["dependencies"]["@supabase/stripe-sync-engine"]
        node = subprocess.check_output([programs.find("node", "nodejs"), "--version"], text=True).strip()
        return f"@supabase/stripe-sync-engine {pinned} on Node {node.removeprefix('v')}"

    async def start(self) -> None:
        node, npm = programs.find("node", "nodejs"), programs.find("npm", "nodejs")
        install: Command = [npm, "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
        home = _installed("sync-engine", "package.json", lambda _: [install], path=node.parent)
        port = free_port()
        env = sandbox_settings(self.sandbox) | {
            # Its migrations hand a function to the role `postgres`.
            "DATABASE_URL": self.postgres.superuser_url,
            "NODE_ENV": "production",
            "NODE_PATH": str(home / "node_modules"),
            "PORT": str(port),
            "REFETCH": "1" if self._refetch else "",
        }
        server = Child("sync-engine", [node, _HERE / "sync_engine.cjs"], log=self.folder / "server.log", env=env)
        self.processes.append(server)
        self.webhook_url = f"http://{HOST}:{port}/"
        await self.until(lambda: "ready" in server.output(), "sync-engine to start")


class DjStripe(System):
    """gunicorn with a worker for each core, 32 threads each, lasting connections and no middleware."""

    ROWS = """
        SELECT id, stripe_data ->> 'status' AS status, (stripe_data #>> '{items,data,0,quantity}')::integer AS quantity
        FROM djstripe_subscription WHERE id = ANY ($1) AND customer_id = ANY ($2)
    """

    @staticmethod
    def version() -> str:
        pinned = dict(line.split("==") for line in (_HERE / "requirements.txt").read_text().split())
        return f"dj-stripe {pinned['dj-stripe']} on Django {pinned['Django']}"

    async def start(self) -> None:
        home = _installed(
            f"dj-stripe-python{platform.python_version()}",
            "requirements.txt",
            lambda home: [[sys.executable, "-m", "venv", "."], [home / "bin/pip", "install", "-r", "requirements.txt"]],
        )
        port, endpoint = free_port(), str(uuid4())
        env = sandbox_settings(self.sandbox) | {
            "DATABASE_URL": self.postgres.url,
            "ENDPOINT_UUID": endpoint,
            "HOME": str(self.folder),
        }
        log = self.folder / "server.log"
        # In a thread, because the set-up reads the sandbox, which this loop serves.
        await asyncio.to_thread(
            run,
            "Setting up dj-stripe",
            [home / "bin/python", _HERE / "djstripe_site.py"],
            log=log,
            env=env,
            next_step="Fix the cause, or leave it out with --systems.",
        )
        # Each thread holds a connection, and Postgres has 300.
        workers = min(len(os.sched_getaffinity(0)), 8)
        options = [f"--bind={HOST}:{port}", f"--workers={workers}", "--threads=32", "--keep-alive=300", "--preload"]
        command: Command = [home / "bin/gunicorn", *options, f"--pythonpath={_HERE}", "djstripe_site"]
        self.processes.append(Child("dj-stripe", command, log=log, env=env, cwd=self.folder))
        self.webhook_url = f"http://{HOST}:{port}/webhook/{endpoint}/"
        await self.until(lambda: self.processes[0].output().count("Booting worker") == workers, "dj-stripe to start")


def _installed(name: str, pins: str, steps: Callable[[Path], list[Command]], path: Path | None = None) -> Path:
    """The cache's folder for these pins. `path` goes in front of the installer's PATH."""

    def fill(home: Path, lock: int) -> None:
        print(f"Installing {name} into {home} (first use only)", file=sys.stderr)
        shutil.copy(_HERE / pins, home)
        env = os.environ | {"PATH": os.pathsep.join([*([str(path)] if path else []), *os.get_exec_path()])}
        for step in steps(home):
            run(
                f"Installing {name}",
                step,
                log=home / "install.log",
                next_step="Check the network, or leave this peer out with --systems.",
                env=env,
                cwd=home,
                pass_fds=[lock],
            )

    return cache.entry(f"{name}-{hashlib.sha256((_HERE / pins).read_bytes()).hexdigest()[:8]}", fill)
