"""`trueup dev` and `trueup sandbox`."""

import asyncio
import contextlib
import json
import secrets
import shlex
from collections.abc import AsyncIterator
from pathlib import Path

import click

from billing.catalogue import Catalogue
from runtime.errors import TrueupError
from runtime.logs import configure_logs
from runtime.settings import Settings, load_settings
from streams.gateway import PATH
from tables import installation, migrate, plans
from tables.database import Database
from trueup.console.server import running_console
from trueup.local.ports import HOST, free_port, is_free
from trueup.local.server import write_private
from trueup.local.stack import EXAMPLE_CATALOGUE, Servers, sandbox_settings
from trueup.sandbox import Sandbox
from trueup.sandbox.stock import stock
from trueup.sandbox.traffic import run_traffic
from trueup.service import serve, stop_on_signals

_PASS_TIME_SECONDS = 2
# Whatever broker the caller's environment describes, it is not the local one.
_NO_BROKER = {
    "KAFKA_BOOTSTRAP_SERVERS": None,
    "KAFKA_SECURITY_PROTOCOL": "PLAINTEXT",
    "KAFKA_SASL_USERNAME": None,
    "KAFKA_SASL_PASSWORD": None,
}
_NO_PROXY = dict.fromkeys(("TRUEUP_CONSOLE_URL", "TRUEUP_CONSOLE_USER_HEADER", "TRUEUP_CONSOLE_PROXY_SECRET"))


async def develop(given: Settings, servers: Servers, catalogue: Catalogue | None, *, infra_only: bool) -> None:
    values = servers.settings() | {"TRUEUP_PORT": str(given.port), "TRUEUP_ADMIN_PORT": str(given.admin_port)}
    webhooks = f"http://{given.host}:{given.port}{PATH}"
    env_file = servers.folder / "env"
    env_file.unlink(missing_ok=True)
    sandbox = None
    console_link = None

    def announce() -> None:
        write_private(env_file, "".join(f"{name}={value}\n" for name, value in values.items()))
        lines = ["", "The servers are ready." if infra_only else "trueup is ready."]
        lines.append(f"  Postgres   {servers.postgres.url.rpartition('@')[2]}")
        which = "no sandbox, since STRIPE_API_KEY is set" if given.api_key else "the sandbox"
        lines.append(f"  Stripe     {values.get('STRIPE_API_BASE', given.api_base)} ({which})")
        if not infra_only:
            lines.append(f"  Console    {console_link}")
            lines.append(f"  Webhooks   {webhooks}")
            lines.append(f"  Metrics    http://{given.host}:{given.admin_port}/metrics")
            lines.append(f"  Transport  {'Apache Kafka' if servers.kafka else 'in-process channel'}")
        lines.append(f"In another shell: set -a; . {shlex.quote(str(env_file))}; set +a")
        if sandbox:
            lines += (
                "To point Stripe's client at the sandbox:",
                "  Node       new Stripe(process.env.STRIPE_API_KEY, "
                f'{{ host: "{sandbox.host}", port: {sandbox.port}, protocol: "http" }})',
                '  Python     stripe.StripeClient(os.environ["STRIPE_API_KEY"], '
                f'base_addresses={{"api": "{sandbox.url}"}})',
            )
        click.echo("\n".join([*lines, "Ctrl-C stops everything.", ""]))

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(env_file.unlink, missing_ok=True)
        if not given.api_key:
            sandbox = await stack.enter_async_context(_kept_sandbox(servers.folder))
            stack.callback(asyncio.create_task(_pass_time(sandbox)).cancel)
            sandbox.webhooks.url = webhooks
            values |= sandbox_settings(sandbox) | {"TRUEUP_SIGNATURE_SCHEME": "stripe"}
        if infra_only:
            stop = stop_on_signals()
            announce()
            await stop.wait()
            return
        settings = load_settings(**_NO_BROKER | values)
        configure_logs(settings)
        async with Database(settings) as db:
            await migrate.migrate(db)
            if catalogue or not await installation.has_catalogue(db):
                preview = await plans.apply(db, catalogue or EXAMPLE_CATALOGUE, force=True)
                if preview.blockers:
                    raise TrueupError("Cannot apply the catalogue: " + "; ".join(preview.blockers))
            if sandbox:
                stock(sandbox.account, await plans.required(db))
        console_link = await _start_console(stack, values)
        await serve(settings, gateway=True, worker=True, on_ready=announce)


