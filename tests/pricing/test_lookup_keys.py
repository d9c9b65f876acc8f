"""One catalogue for test mode and live mode, whose prices share only their lookup keys."""

import pytest

from billing.catalogue_file import parse_catalogue
from runtime.errors import TrueupError
from tests.harness import until

BY_KEYS = """
ignore = ["donation"]
[plans.free]
limits = { projects = 3 }
[plans.team]
lookup_keys = ["team_monthly"]
limits = { projects = 100 }
[plans.business]
extends = "team"
lookup_keys = ["business"]
[addons.pack]
lookup_keys = ["pack"]
limits = { projects = 10 }
"""


@pytest.fixture
async def stack(stack):
    assert (await stack.apply(BY_KEYS)).applied
    for number, key in enumerate(("team_monthly", "business", "pack", "donation")):
        stack.account.create_price(f"price_{number}", lookup_key=key)
    return stack


async def synced(stack, *workspaces):
    for workspace in workspaces:
        await stack.sql.execute("SELECT trueup.request_sync($1)", workspace)
    await stack.settle()


async def test_keys_give_plans_and_addons_and_are_ignored_as_prices_are(stack):
    await stack.start()
    await stack.add("w", prices={"price_0": 1, "price_2": 2})
    await stack.add("donor", prices=["price_3"])
    await stack.settle()
    has = await stack.details("w")
    assert (has["effective_plan"], has["limits"], has["price_id"]) == ("team", {"projects": 120}, "price_0")
    assert has["period_end"] > has["period_start"]
    assert await stack.plan("donor") == ("free", "inactive")
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.unknown_prices") == 0
    assert (await stack.cli("doctor")).code == 0


async def test_old_subscribers_keep_their_plan_when_the_key_moves_to_a_new_price(stack):
    await stack.start()
    await stack.add("old", prices=["price_0"])
    await stack.settle()
    stack.account.create_price("price_dearer", lookup_key="team_monthly")
    stack.account.update_price("price_0", lookup_key="team_monthly_2026")
    await stack.add("new", prices=["price_dearer"])
    await stack.add("linked_late", prices=["price_0"])
    await synced(stack, "old")
    assert await stack.plans() == {"team": 3}


async def test_a_key_that_one_read_shows_reaches_everyone_on_that_price(stack):
    await stack.start()
    await stack.add("a", "b", prices=["price_plain"])
    await stack.settle()
    assert await stack.plan("b") == ("free", "unknown_price")
    for key, plan in (("team_monthly", "team"), ("business", "business")):
        stack.account.update_price("price_plain", lookup_key=key)
        await synced(stack, "a")

        async def both_have_it(plan=plan):
            return await stack.plans() == {plan: 2}

        await until(both_have_it)
    assert len(stack.reads("cus_b")) == 1
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.unknown_prices") == 0


async def test_prices_are_replaced_by_their_keys_only_once_those_have_been_seen(stack):
    by_prices = BY_KEYS.replace('lookup_keys = ["team_monthly"]', 'prices = ["price_0"]')
    await stack.apply(by_prices)
    stack.account.update_price("price_0", lookup_key=None)
    worker = await stack.start()
    await stack.add("w", prices=["price_0"])
    await stack.settle()
    worker.kill()

    stack.account.update_price("price_0", lookup_key="team_monthly")
    refused = await stack.apply(BY_KEYS)
    assert (refused.applied, "list both until the next account scan" in " ".join(refused.harms)) == (False, True)
    await stack.start(TRUEUP_SCAN_SECONDS=3600)
    await stack.scanned()
    assert (await stack.apply(BY_KEYS)).applied
    assert await stack.plan("w") == ("team", "subscribed")


async def test_doctor_names_a_key_that_no_price_has(stack):
    stack.account.update_price("price_1", lookup_key=None)
    ran = await stack.cli("doctor")
    assert (ran.code, "business" in ran.out) == (3, True), ran.out


def test_a_key_gives_one_plan():
    with pytest.raises(TrueupError, match="team_monthly"):
        parse_catalogue(BY_KEYS.replace('["business"]', '["team_monthly"]'))
