"""Taskboard's pricing over HTTP, and changes at Stripe that fail or hang midway."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from tests.harness import until

SUBSCRIPTIONS = "/v1/subscriptions"


async def statuses(workspace):
    return [each["status"] for each in await workspace.subscriptions()]


async def test_a_trial_needs_no_customer_opens_the_feature_and_comes_once(site, workspace):
    assert await workspace.call("GET", "/insights") == (402, {"error": "Insights need the Team plan."})
    await workspace.fill("projects", 2)
    _, trial = await workspace.call("POST", "/billing/trial")
    assert (trial["effectivePlan"], trial["reason"], trial["hadTrial"]) == ("team", "trial", True)
    assert datetime.fromisoformat(trial["trialEnd"]) - datetime.now(UTC) > timedelta(days=13)
    assert (await workspace.entitlement())["customer_id"] is None
    assert await workspace.call("GET", "/insights") == (200, {"started": 2, "archived": 0})
    await workspace.hears("The Team trial began")

    for end in ("UPDATE trueup.grants SET until = now()", "UPDATE trueup.told SET look_at = now()"):
        await site.sql.execute(f"{end} WHERE workspace_id = $1", workspace.id)
    await workspace.hears("The trial ended")
    assert (await workspace.call("POST", "/billing/trial"))[0] == 409
    assert (await workspace.call("GET", "/insights"))[0] == 402


async def test_exports_are_counted_and_a_repeated_id_is_free_for_the_same_content_only(workspace):
    again = {"id": str(uuid4())}
    for fields in ({}, {}, again, again):
        assert (await workspace.call("POST", "/exports", fields))[1]["name"] == "Northwind"
    await workspace.fill("projects", 1)
    assert len((await workspace.call("POST", "/exports", again))[1]["projects"]) == 1
    await workspace.hears("Used 80% of the month's exports")
    (last, _), (status, refusal) = [await workspace.call("POST", "/exports") for _ in range(2)]
    assert (last, status, refusal["error"]) == (200, 402, "The free plan allows 5 exports a month.")
    billing = await workspace.billing()
    assert billing["usage"]["exports"] == 5
    assert datetime.fromisoformat(billing["exportsResetAt"]) == datetime.fromisoformat(refusal["resetsAt"])


async def test_packs_renewal_and_cancellation_each_reach_the_activity(site, workspace):
    first_end = (await workspace.change("upgrade"))["periodEnd"]
    await workspace.hears("Upgraded to Team")
    for count in (2, 2, 1, 0):
        assert (await workspace.change("packs", count=count))["limits"]["projects"] == 100 + 10 * count
        await workspace.hears(f"Project packs: {count}")
    ending = await workspace.change("cancel", atPeriodEnd=True)
    assert (ending["effectivePlan"], ending["cancelAt"]) == ("team", first_end)
    await workspace.hears("The subscription was set to end")
    assert (await workspace.change("resume"))["cancelAt"] is None
    await workspace.hears("The subscription will renew")

    (subscription,) = await workspace.subscriptions()
    await site.stripe("POST", f"/_sandbox/subscriptions/{subscription['id']}/renew")
    await workspace.hears("The subscription renewed")
    await site.stripe("POST", f"/_sandbox/subscriptions/{subscription['id']}", json={"cancel_at": 4_000_000_000})
    assert (await workspace.change("resume"))["cancelAt"] is None
    await workspace.change("cancel")
    await workspace.hears("Moved to Free")
    await site.sql.execute("SELECT trueup.forget_workspace($1::text)", workspace.id)
    erased = "SELECT NOT EXISTS (SELECT FROM taskboard.activity WHERE workspace_id = $1)"
    await until(lambda: site.sql.fetchval(erased, workspace.id))


async def test_a_customer_that_was_deleted_is_replaced_and_one_that_is_not_found_is_kept(site, workspace):
    await workspace.change("upgrade")
    deleted = (await workspace.entitlement())["customer_id"]
    await site.stripe("DELETE", f"/v1/customers/{deleted}")
    assert (await workspace.change("upgrade"))["effectivePlan"] == "team"
    assert (await workspace.entitlement())["customer_id"] != deleted

    other = await site.workspace()
    await site.sql.execute("SELECT trueup.link_customer($1::text, 'cus_of_another_account')", other.id)
    assert (await other.call("POST", "/billing/upgrade"))[0] == 502
    assert (await other.entitlement())["customer_id"] == "cus_of_another_account"
    await site.sql.execute("SELECT trueup.unlink_customer($1::text)", other.id)


@pytest.mark.parametrize(
    ("how", "path", "plan"),
    [("fail", "/v1/customers", "free"), ("fail", SUBSCRIPTIONS, "free"), ("hang_up", SUBSCRIPTIONS, "team")],
)
async def test_an_upgrade_that_fails_midway_shows_the_truth_and_a_second_try_subscribes_once(
    site, workspace, how, path, plan
):
    await site.stripe("POST", "/_sandbox/webhooks", json={"drop": 1})
    try:
        async with site.fault(how, "POST", path, times=9):
            status, answer = await workspace.call("POST", "/billing/upgrade")
        assert (status, "safe to try again" in answer["error"]) == (502, True)
        await workspace.shows(effectivePlan=plan, pending=False)
    finally:
        await site.stripe("POST", "/_sandbox/webhooks", json={"drop": 0})
    assert (await workspace.change("upgrade"))["effectivePlan"] == "team"
    assert await statuses(workspace) == ["active"]


async def test_a_cancellation_that_fails_changes_nothing_and_one_whose_answer_is_lost_succeeds(site, workspace):
    await workspace.change("upgrade")
    path = f"{SUBSCRIPTIONS}/{(await workspace.subscriptions())[0]['id']}"
    async with site.fault("fail", "DELETE", path, times=9):
        assert (await workspace.call("POST", "/billing/cancel"))[0] == 502
    await workspace.shows(effectivePlan="team", pending=False)
    async with site.fault("hang_up", "DELETE", path):
        assert (await workspace.change("cancel"))["effectivePlan"] == "free"


async def test_while_stripe_hangs_the_plan_follows_and_the_board_works(site, workspace):
    async with site.fault("stall", "POST", SUBSCRIPTIONS):
        upgrading = asyncio.gather(workspace.change("upgrade"), workspace.change("upgrade"))
        await workspace.shows(effectivePlan="team")
        await workspace.fill("projects", 4)
        assert not upgrading.done()
        await upgrading  # The client gives up, and asks again under the same key.
    (subscription,) = await workspace.subscriptions()

    async with site.fault("stall", "DELETE", f"{SUBSCRIPTIONS}/{subscription['id']}"):
        cancelling = asyncio.create_task(workspace.change("cancel"))
        await workspace.shows(effectivePlan="free")
        assert not cancelling.done()
    await cancelling
    assert await statuses(workspace) == ["canceled"]
