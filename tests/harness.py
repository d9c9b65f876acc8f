"""One installation under test: a database, a sandbox, and trueup's own processes."""

import asyncio
import contextlib
import fcntl
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import timedelta
from operator import itemgetter
from urllib.parse import urlsplit
from uuid import uuid4

import aiohttp
import asyncpg

from billing.catalogue_file import parse_catalogue
from runtime.settings import Settings
from tables import access, plans, sync
from tables.database import Database
from tables.queue import Priority
from tests.forking import launcher
from trueup.local.process import Child
from trueup.local.service import Service, environment
from trueup.local.stack import sandbox_settings
from trueup.sandbox import Sandbox, sign

PAYING = ("active", "price_team_monthly")


async def until(look, what="the condition", timeout=90):
    """Poll until `look()` gives something true, and return it. The deadline only ends a test that has hung."""
    began = time.monotonic()
    while True:
        found = look()
        if found := (await found if inspect.isawaitable(found) else found):
            return found
        waited = time.monotonic() - began
        assert waited < timeout, f"gave up waiting for {what}"
        await asyncio.sleep(min(0.03 + waited / 10, 0.25))  # A look may be a whole scrape.


async def reaches(service, name, value=1, **labels):
    """Wait until a process's metric is at least `value`."""

    async def look():
        return await service.metric(name, **labels) >= value

    await until(look, f"{name} {labels} to reach {value}")


