"""The key of another account in the organization. It finds our customers, and none of our subscriptions."""

import pytest

TEAM = ("team", "subscribed")
STORED = "SELECT workspace_id, plan, subscriptions, at FROM trueup.workspaces AS w, trueup.last_sync(w) ORDER BY 1"
FAILED = "SELECT count(*) = $1 FROM trueup.workspaces WHERE failures > 0 AND error_kind = 'not_found'"
IMPORT = "SELECT '{0}' AS workspace_id, 'cus_{0}' AS customer_id, 'team' AS plan"


async def synced(stack):
    service = await stack.start()
    await stack.settle()
    service.stop()


async def request_all(stack):
    await stack.sql.execute("SELECT trueup.request_sync(workspace_id) FROM trueup.workspaces")


async def import_payer(stack, workspace, *, pays):
    customer = stack.account.create_customer(f"cus_{workspace}")
    if pays:
        stack.account.create_subscription(customer)
    assert (await stack.cli("import", "--query", IMPORT.format(workspace))).code == 0


async def test_it_changes_nobody_who_has_had_a_subscription(stack):
    await stack.add("payer", "buys_both", "buys_much")
    for status in ("trialing", "past_due", "canceled"):
        await stack.add(status, status=status)
    await synced(stack)
    for customer in ("cus_buys_both", *["cus_buys_much"] * 101):
        stack.stripe.sibling.create_subscription(customer, ["price_theirs"])
    before = await stack.sql.fetch(STORED)

    await request_all(stack)
    await stack.start(STRIPE_API_KEY=stack.stripe.sibling_key)
    await stack.until("SELECT count(*) = 0 FROM trueup.inbox")
    await stack.until("SELECT bool_and(failures > 0 OR due_at IS NULL) FROM trueup.workspaces")
    assert await stack.sql.fetch(STORED) == before
    assert await stack.sql.fetchval(FAILED, 6)


async def test_its_listing_and_its_events_downgrade_and_confirm_nobody(stack):
    await stack.add("payer")
    await stack.add("unpaid", status=None)
    await synced(stack)
    await stack.age(minutes=30)
    theirs = stack.stripe.sibling.create_subscription("cus_payer", ["price_theirs"])
    stack.stripe.sibling.update_subscription(theirs, quantity=2)
    before = await stack.sql.fetch(STORED)

    await stack.start(STRIPE_API_KEY=stack.stripe.sibling_key, TRUEUP_SCAN_SECONDS=600, TRUEUP_EVENTS_SECONDS=600)
    assert (await stack.scanned())["confirmed"] == 0
    await stack.until("SELECT succeeded_at FROM trueup.timers WHERE name = 'catch_up'")
    await stack.until(FAILED, 1)
    assert await stack.sql.fetch(STORED) == before


async def test_what_it_stored_for_a_free_workspace_does_not_block_the_right_key(stack):
    await stack.add("w", status=None)
    stack.stripe.sibling.create_subscription("cus_w", ["price_theirs"])
    wrong = await stack.start(STRIPE_API_KEY=stack.stripe.sibling_key)
    await stack.settle()
    wrong.stop()
    assert await stack.plan("w") == ("free", "unknown_price")

    await stack.start()
    stack.account.create_subscription("cus_w")
    await stack.until("SELECT failures > 0 OR plan IS NOT NULL FROM trueup.workspaces")
    assert await stack.plan("w") == TEAM


@pytest.mark.parametrize("buys_both", [False, True])
async def test_an_imported_payer_keeps_the_plan(stack, buys_both):
    await import_payer(stack, "w", pays=True)
    if buys_both:
        stack.stripe.sibling.create_subscription("cus_w", ["price_theirs"])
    await stack.start(STRIPE_API_KEY=stack.stripe.sibling_key)
    await stack.until("SELECT failures > 0 OR due_at IS NULL FROM trueup.workspaces")
    assert await stack.plan("w") == TEAM
    assert "does not sell the imported plan" in (await stack.row("w"))["error"]


@pytest.mark.parametrize("may_read_prices", [True, False])
async def test_the_right_key_takes_an_unpaid_import_away_and_is_proved_once(stack, may_read_prices):
    if not may_read_prices:
        stack.faults.fail(403, when=lambda request: request.path.startswith("/v1/prices"))
    await stack.start()
    for workspace in ("a", "b"):
        await import_payer(stack, workspace, pays=False)
        await stack.settle()
    assert await stack.plans() == {"free": 2}
    assert sum(request.path.startswith("/v1/prices") for request in stack.reads()) == 1


async def test_old_subscriptions_that_are_canceled_past_the_first_page_cost_one_read(stack):
    await stack.add("w", status=None)
    old = [stack.account.create_subscription("cus_w") for _ in range(3)]
    await synced(stack)
    with stack.account.quietly():
        for subscription in old:
            stack.account.cancel_subscription(subscription)
        for _ in range(100):
            stack.account.create_subscription("cus_w", status="canceled")
    await request_all(stack)
    await synced(stack)
    assert await stack.plan("w") == ("free", "inactive")
    assert sum(request.path.startswith("/v1/subscriptions/") for request in stack.reads()) == 1


async def test_a_subscription_that_the_list_leaves_out_still_counts(stack):
    await stack.add("w")
    stack.account.create_subscription("cus_w", status="unpaid")
    await synced(stack)
    customer = stack.account.customers.get("cus_w")
    customer.subscriptions = customer.subscriptions[1:]
    await request_all(stack)
    await synced(stack)
    assert await stack.plan("w") == TEAM


async def test_a_deleted_customer_needs_no_subscription_to_be_free(stack):
    await stack.add("w")
    await synced(stack)
    with stack.account.quietly():
        stack.account.delete_customer("cus_w")
    stack.faults.deleted_customer_is_unknown = stack.faults.unknown_customer_lists_empty = True
    stack.faults.fail(404, code="resource_missing", path="/v1/subscriptions/sub_w")
    await request_all(stack)
    await stack.start()
    await stack.until("SELECT failures > 0 OR plan IS NULL FROM trueup.workspaces")
    assert await stack.plan("w") == ("free", "no_subscription")


async def test_doctor_and_explain_tell_the_two_keys_apart(stack):
    async def account_check(**settings):
        ran = await stack.cli("doctor", "--json", **settings)
        return next(check["result"] for check in ran.json["checks"] if check["name"] == "account")

    sibling = {"STRIPE_API_KEY": stack.stripe.sibling_key}
    await import_payer(stack, "w", pays=True)
    assert (await account_check(), await account_check(**sibling)) == ("ok", "warning")
    await synced(stack)
    assert (await account_check(), await account_check(**sibling)) == ("ok", "failed")
    ran = await stack.cli("explain", "w", "--live", "--json", **sibling)
    assert (ran.code, ran.json["live"]["error_kind"]) == (3, "not_found")
