"""Which events wake a worker, and how soon a workspace may be read again. No process runs."""

from datetime import timedelta
from functools import partial
from uuid import uuid4

import pytest

from tables import events, sync
from tables.queue import Priority
from tests.harness import PAYING


@pytest.fixture
async def stack(stack):
    await stack.store("w", PAYING)
    await stack.sql.execute("UPDATE trueup.workspaces SET paced_until = NULL")
    return stack


async def wakes(stack, workspace="w", head_start=600):
    customer = (await stack.row(workspace))["customer_id"]
    event = events.Event(f"evt_{uuid4().hex}", "customer.subscription.updated", None, customer)
    (accepted,) = await events.accept(stack.db, [event], "webhook", head_start)
    assert accepted.outcome == "accepted"
    return accepted.wakeup is not None


async def test_a_burst_sends_one_wakeup_and_does_not_put_off_the_timer(stack):
    assert await wakes(stack)
    before, queued = await stack.row("w"), await stack.queued("w")
    assert not await wakes(stack)
    after = await stack.row("w")
    assert after["revision"] > before["revision"]
    assert await stack.queued("w") == queued


async def test_an_event_during_a_read_sends_none_and_still_voids_the_read(stack):
    await wakes(stack)
    (claim,) = await sync.claim(stack.db, ["w"], Priority.URGENT, 1e6, 600)
    assert not await wakes(stack)
    (finished,) = await sync.finish(stack.db, [sync.Result("w", claim.customer_id, claim.token, [])], 3600)
    assert finished.outcome == "refused_revision"


@pytest.mark.parametrize(
    "state",
    [
        "queue SET wake_at = now()",
        "queue SET wakeups = 3",
        "queue SET priority = 30",
        "workspaces SET due_at = now() + '5 minutes'",
    ],
    ids=["went unanswered", "repeated by the timer", "in the background", "backing off"],
)
async def test_work_that_nobody_has_in_hand_is_woken_again(stack, state):
    await wakes(stack)
    await stack.sql.execute(f"UPDATE trueup.{state}")
    assert await wakes(stack)


@pytest.mark.parametrize(
    ("waiting", "lane", "asked_ago", "waits"),
    [(1, "URGENT", -5, False), (50, "URGENT", -5, True), (50, "URGENT", 5, False), (50, "PAID", -5, False)],
)
async def test_a_second_read_waits_only_in_an_urgent_crowd(stack, waiting, lane, asked_ago, waits):
    """A mark from the future stands for a recent one, however slow the machine."""
    await wakes(stack)
    await stack.sql.execute("UPDATE trueup.workspaces SET pending_since = now() - $1 * interval '1 s'", asked_ago)
    await sync.claim(stack.db, ["w", *map(str, range(1, waiting))], Priority[lane], 1e6, 30)
    row = await stack.row("w")
    until = row["pending_since"] + timedelta(seconds=1) if waits else row["claimed_at"]
    assert row["paced_until"] == until


async def test_after_an_overtaken_read_has_stored_a_change_the_next_is_urgent(stack):
    """The events that overtook it were no news to the row as it was."""
    row, priorities = await stack.row("w"), []
    said = [row["subscriptions"][0] | {"status": "past_due"}]
    event = partial(
        events.Event,
        type="customer.subscription.updated",
        livemode=None,
        customer_id=row["customer_id"],
        hint=row["subscriptions"][0],
    )
    await events.accept(stack.db, [event("evt_first")], "webhook", 0)
    for number in range(3):
        await stack.skip_the_wait("w")
        (claim,) = await sync.claim(stack.db, ["w"], Priority.EVENT, 1e6, 600)
        await events.accept(stack.db, [event(f"evt_{number}")], "webhook", 0)
        (finished,) = await sync.finish(stack.db, [sync.Result("w", claim.customer_id, claim.token, said)], 3600)
        priorities.append((finished.outcome, finished.priority))
    assert priorities == [*[("refused_revision", Priority.EVENT)] * 2, ("changed", Priority.URGENT)]