@contextlib.contextmanager
def made_once(tmp_path_factory, name):
    """A path that all pytest processes share. They enter in turn, so the first can fill it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with (shared / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield shared / name


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Stack:
    """Scans and catch-up are off and the budget is high unless a test says otherwise, so each repair has one cause."""

    def __init__(self, database_url, folder):
        self.url = database_url
        self.folder = folder
        self.services = []
        self._has_gateway_role = False

    async def __aenter__(self):
        self._exits = contextlib.AsyncExitStack()
        self.stripe = await self._exits.enter_async_context(Sandbox())
        self.account, self.faults, self.webhooks = self.stripe.account, self.stripe.faults, self.stripe.webhooks
        self.settings = {
            "DATABASE_URL": self.url,
            "TRUEUP_STRIPE_RATE": 1000,
            "TRUEUP_SWEEP_SECONDS": 0.5,
            "TRUEUP_SCAN_SECONDS": 0,
            "TRUEUP_SALES_SCAN_SECONDS": 0,
            "TRUEUP_EVENTS_SECONDS": 0,
            **sandbox_settings(self.stripe),
        }
        self.db = await self._exits.enter_async_context(Database(Settings(DATABASE_URL=self.url)))
        self.sql = await asyncpg.create_pool(self.url, min_size=0, max_size=20, init=_read_json)
        self._exits.callback(self.sql.terminate)
        self.http = await self._exits.enter_async_context(aiohttp.ClientSession())
        return self

    async def __aexit__(self, *_):
        for service in self.services:
            service.kill()
            # pytest shows this when a test has failed.
            troubles = [line for line in service.output().splitlines() if '"level":"info"' not in line][:50]
            print(
                f"--- {service.name}: all but info", *troubles, "--- and its last lines", service.output(4000), sep="\n"
            )
        await self._exits.aclose()

    def use_kafka(self, kafka):
        self.settings |= {
            "KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap_servers,
            "TRUEUP_TOPIC": f"test.{uuid4().hex[:12]}",
            "TRUEUP_TOPIC_PARTITIONS": 4,
        }

    async def admit_gateways(self):
        """From now on, gateways connect as the role `gateway`, which has that profile and the owner's password."""
        if not await self.sql.fetchval("SELECT true FROM pg_roles WHERE rolname = 'gateway'"):
            await self.sql.execute(f"CREATE ROLE gateway LOGIN PASSWORD '{urlsplit(self.url).password}'")
        await access.grant(self.db, "gateway", access.Profile.GATEWAY)
        self._has_gateway_role = True

    def spawn(self, role, python=None, **settings):
        """Start a process without waiting for it. Webhooks go to the last gateway started."""
        if role == "gateway" and self._has_gateway_role and not python:
            settings.setdefault("DATABASE_URL", self.settings["DATABASE_URL"].replace("//trueup:", "//gateway:"))
        settings, log = self.settings | settings, self.folder / f"{role}-{len(self.services)}.log"
        service = Service(role, settings, log, python, launcher(settings))
        self.services.append(service)
        if role != "worker":
            self.webhooks.url = service.webhook_url
        return service

    def spawn_command(self, *args):
        command = [sys.executable, "-m", "trueup", *map(str, args)]
        log = self.folder / f"{args[0]}-{len(self.services)}.log"
        self.services.append(
            Child(
                f"trueup {args[0]}",
                command,
                log=log,
                env=environment(self.settings),
                launch=launcher(self.settings),
            )
        )
        return self.services[-1]

    async def start(self, role="run", **settings):
        if role == "gateway" and not settings.get("python"):
            await self.admit_gateways()
        service = self.spawn(role, **settings)
        await service.ready()
        return service

    async def start_apart(self, workers=1, **settings):
        """A gateway and workers, each in a process of its own. On Kafka, waits until they share the partitions."""
        if not settings.get("python"):
            await self.admit_gateways()
        services = [self.spawn(role, **settings) for role in ("gateway", *["worker"] * workers)]
        for service in services:
            await service.ready()
        if "KAFKA_BOOTSTRAP_SERVERS" in self.settings:
            await self.consuming(*services[1:])
            await reaches(services[0], "trueup_kafka_connected")
        return services

    async def consuming(self, *workers):
        async def shared():
            owned = [len(await worker.samples("trueup_kafka_lag_records")) for worker in workers]
            return all(owned) and sum(owned) == self.settings["TRUEUP_TOPIC_PARTITIONS"]

        await until(shared, "the workers to share the partitions")

    async def cli(self, *args, python=None, **settings):
        command, settings = [python or sys.executable, "-P", "-m", "trueup", *map(str, args)], self.settings | settings
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = launcher(settings)(
                command, env=environment(settings), stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
            try:
                while process.poll() is None:
                    await asyncio.sleep(0.01)
            finally:
                process.kill()
            ran = Ran(
                process.returncode,
                *(os.pread(file.fileno(), file.seek(0, os.SEEK_END), 0).decode() for file in (out, err)),
            )
        assert "Traceback" not in ran.err, ran.err
        return ran

    async def post(self, payload, headers=None):
        """Send a webhook, signed by Stripe unless given headers. Returns the status and the outcome."""
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        if headers is None:
            headers = {"Stripe-Signature": sign(body, self.stripe.webhook_secret)}
        async with self.http.post(self.webhooks.url, data=body, headers=headers) as response:
            return response.status, (await response.json())["outcome"]

    async def apply(self, catalogue, **options):
        return await plans.apply(self.db, parse_catalogue(catalogue), **options)

    async def role(self, profile=None):
        """A new login role, with one of trueup's profiles. Returns its name and its URL."""
        name, parts = f"role_{uuid4().hex[:12]}", urlsplit(self.url)
        await self.sql.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
        if profile:
            await access.grant(self.db, name, access.Profile(profile))
        return name, parts._replace(netloc=f"{name}:{name}@{parts.hostname}:{parts.port}").geturl()

    async def connect(self, url=None):
        connection = await asyncpg.connect(url or self.url, statement_cache_size=0)
        await _read_json(connection)
        self._exits.callback(connection.terminate)
        return connection

    async def link(self, workspace, customer=None):
        return await self.sql.fetchval("SELECT trueup.link_customer($1, $2)", workspace, customer or f"cus_{workspace}")

    async def add(self, *workspaces, status="active", **subscription):
        """Link each workspace W to a new cus_W which has, quietly and unless `status` is None, a sub_W."""
        with self.account.quietly():
            for workspace in workspaces:
                customer = self.account.create_customer(f"cus_{workspace}")
                if status:
                    self.account.create_subscription(customer, status=status, id=f"sub_{workspace}", **subscription)
        await self.sql.execute("SELECT trueup.link_customer(w, 'cus_' || w) FROM unnest($1::text[]) AS w", workspaces)

    async def store(self, workspace, *subscriptions):
        """Link and sync a workspace with no process running. Each subscription is (status, price[, quantity])."""
        said = [
            {"id": f"sub_{n}", "status": status, "created": n, "items": [_item(*item)]}
            for n, (status, *item) in enumerate(subscriptions)
        ]
        await self.read(workspace, said)

    async def read(self, workspace, said, dates=None):
        """As if a worker had read this from Stripe."""
        await self.sql.execute("SELECT trueup.link_customer($1, 'cus_' || md5($1))", workspace)
        await self.sql.execute("SELECT trueup.drain_inbox(100)")
        await self.sql.execute("UPDATE trueup.workspaces SET due_at = now() WHERE workspace_id = $1", workspace)
        (claim,) = await sync.claim(self.db, [workspace], Priority.URGENT, 1e6, 30)
        result = sync.Result(workspace, claim.customer_id, claim.token, said, dates=dates or {})
        (finished,) = await sync.finish(self.db, [result], 3600)
        assert finished.outcome in ("changed", "unchanged")

    async def settle(self):
        """Wait until no work is unfinished, but for that of stuck workspaces.

        That includes the feed, which would otherwise merge a test's next change with its last.
        """
        await self.webhooks.idle()
        query = """
            SELECT NOT EXISTS (SELECT FROM trueup.workspaces WHERE due_at IS NOT NULL AND failures < 8)
               AND NOT EXISTS (SELECT FROM trueup.inbox) AND NOT EXISTS (SELECT FROM trueup.lot_changes)
               AND NOT EXISTS (SELECT FROM trueup.unread WHERE kind <> 'payer' OR due_at < now() + '1 minute')
               AND NOT EXISTS (SELECT FROM trueup.feed_backlog WHERE stage <> 'topic' AND since IS NOT NULL)
        """
        await self.until(query)

    async def scanned(self):
        """Wait until an account scan has completed, and return its summary."""
        await self.until("SELECT succeeded_at FROM trueup.timers WHERE name = 'scan'")
        return await self.sql.fetchval("SELECT state FROM trueup.timers WHERE name = 'scan'")

    async def until(self, query, *args):
        return await until(lambda: self.sql.fetchval(query, *args), query)

    async def entitlement(self, workspace):
        return dict(await self.sql.fetchrow("SELECT * FROM trueup.entitlement($1)", workspace))

    async def details(self, workspace, *columns):
        """The whole row, one column's value, or several columns' values."""
        row = dict(await self.sql.fetchrow("SELECT * FROM trueup.entitlement_details($1)", workspace))
        return itemgetter(*columns)(row) if columns else row

    async def plan(self, workspace):
        """The effective plan and the reason for it."""
        row = await self.entitlement(workspace)
        return row["effective_plan"], row["reason"]

    async def plans(self):
        """How many workspaces have each effective plan."""
        return dict(await self.sql.fetch("SELECT effective_plan, count(*) FROM trueup.entitlements GROUP BY 1"))

    async def row(self, workspace):
        return dict(await self.sql.fetchrow("SELECT * FROM trueup.workspaces WHERE workspace_id = $1", workspace))

    async def queued(self, workspace):
        return dict(await self.sql.fetchrow("SELECT * FROM trueup.queue WHERE workspace_id = $1", workspace))

    async def skip_the_wait(self, workspace):
        """As if its back-off had run out."""
        await self.sql.execute(
            "WITH due AS (UPDATE trueup.workspaces SET due_at = now() WHERE workspace_id = $1) "
            "UPDATE trueup.queue SET wake_at = now(), retry_at = now() WHERE workspace_id = $1",
            workspace,
        )

    async def history(self, workspace):
        rows = await self.sql.fetch("SELECT * FROM trueup.history WHERE workspace_id = $1 ORDER BY id", workspace)
        return [dict(row) for row in rows]

    async def age(self, *workspaces, **duration):
        """Move the last sync of these workspaces, or of all, into the past."""
        query = """
            WITH aged AS (
                UPDATE trueup.workspaces AS w SET synced_at = (SELECT at FROM trueup.last_sync(w)) - $1::interval
                WHERE workspace_id = ANY ($2) OR $2::text[] = '{}'
                RETURNING w.workspace_id
            )
            INSERT INTO trueup.unconfirmed SELECT workspace_id, '-infinity' FROM aged, trueup.listing
            ON CONFLICT (workspace_id) DO UPDATE SET confirmed_at = excluded.confirmed_at
        """
        await self.sql.execute(query, timedelta(**duration), workspaces)

    def reads(self, customer=None):
        return [r for r in self.stripe.requests if r.method == "GET" and customer in (None, r.customer)]


def _item(price, quantity=1):
    return {"price": price, "product": "prod_" + price.split("_")[1], "quantity": quantity}


async def _read_json(connection):
    await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
