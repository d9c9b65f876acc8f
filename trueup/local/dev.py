"""`trueup dev` and `trueup sandbox`."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator

import click

from billing.catalogue import Catalogue
from runtime.errors import TrueupError
from runtime.logs import configure_logs
from runtime.settings import Settings, load_settings
from streams.gateway import PATH
from tables import installation, migrate, plans
from tables.database import Database
from trueup.local.server import write_private
from trueup.local.stack import EXAMPLE_CATALOGUE, Servers, sandbox_settings
from trueup.sandbox import Sandbox
from trueup.sandbox.traffic import run_traffic
from trueup.service import serve, stop_on_signals

# Whatever broker the caller's environment describes, it is not the local one.
_NO_BROKER = {
    "KAFKA_BOOTSTRAP_SERVERS": None,
    "KAFKA_SECURITY_PROTOCOL": "PLAINTEXT",
    "KAFKA_SASL_USERNAME": None,
    "KAFKA_SASL_PASSWORD": None,
}


async def develop(given: Settings, servers: Servers, catalogue: Catalogue | None, *, infra_only: bool) -> None:
    values = servers.settings() | {"TRUEUP_PORT": str(given.port), "TRUEUP_ADMIN_PORT": str(given.admin_port)}
    webhooks = f"http://{given.host}:{given.port}{PATH}"
    env_file = servers.folder / "env"
    env_file.unlink(missing_ok=True)

    def announce() -> None:
        write_private(env_file, "".join(f"{name}={value}\n" for name, value in values.items()))
        lines = ["", "The servers are ready." if infra_only else "trueup is ready."]
        lines.append(f"  Postgres   {servers.postgres.url.rpartition('@')[2]}")
        which = "no sandbox, since STRIPE_API_KEY is set" if given.api_key else "sandbox; starts with no customers"
        lines.append(f"  Stripe     {values.get('STRIPE_API_BASE', given.api_base)} ({which})")
        if not infra_only:
            lines.append(f"  Webhooks   {webhooks}")
            lines.append(f"  Metrics    http://{given.host}:{given.admin_port}/metrics")
            lines.append(f"  Transport  {'Apache Kafka' if servers.kafka else 'in-process channel'}")
        lines.append(f"In another shell: set -a; . {shlex.quote(str(env_file))}; set +a")
        click.echo("\n".join([*lines, "Ctrl-C stops everything.", ""]))

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(env_file.unlink, missing_ok=True)
        sandbox = None
        if not given.api_key:
            sandbox = await stack.enter_async_context(Sandbox())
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
                _stock(sandbox, await plans.required(db))
        await serve(settings, gateway=True, worker=True, on_ready=announce)


def _stock(sandbox: Sandbox, catalogue: Catalogue) -> None:
    """Gives the sandbox each price that the catalogue names, and one for each product: price_NAME for prod_NAME."""
    account = sandbox.account
    prices = [id_ for offer in catalogue.offers for id_ in offer.prices]
    products = [id_ for offer in catalogue.offers for id_ in offer.products]
    for id_ in catalogue.ignored:
        (products if id_.startswith("prod_") else prices).append(id_)
    wanted = dict.fromkeys(prices) | {f"price_{id_.removeprefix('prod_')}": id_ for id_ in products}
    with account.quietly():
        for price, product in wanted.items():
            if not account.prices.find(price):
                yearly = any(word in price.lower() for word in ("year", "annual"))
                account.create_price(price, product, interval="year" if yearly else "month")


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
            changing = tasks.create_task(run_traffic(sandbox, ids, traffic)) if traffic else None
            await stop.wait()
            if changing:
                changing.cancel()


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
