"""Races with a listing that chance seldom brings about, forced, and judged by the fault run's checker."""

import pytest

from tests.chaos.checker import check
from tests.chaos.removals import CONDITIONS, remove
from tests.chaos.scene import Scene, is_a_later_page, is_for_new_ones
from trueup.sandbox.records import DAY

STORIES, CATCHES = {}, {}


def race(catches=(), **stories):
    """`stories` is what must happen to each workspace. `catches` is {a condition: the rule broken without it}."""

    def register(play):
        STORIES[play] = stories
        CATCHES.update({condition: (play, rule) for condition, rule in dict(catches).items()})
        return play

    return register


@race(w="stand_in")
async def a_renewal_alone(scene):
    await scene.renew()
    await scene.scan()


@race({"revision at its start": "events", "row's revision lower": "events"}, w="confirmation, sync")
async def an_event_during_the_listing(scene):
    await scene.renew()
    async with scene.listing():
        await scene.change(quantity=2)


@race({"inbox's revisions lower": "requests"}, w="confirmation, sync")
async def a_request_during_the_listing(scene):
    await scene.renew()
    async with scene.listing():
        await scene.ask()


@race({"unclaimed": "listing"}, w="confirmation, sync")
async def a_claim_during_the_listing(scene):
    await scene.renew()
    async with scene.listing():
        read = await scene.read()
    await scene.land(read)


@race({"began later": "order"}, w="sync")
async def a_whole_sync_during_the_listing(scene):
    await scene.renew()
    async with scene.listing():
        with scene.account.quietly():
            scene.account.renew_subscription("sub_w")
        await scene.work()


@race({"older claim": "listing"}, w="confirmation, sync")
async def a_read_from_before_the_listing_that_lands_after_it(scene):
    await scene.change(quantity=2)
    read = await scene.read()
    scene.change_quietly(quantity=1)
    await scene.scan()
    await scene.land(read)


@race({"dated at its start": "listing"}, w="confirmation, sync")
async def a_change_after_its_page_was_read(scene):
    async with scene.listing():
        scene.change_quietly(prices=["price_business"])
    await scene.change(quantity=2)


@race(w="unlink, link, sync")
async def a_relink_during_the_listing(scene):
    scene.links["w"] = scene.account.create_customer("cus_unpaid")
    await scene.renew()
    async with scene.listing():
        await scene.stack.sql.execute("SELECT trueup.unlink_customer('w')")
        await scene.ask("link_customer", "cus_unpaid")
    # The link answered the renewal, which was of the customer that it left.
    scene.stack.webhooks.deliveries.clear()


@race({"read since the link": "listing"}, w="confirmation")
async def an_import_that_was_never_read(scene):
    query = "SELECT 'mistyped' AS workspace_id, 'cus_nobody' AS customer_id, 'team' AS plan"
    assert (await scene.stack.cli("import", "--query", query)).code == 0
    # An import's plan is taken on trust, which the checker does not allow for.
    await scene.stack.sql.execute("DELETE FROM chaos.writes WHERE workspace = 'mistyped'")
    await scene.scan()


@race({"none absent": "listing", "own read otherwise": "convergence"}, w="sync")
async def a_silent_cancellation(scene):
    scene.change_quietly(status="canceled")
    await scene.scan()


@race({"listing agrees": "listing"}, w="sync")
async def a_silent_change_behind_a_renewal(scene):
    await scene.renew()
    scene.change_quietly(quantity=2)
    await scene.scan()


@race({"period alone": "listing"}, w="sync")
async def a_silent_change_of_another_date(scene):
    await scene.renew()
    scene.change_quietly(anchor=scene.account.now() - 86_400)
    await scene.scan()


def _put_one_on_the_second_page(scene, workspace, price="price_team_yearly"):
    with scene.account.quietly():
        return scene.account.create_subscription(f"cus_{workspace}", [price], created=1_000_000_000)


@race(w="stand_in", moved="sync")
async def two_subscriptions_on_different_pages(scene):
    await scene.add("moved")
    scene.account.seed(150)
    old = {workspace: _put_one_on_the_second_page(scene, workspace) for workspace in ("w", "moved")}
    await scene.renew("sub_w", "sub_moved")
    await scene.prepared()
    await scene.renew("sub_w", "sub_moved")
    async with scene.listing():
        with scene.account.quietly():
            for subscription in ("sub_w", old["w"]):
                scene.account.renew_subscription(subscription)
        # The pages show one seat and five, which it never had together.
        scene.change_quietly("sub_moved", quantity=3)
        scene.change_quietly(old["moved"], quantity=5)


@race({"complete": "listing"}, w="sync", renewed="stand_in", later="confirmation, sync")
async def a_listing_resumed_after_a_crash(scene):
    await scene.add("renewed", "later")
    scene.account.seed(150)
    _put_one_on_the_second_page(scene, "w", "price_business")
    await scene.renew("sub_renewed")
    async with scene.listing(is_a_later_page) as scanning:
        scanning.cancel()
    await scene.change("sub_later", quantity=2)
    await scene.scan()


@race(w="sync")
async def two_overtaken_reads(scene):
    await scene.change(quantity=2)
    await scene.overtaken(2)


