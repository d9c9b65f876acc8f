"""Work keeps its place, and its back-off. No process runs."""

from datetime import timedelta
from uuid import uuid4

import pytest

from tables import events, operators, queue, sync
from tables.queue import Priority
from tables.sync import ClaimOutcome, SyncOutcome
from tests.harness import PAYING


@pytest.fixture
async def stack(stack):
    await stack.store("w", PAYING)
    return stack


async def claim(stack, lease=30):
    await stack.sql.execute(
        "UPDATE trueup.workspaces SET paced_until = NULL, "
        "due_at = CASE WHEN due_at <= paced_until THEN now() ELSE due_at END WHERE workspace_id = 'w'"
    )
    (claimed,) = await sync.claim(stack.db, ["w"], Priority.URGENT, 1e6, lease)
    return claimed


async def tick(stack, window):
    return (await queue.tick(stack.db, 200, window, {})).wakeups


async def give_back(stack, claimed, *, failed=False):
    error = {"error_kind": "unavailable", "error": "HTTP 500", "own_fault": True} if failed else {}
    (finished,) = await sync.finish(stack.db, [sync.Result("w", claimed.customer_id, claimed.token, **error)], 3600)
    assert finished.outcome is (SyncOutcome.FAILED if failed else SyncOutcome.DEFERRED)
    return finished


async def request(stack):
    await stack.sql.execute("SELECT trueup.request_sync('w'); SELECT trueup.drain_inbox(10)")


async def relink(stack):
    await stack.sql.execute("SELECT trueup.link_customer('w', 'cus_' || md5('w')); SELECT trueup.drain_inbox(10)")


async def event(stack, head_start=0):
    news = events.Event(
        f"evt_{uuid4().hex}", "customer.subscription.updated", None, (await stack.row("w"))["customer_id"]
    )
    await events.accept(stack.db, [news], "webhook", head_start)


async def by_hand(stack):
    await operators.mark_due(stack.db, ["w"], urgent=True)


async def fail(stack, times):
    await event(stack)
    for _ in range(times):
        await stack.skip_the_wait("w")
        finished = await give_back(stack, await claim(stack), failed=True)
    return finished


@pytest.mark.parametrize("interruption", ["the lease ran out", "it was given back", "it failed"])
async def test_interrupted_work_keeps_its_place(stack, interruption):
    await stack.age("w", hours=71)
    await stack.sql.execute(
        "INSERT INTO trueup.workspaces (workspace_id, customer_id, subscriptions, plan, reason, synced_at) "
        "SELECT n, 'cus_' || n, '[]', 'team', 'subscribed', now() - interval '2 hours' FROM generate_series(1, 2999) n"
    )
    await stack.sql.execute("UPDATE trueup.workspaces SET paced_until = NULL")
    assert await queue.sweep(stack.db, 3600, 3000) == 3000
    assert [wakeup.workspace_id for wakeup in await tick(stack, 1)] == ["w"]

    claimed = await claim(stack, lease=0 if interruption == "the lease ran out" else 30)
    if interruption != "the lease ran out":
        await give_back(stack, claimed, failed=interruption == "it failed")
        await stack.skip_the_wait("w")
    assert [(each.workspace_id, each.priority) for each in await tick(stack, 1)] == [("w", Priority.PAID)]


@pytest.mark.parametrize("poll", [request, relink])
async def test_a_page_that_polls_waits_out_the_back_off(stack, poll):
    await fail(stack, 7)
    due_at = (await stack.row("w"))["due_at"]
    for _ in range(3):
        await poll(stack)
        assert (await claim(stack)).outcome is ClaimOutcome.LATER
    assert (await stack.row("w"))["due_at"] == due_at


async def test_a_request_does_not_wait_a_stuck_workspaces_whole_hour(stack):
    assert (await fail(stack, 8)).priority is Priority.PAID
    await request(stack)
    row = await stack.row("w")
    assert row["due_at"] - row["failed_at"] == timedelta(minutes=2)


@pytest.mark.parametrize("news", [event, by_hand])
async def test_news_gets_a_try_at_once_which_does_not_hurry_towards_stuck(stack, news):
    await fail(stack, 7)
    due_at = (await stack.row("w"))["due_at"]
    for _ in range(3):
        await news(stack)
        await give_back(stack, await claim(stack), failed=True)
    row = await stack.row("w")
    assert (row["failures"], row["due_at"]) == (7, due_at)


async def test_a_row_that_was_deleted_by_hand_is_not_woken(stack):
    await event(stack)
    await stack.sql.execute("DELETE FROM trueup.workspaces; UPDATE trueup.queue SET wake_at = now()")
    assert await tick(stack, 40) == []
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.queue") == 0


async def test_further_events_do_not_hide_that_nobody_answers(stack):
    """Else a busy workspace whose partition has stalled would never get the repeat that goes round the topic."""
    await stack.sql.execute("UPDATE trueup.workspaces SET paced_until = NULL")
    await event(stack)
    for repeats in range(3):
        await stack.sql.execute("UPDATE trueup.queue SET wake_at = now()")
        await event(stack, head_start=600)
        assert [wakeup.repeats for wakeup in await tick(stack, 40)] == [repeats]


async def test_pages_that_poll_for_free_workspaces_take_turns_with_a_payer_but_a_purchase_goes_first(stack):
    await stack.age("w", hours=1)
    await request(stack)
    for name in ("polled", "buyer", "rested"):
        await stack.store(name)
    await stack.age("rested", hours=1)
    await stack.sql.execute("UPDATE trueup.workspaces SET paced_until = NULL, due_at = due_at - interval '1 second'")
    await stack.sql.execute("UPDATE trueup.queue SET wake_at = NULL")
    for name in ("polled", "buyer", "rested"):
        await stack.sql.execute("SELECT trueup.request_sync($1)", name)
    await stack.sql.execute("SELECT trueup.drain_inbox(10)")
    bought = events.Event("evt_1", "customer.subscription.created", None, (await stack.row("buyer"))["customer_id"])
    await events.accept(stack.db, [bought], "webhook", 0)
    assert [wakeup.workspace_id for wakeup in await tick(stack, 10)] == ["buyer", "rested", "w", "polled"]
