"""A mailer that congratulates each `upgrade` must not write to customers who were only imported."""

import time

import pytest

from tests.feed.support import Reader
from tests.harness import PAYING

BUSINESS, ENDED = ("active", "price_business_monthly"), ("canceled", "price_team_monthly")
CATALOGUE = """
[plans.free]
[plans.team]
prices = ["price_team_monthly"]
[plans.business]
prices = ["price_business_monthly"]
"""


@pytest.fixture
async def reader(stack):
    assert (await stack.apply(CATALOGUE, force=True)).applied
    return Reader(stack)


async def imported(stack, plan=None):
    query = "SELECT 'w' AS workspace_id, 'cus_' || md5('w') AS customer_id" + (f", '{plan}' AS plan" if plan else "")
    ran = await stack.cli("import", "--query", query)
    assert ran.code == 0, ran


async def told(reader):
    return [row[1:] for row in await reader.news("effective_plan")]


@pytest.mark.parametrize("plan", ["team", None])
@pytest.mark.parametrize("feed_keeps_up", [True, False])
async def test_an_existing_payer_is_no_upgrade_until_it_buys_something(stack, reader, plan, feed_keeps_up):
    await imported(stack, plan)
    if feed_keeps_up:
        assert await told(reader) == [("same", plan or "free")]
    for _ in range(2):
        await stack.store("w", PAYING)
    assert await told(reader) == [("same", "team")]
    for subscription, row in (
        (ENDED, ("downgrade", "free")),
        (PAYING, ("upgrade", "team")),
        (BUSINESS, ("upgrade", "business")),
    ):
        await stack.store("w", subscription)
        assert await told(reader) == [row]


@pytest.mark.parametrize(("found", "row"), [([BUSINESS], ("upgrade", "business")), ([], ("downgrade", "free"))])
async def test_a_first_read_that_corrects_the_import_says_so(stack, reader, found, row):
    await imported(stack, "team")
    await told(reader)
    await stack.store("w", *found)
    assert await told(reader) == [row]


@pytest.mark.parametrize("was_read", [True, False])
async def test_a_purchase_after_the_import_is_an_upgrade(stack, reader, was_read):
    await imported(stack)
    if was_read:
        await stack.store("w")
    await told(reader)
    # Once a read has found nothing, Stripe's clock does not matter.
    created = int(time.time()) + (-60 if was_read else 1)
    item = {"price": "price_team_monthly", "product": "prod_team", "quantity": 1}
    await stack.read("w", [{"id": "sub_w", "status": "active", "created": created, "items": [item]}])
    assert await told(reader) == [("upgrade", "team")]


async def test_nor_is_a_second_import_or_one_of_a_workspace_that_the_feed_knows(stack, reader):
    await stack.sql.execute("SELECT trueup.grant_plan('w', 'team', 'why'), trueup.revoke_plan('w', 'team')")
    assert await told(reader) == [("same", "free")]
    for plan in ("team", "business"):
        await imported(stack, plan)
        assert await told(reader) == [("same", plan)]


async def test_a_grant_a_new_link_and_the_end_of_a_lapse_are_upgrades_as_ever(stack, reader):
    await imported(stack, "team")
    await told(reader)
    for call, row in (
        ("grant_plan('w', 'business', 'why')", ("upgrade", "business")),
        ("revoke_plan('w', 'business')", ("downgrade", "team")),
    ):
        await stack.sql.execute(f"SELECT trueup.{call}")
        assert await told(reader) == [row]

    await stack.store("w", PAYING)
    await stack.age(days=4)
    assert await told(reader) == [("downgrade", "free")]
    await stack.store("w", PAYING)
    assert await told(reader) == [("upgrade", "team")]

    await stack.sql.execute("SELECT trueup.unlink_customer('w')")
    await told(reader)
    await stack.store("w", PAYING)
    assert await told(reader) == [("upgrade", "team")]
