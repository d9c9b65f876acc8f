"""Adding credits, taking them back, and listing them."""

from dataclasses import asdict

import click

from billing.catalogue import MOST
from runtime.errors import TrueupError
from tables import balances
from tables.balances import Lot, Receipt
from tables.database import Database
from trueup.cli.arguments import WHEN, When, end_of, id_argument, read_when, reason_option, recipient_of, workspace_of
from trueup.cli.common import SHOWN, json_option, print_json, print_table, say, with_database, workspace_id, yes_option

_AMOUNTS = ("amount", "spent", "taken_back", "expired", "remaining", "debt")


def print_lots(lots: list[Lot]) -> None:
    """A last row for each quota sums those that are not shown."""
    lots = balances.most_telling_first(lots)
    rows: list[tuple[object, ...]] = [
        (lot.quota, lot.key or lot.source, *_sums([lot]), lot.expires_at, lot.at, lot.actor, lot.reason)
        for lot in lots[:SHOWN]
    ]
    for quota in sorted({lot.quota for lot in lots[SHOWN:]}):
        rest = [lot for lot in lots[SHOWN:] if lot.quota == quota]
        rows.append((quota, f"{len(rest):,} more", *_sums(rest), "", "", "", "--json lists them all"))
    print_table(rows, ["quota", "key", *_AMOUNTS, "expires_at", "at", "actor", "reason"])


def _sums(lots: list[Lot]) -> list[str]:
    return [f"{sum(getattr(lot, name) for lot in lots):,}" for name in _AMOUNTS]


def _report(receipt: Receipt, key: str, as_json: bool, done: str) -> None:
    if as_json:
        print_json(asdict(receipt) | {"key": key})
        return
    available = "no end" if receipt.available is None else f"{receipt.available:,}"
    debt = f", and a debt of {receipt.debt:,}" if receipt.debt else ""
    say(f"{done} It has {receipt.credits:,} credits{debt}. Available in all: {available}.")


@click.command("credits")
@id_argument
@json_option
@with_database
async def list_credits(db: Database, any_id: str, as_json: bool) -> None:
    """List a workspace's lots of credits, and what became of each."""
    lots = await balances.lots(db, workspace := await workspace_of(db, any_id))
    if as_json:
        print_json(lots)
    elif lots:
        print_lots(lots)
    else:
        say(f"{workspace} has never had credits.")


@click.command("add-credits")
@id_argument
@click.argument("quota")
@click.argument("amount", type=click.IntRange(1, MOST))
@reason_option
@click.option("--key", type=workspace_id, metavar="KEY", help="Such as a ticket's id. A repeat with it adds nothing.")
@click.option("--payment", metavar="ID", help="A PaymentIntent. They count only while it is paid.")
@click.option("--expires", type=read_when, metavar="WHEN", help=f"By default, never. {WHEN}")
@yes_option
@json_option
@with_database
async def add_credits(
    db: Database,
    any_id: str,
    quota: str,
    amount: int,
    reason: str,
    key: str | None,
    payment: str | None,
    expires: When,
    yes: bool,
    as_json: bool,
) -> None:
    """Give a workspace AMOUNT credits for QUOTA. ID is a workspace's, a customer's or a subscription's."""
    workspace, (end, words) = await recipient_of(db, any_id, yes), await end_of(db, expires)
    key = key or balances.new_key()
    receipt = await balances.add(db, workspace, quota, amount, key, reason, end, payment)
    done = f"{workspace} was given {amount:,} {quota} {words}, under the key {key}."
    done += " They count once Stripe confirms the payment." if payment else ""
    _report(receipt, key, as_json, f"The key {key} had added these already." if receipt.repeated else done)


@click.command("revoke-credits")
@id_argument
@click.argument("quota")
@click.argument("key")
@reason_option
@json_option
@with_database
async def revoke_credits(db: Database, any_id: str, quota: str, key: str, reason: str, as_json: bool) -> None:
    """Take back the credits that were added under KEY. What was spent of them becomes debt."""
    workspace = await workspace_of(db, any_id)
    # In SQL a revocation may come first. By hand, an unknown key is a slip.
    if not any((lot.quota, lot.key) == (quota, key) for lot in await balances.lots(db, workspace)):
        raise TrueupError(f"{workspace} has no credits for {quota} under the key {key}. `trueup credits` lists them.")
    receipt = await balances.revoke(db, workspace, quota, key, reason)
    _report(receipt, key, as_json, f"The credits of {key} {'had been' if receipt.repeated else 'are'} taken back.")


COMMANDS = (list_credits, add_credits, revoke_credits)