async def _start_console(stack: contextlib.AsyncExitStack, values: dict[str, str]) -> str:
    """Returns a link that signs in. Nothing else has to know the port, so another does if the usual one is taken."""
    settings, key = load_settings(**_NO_BROKER | _NO_PROXY | values, TRUEUP_HOST=HOST), secrets.token_urlsafe(24)
    try:
        await stack.enter_async_context(running_console(settings, key))
    except TrueupError:
        settings = settings.model_copy(update={"console_port": free_port()})
        await stack.enter_async_context(running_console(settings, key))
    return f"http://{HOST}:{settings.console_port}/sign-in?key={key}"


def _kept_sandbox(folder: Path) -> Sandbox:
    """With the account, port, key and secret that it had the last time, so that an application's settings stay good."""
    file = folder / "sandbox.json"
    try:
        kept = json.loads(file.read_text()) if file.exists() else {}
    except ValueError:
        raise TrueupError(f"{file} is damaged. Delete it, and the sandbox gets a new key and secret.") from None
    port = kept["port"] if kept.get("port") and is_free(kept["port"]) else free_port()
    if kept.get("port", port) != port:
        click.echo(
            f"Port {kept['port']} is in use, so the sandbox has moved. Give your application the new one.", err=True
        )
    sandbox = Sandbox(HOST, port, False, kept.get("key"), kept.get("secret"), folder / "sandbox.jsonl")
    sandbox.keep_requests = sandbox.webhooks.keep_deliveries = sandbox.account.keep_history = False
    write_private(file, json.dumps({"port": port, "key": sandbox.api_key, "secret": sandbox.webhook_secret}))
    return sandbox


async def _pass_time(sandbox: Sandbox) -> None:
    while True:
        sandbox.account.pass_time()
        await asyncio.sleep(_PASS_TIME_SECONDS)


async def serve_sandbox(settings: Settings, port: int, webhook_url: str | None, customers: int, traffic: float) -> None:
    stop = stop_on_signals()
    async with _listening(settings, port) as sandbox:
        # It may run for weeks.
        sandbox.keep_requests = sandbox.webhooks.keep_deliveries = sandbox.account.keep_history = False
        sandbox.webhooks.url = webhook_url
        sandbox.account.seed(customers)
        # Only what was made up here is printed.
        given = {"STRIPE_API_KEY": settings.api_key, "STRIPE_WEBHOOK_SECRET": settings.webhook_secret}
        for name, value in sandbox_settings(sandbox).items():
            if not given.get(name):
                click.echo(f"{name}={value}")
        async with asyncio.TaskGroup() as tasks:
            ids = [f"cus_seed_{number}" for number in range(customers if traffic else 0)]
            running = [tasks.create_task(_pass_time(sandbox))]
            if traffic:
                running.append(tasks.create_task(run_traffic(sandbox, ids, traffic)))
            await stop.wait()
            for task in running:
                task.cancel()


@contextlib.asynccontextmanager
async def _listening(settings: Settings, port: int) -> AsyncIterator[Sandbox]:
    key = settings.api_key.get_secret_value() if settings.api_key else None
    secret = settings.webhook_secret.get_secret_value().split(",")[0].strip() if settings.webhook_secret else None
    async with contextlib.AsyncExitStack() as stack:
        try:
            sandbox = await stack.enter_async_context(
                Sandbox(settings.host, port, bool(settings.livemode), key, secret)
            )
        except OSError as error:
            raise TrueupError(
                f"Cannot listen on {settings.host}:{port} ({error.strerror}). Try another --port."
            ) from None
        yield sandbox