@race({"overtaken read leaves it due": "events"}, w="sync, sync")
async def events_that_never_pause(scene):
    await scene.change(quantity=2)
    await scene.overtaken(3)


@race({"older claim refused anew": "listing"}, w="confirmation, sync")
async def a_third_overtaken_read_from_before_the_listing(scene):
    await scene.change(quantity=2)
    await scene.overtaken(2)
    read = await scene.read()
    scene.change_quietly(quantity=1)
    await scene.scan()
    await scene.land(read)


@race(w="failure")
async def a_failed_renewal(scene):
    await scene.renew(fail=True)
    await scene.scan()


@race(w="stand_in")
async def a_failed_renewal_that_is_then_paid(scene):
    await scene.renew(fail=True)
    await scene.change(status="active")
    await scene.scan()


@race({"unwritten failure differs": "listing"}, w="sync")
async def an_event_during_the_listing_of_a_failure(scene):
    await scene.renew(fail=True)
    async with scene.listing():
        await scene.change(quantity=2)


@race({"claimed failure differs": "listing"}, w="sync")
async def a_failure_that_is_being_read(scene):
    await scene.renew(fail=True)
    read = await scene.read()
    await scene.scan()
    await scene.land(read)


@race({"failure announced": "truth", "announced since the last sync": "truth"}, w="sync")
async def two_subscriptions_that_fail_in_turn(scene):
    scene.account.seed(150)
    old = _put_one_on_the_second_page(scene, "w")
    for status in ("past_due", "active"):
        await scene.change(status=status)
        await scene.change(old, status=status)
    await scene.prepared()
    await scene.renew(fail=True)
    # The pages show both as past due, which they never were together.
    async with scene.listing():
        scene.change_quietly(status="active")
        scene.change_quietly(old, status="past_due")


async def _long_subscribed(scene):
    """`old` subscribed days ago, and the account has been listed since."""
    await scene.add("old", created=scene.account.now() - 5 * DAY)
    await scene.scan()
    await scene.prepared()


def _subscribe_again_quietly(scene, **subscription):
    with scene.account.quietly():
        return scene.account.create_subscription("cus_old", ["price_business"], **subscription)


@race(old="failure", w="stand_in")
async def a_listing_of_renewals(scene):
    await _long_subscribed(scene)
    await scene.renew("sub_old", fail=True)
    await scene.renew()
    await scene.scan("renewals")


@race({"renewals confirm nobody": "listing"}, old="sync")
async def a_silent_change_that_a_listing_of_renewals_does_not_show(scene):
    await _long_subscribed(scene)
    scene.change_quietly("sub_old", quantity=2)
    await scene.scan("renewals")
    await scene.change("sub_old", quantity=3)


@race({"new ones unfiltered": "truth"}, old="sync")
async def a_failure_beside_a_silent_backdated_subscription(scene):
    await _long_subscribed(scene)
    now = scene.account.now()
    new = scene.account.subscriptions.get(_subscribe_again_quietly(scene, status="trialing", trial_end=now + DAY))
    new.terms = new.terms._replace(trial_start=now - DAY)
    await scene.renew("sub_old", fail=True)
    await scene.scan("renewals")


@race({"new ones first": "truth"}, old="sync")
async def a_failure_that_is_listed_before_a_silent_new_subscription(scene):
    await _long_subscribed(scene)
    _subscribe_again_quietly(scene)
    await scene.renew("sub_old", fail=True)
    async with scene.listing(is_for_new_ones, "renewals"):
        await scene.stack.until("SELECT count(*) = 1 FROM trueup.scan_ranges")


@race({"synced since the line": "truth"}, old="sync")
async def a_failure_beside_a_subscription_that_was_missed_long_ago(scene):
    await _long_subscribed(scene)
    await scene.stack.age("old", days=2)
    await scene.stack.sql.execute("DELETE FROM chaos.writes WHERE workspace = 'old'")
    await scene.prepared()
    _subscribe_again_quietly(scene, created=scene.account.now() - DAY)
    await scene.renew("sub_old", fail=True)
    await scene.scan("renewals")


@race({"newest listing": "listing"}, w="confirmation, sync")
async def a_failure_that_a_later_listing_has_found_paid(scene):
    await scene.scan()
    await scene.prepared()
    await scene.renew(fail=True)
    holder = await scene.stack.connect()
    async with scene.listing(is_for_new_ones, "renewals"):
        scene.change_quietly(status="active")
        async with holder.transaction():
            await holder.execute("SELECT FROM trueup.workspaces WHERE workspace_id = 'w' FOR UPDATE")
            await scene.scan()


@pytest.mark.parametrize("play", STORIES)
async def test_a_race_ends_well(stack, play):
    async with Scene(stack) as scene:
        await play(scene)
        history, stories = await scene.end()
    assert check(history) == []
    assert stories == STORIES[play]


@pytest.mark.parametrize("condition", CONDITIONS)
async def test_a_removed_condition_is_caught(stack, condition):
    play, rule = CATCHES[condition]
    async with Scene(stack) as scene:
        await remove(stack.sql, CONDITIONS[condition])
        await play(scene)
        history, _ = await scene.end()
    assert rule in {violation.rule for violation in check(history)}
