"""`link` and `unlink`: saying by hand which Stripe customer pays for a workspace."""

import click

from runtime.errors import TrueupError
from runtime.settings import load_settings
from tables import operators, reports
from tables.database import Database
from tables.operators import Identity
from trueup.cli.arguments import id_argument, read_reason, recipient_of, workspace_of
from trueup.cli.common import confirm, json_option, print_json, say, tell, with_database, workspace_id, yes_option
from trueup.diagnosis import live, search

_reason_option = click.option(
    "--reason", type=read_reason, metavar="TEXT", default="by hand", help="Why; kept in the history."
)


@click.command()
@click.argument("any_id", metavar="WORKSPACE", type=workspace_id)
@click.argument("customer", type=workspace_id)
@_reason_option
@yes_option
@json_option
@with_database
async def link(db: Database, any_id: str, customer: str, reason: str, yes: bool, as_json: bool) -> None:
    """Link a workspace to the Stripe customer who pays for it, and have it synced.

    If either is linked to another, it asks before it removes that link. With STRIPE_API_KEY, it first checks that
    Stripe has the customer.
    """
    if any_id.startswith("cus_") and not customer.startswith("cus_"):
        raise click.UsageError("Give the workspace first, and then the customer.")
    if search.email_in(customer):
        raise TrueupError("Give the customer's id, and not an email. `trueup explain` with the email lists the ids.")
    workspace = await recipient_of(db, any_id, yes)
    if (settings := load_settings()).api_key:
        async with live.connect(settings) as stripe:
            search.require_linkable(await search.describe_one(db, stripe, customer))
    others = {
        (await operators.link_of(db, workspace_id=workspace)),
        (await operators.link_of(db, customer_id=customer)),
    } - {Identity(workspace), Identity(None, customer), Identity(workspace, customer)}
    for other in others:
        tell(await _loss(db, str(other.workspace_id)))
    if others:
        confirm(yes, "Remove that, and make the new link?")
    await operators.link(db, workspace, customer, reason, may_replace=bool(others))
    if as_json:
        print_json({"workspace_id": workspace, "customer_id": customer, "removed": list(others)})
    else:
        say(f"{workspace} is linked to {customer}. It gets its plan with the sync that was asked for.")


@click.command()
@id_argument
@_reason_option
@yes_option
@json_option
@with_database
async def unlink(db: Database, any_id: str, reason: str, yes: bool, as_json: bool) -> None:
    """Remove a workspace's link, and so the plan that it pays for. It changes nothing at Stripe.

    ID is a workspace's, a customer's or a subscription's.
    """
    workspace = await workspace_of(db, any_id)
    if not (await operators.link_of(db, workspace_id=workspace)).customer_id:
        raise TrueupError(f"{workspace} is linked to no customer. Check the id with `trueup explain`.")
    tell(await _loss(db, workspace))
    confirm(yes, "Remove that link?")
    customer = await operators.unlink(db, workspace, reason)
    row = await reports.entitlement(db, workspace)
    if as_json:
        print_json(row)
    else:
        say(f"{workspace} is no longer linked to {customer}. It is on {row.effective_plan} ({row.reason}).")


async def _loss(db: Database, workspace: str) -> str:
    row = await reports.entitlement(db, workspace)
    return f"{workspace} is linked to {row.customer_id}, which gives it {row.synced_plan}."


COMMANDS = (link, unlink)
