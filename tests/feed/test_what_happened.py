"""Customers' stories, and the words that a mailer would get for them."""

import re
from datetime import timedelta

import pytest

from tables import feed
from tests.customers import BUSINESS, MONTHLY, YEARLY, new_world
from tests.docs.markdown import ROOT
from tests.pricing.support import CATALOGUE
from trueup.client import HAPPENINGS

NEWS = "SELECT id, trueup.what_happened(old, new) FROM trueup.changes($1) WHERE kind = 'entitlement'"


@pytest.fixture
async def w(stack):
    """A linked customer, whose `heard` gives the words for what has happened since it was last called."""
    customer, cursor = await (await new_world(stack)).customer(), None

    async def heard(step=None):
        nonlocal cursor
        if step:
            await step
        await customer.world.wait(seconds=1, sync=False)
        await customer.sql.execute("SELECT trueup.write_feed(1000)")
        rows = await customer.sql.fetch(NEWS, cursor)
        cursor = rows[-1]["id"] if rows else cursor
        return " ".join(word for _, word in rows)

    customer.heard = heard
    assert await heard(customer.sync()) == "linked"
    return customer


def override(w, plan):
    return w.call("set_override", plan, 1 if plan == "business" else None, "why", None)


async def test_a_subscribers_life(w):
    assert await w.heard(w.subscribe(status="incomplete")) == "details_changed"
    (sub,) = w.subscriptions
    for terms, word in (
        ({"status": "active"}, "subscribed"),
        ({"prices": [BUSINESS]}, "upgraded"),
        ({"quantity": 4}, "seats_changed"),
        ({"prices": [MONTHLY]}, "downgraded"),
        ({"prices": [MONTHLY, "price_pack"]}, "addons_changed"),
        ({"cancel_at_period_end": True}, "cancellation_scheduled"),
        ({"cancel_at_period_end": False}, "cancellation_withdrawn"),
        ({"status": "paused"}, "paused"),
        ({"status": "active"}, "resumed"),
    ):
        assert await w.heard(w.change(sub, **terms)) == word
    assert await w.heard(w.world.wait(days=32)) == "renewed"
    assert await w.heard(w.change(sub, prices=[YEARLY, "price_pack"])) == "price_changed"
    assert await w.heard(w.call("adjust", {"projects": 7}, "why")) == "values_changed"
    assert await w.heard(w.change(sub, "canceled")) == "canceled"
    assert await w.heard(w.subscribe()) == "subscribed"
    assert await w.heard(w.call("unlink_customer")) == "unlinked"


@pytest.mark.parametrize("days_late", [1, 8])
async def test_paying_an_overdue_bill_is_no_upgrade(w, days_late):
    await w.heard(w.subscribe())
    assert await w.heard(w.change(w.subscriptions[0], "past_due")) == "payment_failed"
    assert await w.heard(w.world.wait(days=days_late)) == ("grace_ended" if days_late > 7 else "")
    assert await w.heard(w.change(w.subscriptions[0], "active")) == "payment_recovered"


async def test_a_trial_then_a_purchase_then_a_cancellation_has_one_trial(w):
    assert await w.heard(w.call("start_trial", "team")) == "trial_started"
    assert await w.heard(w.subscribe()) == "subscribed"
    assert await w.heard(w.change(w.subscriptions[0], "canceled")) == "canceled"
    assert await w.heard(w.world.wait(days=15)) == "trial_ended"


async def test_a_trial_at_stripe(w):
    assert await w.heard(w.subscribe(status="trialing")) == "trial_started"
    assert await w.heard(w.change(w.subscriptions[0], "trialing", trial_days=20)) == "trial_changed"
    assert await w.heard(w.change(w.subscriptions[0], "active")) == "subscribed"


@pytest.mark.parametrize("plan", ["free", "team", "business"])
@pytest.mark.parametrize("during", ["trial", "grace"])
async def test_an_override_invents_nothing(w, during, plan):
    await w.heard(w.call("start_trial", "team") if during == "trial" else w.subscribe(status="past_due"))
    assert (await w.has())["reason"] == during
    assert await w.heard(override(w, plan)) == "set_by_operator"
    assert await w.heard(override(w, None)) == "override_ended"


async def test_what_a_customer_does_under_an_override_is_still_told(w):
    await w.heard(override(w, "business"))
    assert await w.heard(w.subscribe()) == "subscribed"
    for status, word in (("past_due", "payment_failed"), ("active", "payment_recovered"), ("canceled", "canceled")):
        assert await w.heard(w.change(w.subscriptions[0], status)) == word


async def test_a_grant_and_a_lapse_are_not_the_customers_doing(w):
    await w.heard(w.subscribe())
    assert (
        await w.heard(w.call("grant_plan", "business", "why", w.world.now + timedelta(days=1), 1)) == "set_by_operator"
    )
    assert await w.heard(w.world.wait(days=2)) == "grant_ended"
    assert await w.heard(w.world.wait(days=4, sync=False)) == "lapsed"
    assert await w.heard(w.sync()) == "restored"


async def test_a_price_that_the_catalogue_moves_to_a_higher_plan_is_no_upgrade(stack, w):
    await w.heard(w.subscribe())
    moved = CATALOGUE.replace(f'"{MONTHLY}", ', "").replace(f'"{BUSINESS}"', f'"{MONTHLY}"')
    assert await w.heard(stack.apply(moved)) == "set_by_operator"


@pytest.mark.parametrize("plan", ["team", ""])
async def test_an_import_congratulates_nobody(stack, plan):
    stack.account.create_subscription(stack.account.create_customer("cus_w"), created=1_700_000_000)
    (file := stack.folder / "links.csv").write_text(f"workspace_id,customer_id,plan\nw,cus_w,{plan}\n")
    await stack.cli("import", file)
    await feed.write(stack.db)
    await stack.start()
    await stack.until("SELECT count(*) = 2 FROM trueup.changes(NULL)")
    words = [word for _, word in await stack.sql.fetch(NEWS, None)]
    assert words == (["imported", "details_changed"] if plan else ["linked", "imported"])


async def test_a_row_of_another_kind_has_no_word(stack):
    query = """SELECT trueup.what_happened(NULL, NULL), trueup.what_happened(NULL, '{"threshold": 80}')"""
    assert tuple(await stack.sql.fetchrow(query)) == (None, None)


def test_the_function_the_manual_and_the_clients_have_the_same_words():
    source = "".join(
        (ROOT / f"tables/schema/feed/{name}.sql").read_text() for name in ("public_what_happened", "meanings")
    )
    returned = {*re.findall(r"(?:THEN|ELSE|RETURN) '(\w+)'", source), "upgraded", "downgraded"}
    section = (ROOT / "docs/feed.md").read_text().partition("## What happened")[2].partition("\n## ")[0]
    assert returned == set(HAPPENINGS.split()) == set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))
