"""Running on one machine with no accounts: `demo`, `dev` and `sandbox`."""

from pathlib import Path

import click

from runtime.settings import load_settings
from trueup.cli.services import run_service

_kafka_option = click.option("--kafka", is_flag=True, help="Carry wake-ups through a real Apache Kafka.")


@click.command()
@_kafka_option
def demo(kafka: bool) -> None:
    """Show what trueup does, on a throwaway Postgres and the Stripe sandbox."""
    from trueup.local.demo import tell_story
    from trueup.local.stack import local_servers

    with local_servers(None, kafka=kafka) as servers:
        run_service(tell_story(servers))


@click.command()
@_kafka_option
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the database and the sandbox here. Without it, both go when trueup stops.",
)
@click.option("--plans", type=click.Path(path_type=Path), help="The catalogue to apply, in place of the example.")
@click.option("--infra-only", is_flag=True, help="Start the servers alone: no schema, gateway or worker.")
def dev(kafka: bool, data_dir: Path | None, plans: Path | None, infra_only: bool) -> None:
    """Run trueup on a local Postgres, with the Stripe sandbox unless STRIPE_API_KEY is set.

    Once all is ready, the settings are in the file `env` in the data directory.
    """
    from billing.catalogue_file import read_catalogue
    from trueup.local.dev import develop
    from trueup.local.stack import local_servers

    if plans and infra_only:
        raise click.UsageError("--infra-only creates no schema, so it cannot apply --plans.")
    settings = load_settings()
    if settings.api_key and not infra_only:
        settings.require("webhook_secret")
    catalogue = read_catalogue(plans) if plans else None
    with local_servers(data_dir, kafka=kafka) as servers:
        run_service(develop(settings, servers, catalogue, infra_only=infra_only))


@click.command()
@click.option(
    "--port", default=12111, show_default=True, type=click.IntRange(0, 65535), help="It binds to TRUEUP_HOST."
)
@click.option("--webhook-url", help="Where to send signed webhooks.")
@click.option("--customers", default=0, type=click.IntRange(min=0), help="Start with cus_seed_0 and so on, all paying.")
@click.option("--traffic", default=0.0, type=click.FloatRange(min=0), help="Random changes to them, a second.")
def sandbox(port: int, webhook_url: str | None, customers: int, traffic: float) -> None:
    """Run the Stripe sandbox alone. It uses STRIPE_API_KEY and STRIPE_WEBHOOK_SECRET, or makes them up."""
    from trueup.local.dev import serve_sandbox

    if traffic and not customers:
        raise click.UsageError("--traffic needs --customers.")
    run_service(serve_sandbox(load_settings(), port, webhook_url, customers, traffic))


COMMANDS = (demo, dev, sandbox)
