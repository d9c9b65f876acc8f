"""Taskboard's pricing over HTTP, and changes at Stripe that fail or hang midway."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from tests.harness import until


async def statuses(workspace):
    return [each["status"] for each in await workspace.subscriptions()]


async def test_a_trial_needs_no_customer_opens_the_feature_and_comes_once(site, workspace):
    assert await workspace.call("GET", "/insights") == (402, {"error": "Insights need the Team plan."})
    await workspace.fill("projects", 2)
    _, trial = await workspace.call("POST", "/billing/trial")
    assert (trial["effectivePlan"], trial["reason"], trial["ownTrialEnd"]) == ("team", "trial", trial["trialEnd"])
    assert datetime.fromisoformat(trial["trialEnd"]) - datetime.now(UTC) > timedelta(days=13)
    assert (await workspace.entitlement())["customer_id"] is None
    assert await workspace.call("GET", "/insights") == (200, {"started": 2, "archived": 0})
    await workspace.hears("The Team trial began")

    await workspace.end_trial()
    await workspace.hears("The trial ended, so Free limits apply")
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
    first_end = (await workspace.upgrade())["periodEnd"]
    await workspace.hears("Subscribed to Team")
    for count in (2, 2, 1, 0):
        assert (await workspace.change("packs", count=count))["limits"]["projects"] == 100 + 10 * count
        await workspace.hears(f"Project packs: {count}")
    ending = await workspace.in_portal("Cancel subscription")
    assert (ending["effectivePlan"], ending["cancelAt"]) == ("team", first_end)
    await workspace.hears("The subscription was set to end")
    assert (await workspace.in_portal("Keep subscription"))["cancelAt"] is None
    await workspace.hears("The subscription will renew")
    await workspace.in_portal("Skip to the period's end")
    await workspace.hears("The subscription renewed")
    await workspace.cancel()
    await workspace.hears("The subscription was canceled, so Free limits apply")
    await site.sql.execute("SELECT trueup.forget_workspace($1::text)", workspace.id)
    erased = "SELECT NOT EXISTS (SELECT FROM taskboard.activity WHERE workspace_id = $1)"
    await until(lambda: site.sql.fetchval(erased, workspace.id))


async def test_the_activity_tells_each_story_as_it_was_and_can_be_read_to_its_start(site, workspace):
    async def end_grace():
        subscription, _ = await workspace.subscriptions()
        await site.stripe("POST", f"/_sandbox/subscriptions/{subscription['id']}", json={"status": "unpaid"})

    story = [
        (workspace.call, ["POST", "/billing/trial"], "The Team trial began"),
        (workspace.override, ["free"], "Support set the plan to Free"),
        (workspace.override, [None], "The plan that support had set ended, so Team limits apply"),
        (workspace.upgrade, [], "Subscribed to Team"),
        (workspace.cancel, [], "The subscription was canceled"),
        (workspace.end_trial, [], "The trial ended, so Free limits apply"),
        (workspace.upgrade, [], "Subscribed to Team"),
        (workspace.in_portal, ["Skip, and fail the payment"], "A payment failed"),
        (end_grace, [], "The time to pay ran out, so Free limits apply"),
        (workspace.in_portal, ["Save card"], "The overdue payment went through, so Team limits apply"),
    ]
    for step, arguments, news in story:
        await step(*arguments)
        await workspace.hears(news)
    (_, newest), (_, whole) = [await workspace.call("GET", query) for query in ("", "?entries=99")]
    assert (len(newest["activity"]), newest["hasOlderActivity"], whole["hasOlderActivity"]) == (8, True, False)
    assert [each["text"] for each in reversed(whole["activity"])] == [news for *_, news in story]


@pytest.mark.parametrize("how", ["fail", "hang_up"])
@pytest.mark.parametrize("path", ["/v1/customers", "/v1/checkout/sessions"])
async def test_a_failed_upgrade_waits_for_nothing_and_a_second_try_subscribes_once(site, workspace, how, path):
    async with site.fault(how, "POST", path, times=99):
        status, answer = await workspace.call("POST", "/billing/upgrade")
    assert (status, "safe to try again" in answer["error"]) == (502, True)
    assert (await workspace.billing())["pending"] is False
    assert (await workspace.upgrade())["effectivePlan"] == "team"
    assert await statuses(workspace) == ["active"]


async def test_while_stripe_hangs_the_plan_follows_and_the_board_works(site, workspace):
    await workspace.upgrade()
    async with site.fault("stall", "POST", f"/v1/subscriptions/{(await workspace.subscriptions())[0]['id']}"):
        buying = asyncio.gather(*(workspace.change("packs", count=1) for _ in range(2)))
        await workspace.shows(addons={"project_pack": 1})
        await workspace.fill("projects", 4)
        assert not buying.done()
    assert [each["limits"]["projects"] for each in await buying] == [110, 110]
