"""A workspace's past: it makes no call dearer, and what has expired is pruned."""

import pytest

from tests.credits.support import DAY, has
from tests.usage.test_bulk_costs import rows_read

PAST = """
    SELECT trueup.add_credits('w', 'ever', 1, 'old ' || n, 'why'), trueup.settle('w', 'ever', 'old ' || n, 1, 'bob'),
           trueup.add_credits('w', 'ever', 1, 'brief ' || n, 'why', statement_timestamp() + interval '1 microsecond')
    FROM generate_series($1::integer, $1 + 99) AS n;
"""
HOLDS = "SELECT trueup.reserve('w', 'ever', 1, 'open ' || n, member => 'bob') FROM generate_series(1, 500) AS n"
CALLS = """
    SELECT trueup.add_credits('w', 'ever', 5, '{0} a', 'why');
    SELECT trueup.consume('w', 'ever', 3, '{0} b', 'ann');
    SELECT trueup.settle('w', 'ever', '{0} b', 1);
    SELECT trueup.reserve('w', 'ever', 3, '{0} c', member => 'ann');
    SELECT trueup.settle('w', 'ever', '{0} c', 2);
    SELECT trueup.revoke_credits('w', 'ever', '{0} a', 'why');
    SELECT trueup.balance('w', 'ever');
"""


@pytest.mark.parametrize("analyzed", ["never", "when empty", "when small", "when large"])
async def test_calls_read_no_more_rows_after_a_long_past(stack, analyzed):
    sql = await stack.connect()
    await sql.execute(
        "SELECT trueup.cap_member('w', 'ever', 'ann', 1000), trueup.add_credits('w', 'ever', 24, 'a', 'a')"
    )
    if analyzed == "when empty":
        await sql.execute("VACUUM ANALYZE")
    for number in range(8):
        await sql.execute(CALLS.format(number) + "ANALYZE" * (number == 0 and analyzed == "when small"))
    for start in range(0, 500, 100):
        await sql.execute(PAST, start)
    await sql.execute(f"SELECT trueup.add_credits('w', 'ever', 1000, 'big', 'why'); {HOLDS}")
    if analyzed == "when large":
        await sql.execute("ANALYZE")
    await sql.execute(CALLS.format("first"))  # This one tells the indexes which of their entries are dead.
    assert 20 <= await rows_read(sql, "trueup", CALLS.format("second")) <= 200


async def test_pruning_takes_what_has_expired_and_leaves_what_can_be_used(world, w):
    await w.add(50, "pack")
    await w.call("consume", "calls", 120, "job", "ann")
    await w.reserve(5, "died")
    await w.consume(1, quota="rolls")
    await world.wait(days=32)
    await w.consume(1, quota="rolls")
    await w.change(w.subscriptions[0], "canceled")
    await world.go_to(world.now + 500 * DAY)
    await w.sql.execute("SELECT trueup.write_feed(1000)")
    while await w.sql.fetchval("SELECT trueup.prune('30 days', 1)"):
        pass
    for table in ("holds", "used_keys", "draws", "member_counts", "kept_windows", "reminders"):
        assert not await w.sql.fetch(f"TABLE trueup.{table}"), table
    assert [(lot["key"], lot["remaining"]) for lot in await w.call("credits")] == [("pack", 30)]
    assert (await has(w, "available"), await w.drain()) == ((40,), 40)
