"""`consume` and `usage`. Free has 10 of each quota."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import asyncpg
import pytest

from tests.harness import PAYING
from tests.pricing.support import DAY, refused, set_clock, store
from tests.usage.support import ISOLATIONS, consume, is_waiting, one_winner, over_limit, race, usage, used


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("before", [9, 0], ids=["the last unit", "the first counter"])
@pytest.mark.parametrize("keys", [False, True])
async def test_16_racers_for_the_last_units_get_them_once(stack, isolation, before, keys):
    if before:
        await consume(stack.sql, "ever", before)
    states = await race(stack, isolation, lambda sql, n: consume(sql, "ever", 10 - before, str(n) if keys else None))
    assert states == one_winner(isolation)
    assert await used(stack.sql, "ever") == 10


@pytest.mark.parametrize("isolation", ISOLATIONS)
async def test_racing_calls_with_one_key_count_once(stack, isolation):
    states = await race(stack, isolation, lambda sql, _: consume(sql, "ever", 10, "request 1"))
    assert states == ["00000", *["00000" if isolation == "read_committed" else "40001"] * 15]
    assert (await consume(stack.sql, "ever", 10, "request 1"))["used"] == 10, "a retry is no error, even at the stop"


async def test_a_rollback_gives_the_units_and_the_key_back_to_whoever_waits(stack):
    first, second = await stack.connect(), await stack.connect()
    await first.execute("BEGIN")
    await consume(first, "ever", 10, "k")
    waiting = asyncio.create_task(consume(second, "ever", 4, "k"))
    await is_waiting(stack, second)
    assert await used(stack.sql, "ever") == 0
    await consume(stack.sql, "calls")
    await consume(stack.sql, "ever", workspace="other")
    await first.execute("ROLLBACK")
    assert (await waiting)["used"] == 4


async def test_keys_in_another_order_do_not_deadlock(stack):
    first, second = await stack.connect(), await stack.connect()
    await first.execute("BEGIN")
    await consume(first, "ever", key="a")
    waiting = asyncio.create_task(consume(second, "ever", key="b"))
    await is_waiting(stack, second)
    await consume(first, "ever", key="b")
    await first.execute("COMMIT")
    assert (await waiting)["used"] == 2


async def test_a_key_is_for_one_workspace_and_quota_and_a_refusal_spends_none(stack):
    with over_limit():
        await consume(stack.sql, "ever", 11, "k")
    for quota, workspace in (("ever", "w"), ("calls", "w"), ("ever", "v")):
        assert (await consume(stack.sql, quota, 2, "k", workspace))["used"] == 2


async def test_only_stop_at_refuses_and_then_nothing_is_counted(stack):
    await stack.store("w", PAYING)
    await set_clock(stack, datetime.now(UTC))
    row = await consume(stack.sql, "calls", 99)
    assert (row["name"], row["kind"], row["used"], row["included"], row["stop_at"]) == ("calls", "quota", 99, 50, 100)
    detail = {"resource": "calls", "limit": 100, "plan": "team", "attempted": 101, "reason": "subscribed"}
    with over_limit(**detail, resets_at=f"{row['resets_at']:%Y-%m-%dT%H:%M:%SZ}") as refusal:
        await consume(stack.sql, "calls", 2)
    assert refusal.value.hint == "Upgrade the workspace, or wait for the reset."
    assert (await usage(stack.sql))["calls"] == row
    for quota, included in (("daily", 20), ("ever", None)):
        row = await consume(stack.sql, quota, 2**53 - 1)
        assert (row["used"], row["included"], row["stop_at"]) == (2**53 - 1, included, None)
    await stack.sql.execute("SELECT trueup.consume('w', 'ever', 9007199254740991) FROM generate_series(1, 1100)")


async def test_a_downgrade_keeps_usage_and_giving_back_works_above_the_stop_and_down_to_0(stack):
    assert (await consume(stack.sql, "calls", -5))["used"] == 0
    await stack.store("w", PAYING)
    await consume(stack.sql, "ever", 40)
    await stack.store("w", ("canceled", PAYING[1]))
    with over_limit(attempted=41, resets_at=None):
        await consume(stack.sql, "ever")
    assert [(await consume(stack.sql, "ever", n))["used"] for n in (0, -5, -100, 10)] == [40, 35, 0, 10]


async def test_a_stale_payer_is_not_told_to_upgrade(stack):
    await stack.sql.execute("CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    await stack.store("w", PAYING)
    await stack.age(hours=73)
    for statement in (
        "SELECT trueup.consume($1::text, 'ever', 11)",
        "INSERT INTO projects VALUES ($1), ($1), ($1), ($1)",
    ):
        for workspace, reason in (("w", "stale"), ("v", "unlinked")):
            with over_limit(reason=reason) as refusal:
                await stack.sql.execute(statement, workspace)
            assert ("upgrade" in refusal.value.hint.lower()) == (reason != "stale")


async def test_the_allowance_follows_the_whole_resolution(stack):
    await store(stack, "trial", ("trialing", {"price_team_monthly": 1}))
    await store(stack, "packs", ("active", {"price_team_monthly": 1, "price_pack": 2}))
    await stack.sql.execute("SELECT trueup.grant_plan('granted', 'team', 'why')")
    await stack.sql.execute("""SELECT trueup.adjust('adjusted', '{"calls": {"included": 3, "stop_at": 4}}', 'why')""")
    for workspace, included, stop_at in (
        ("trial", 15, 15),
        ("packs", 64, 114),
        ("granted", 50, 100),
        ("adjusted", 3, 4),
    ):
        assert (await consume(stack.sql, "calls", stop_at, workspace=workspace))["included"] == included
        with over_limit(limit=stop_at):
            await consume(stack.sql, "calls", workspace=workspace)


async def test_the_application_consumes_a_reader_looks_and_ids_may_be_of_any_type(stack):
    application, reader = [await stack.connect((await stack.role(p))[1]) for p in ("application", "reader")]
    for id_ in ("'é''; --'", f"'{uuid4()}'::uuid", "7", "7000000000", "'w' COLLATE \"C\""):
        await application.execute(f"SELECT trueup.consume({id_}, 'ever'), trueup.consume({id_}, 'ever', key => 'k')")
        assert await reader.fetchval(f"SELECT used FROM trueup.usage({id_}) WHERE name = 'ever'") == 2
    for sql, statement in ((reader, "SELECT trueup.consume(7, 'ever')"), (application, "DELETE FROM trueup.counters")):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await sql.execute(statement)
    async with reader.transaction(readonly=True):
        rows = await usage(reader, "unknown")
    assert list(rows) == ["members", "projects", "storage", "tasks", "calls", "daily", "ever", "monthly", "periodic"]
    assert list(rows["members"].values()) == ["members", "limit", None, 3, 3, None]
    assert list(rows["ever"].values()) == ["ever", "quota", 0, 10, 10, None]


async def test_bad_arguments_name_the_cause(stack):
    await stack.sql.execute("""SELECT trueup.adjust('adjusted', '{"calls": 1}', 'why')""")
    for arguments, says in (
        ("'w', 'cals'", "no quota 'cals'. It has: calls, daily, ever, monthly, periodic"),
        ("'adjusted', 'members'", "no quota 'members'"),
        ("'w', NULL", "no quota NULL"),
        ("NULL::text, 'calls'", "a workspace id must have"),
        ("'', 'calls'", "a workspace id must have"),
        ("'w', 'calls', NULL", "the amount is NULL"),
        ("'w', 'calls', -9007199254740992", "up to 2^53 - 1"),
        ("'w', 'calls', 1, ''", "a key must have"),
        ("'w', 'calls', 1, repeat('k', 256)", "a key must have"),
    ):
        assert says in await refused(stack.sql, f"consume({arguments})")
    assert not await stack.sql.fetch("TABLE trueup.counters")


async def test_explain_shows_usage(stack):
    await stack.store("w", PAYING)
    await consume(stack.sql, "calls", 42)
    ran = await stack.cli("explain", "w", DATABASE_URL=(await stack.role("monitoring"))[1])
    assert any(line.split()[:5] == ["calls", "42", "of", "50", "resets"] for line in ran.out.splitlines())


async def test_old_counters_and_keys_are_pruned_unless_they_still_count_or_are_held(stack):
    now = datetime.now(UTC)
    await set_clock(stack, now - 100 * DAY)
    for workspace in ("gone", "held", "longer"):
        await consume(stack.sql, "monthly", 3, "old", workspace)
    await consume(stack.sql, "ever", 3)
    await set_clock(stack, now)
    await consume(stack.sql, "daily", 3, "new")
    await stack.sql.execute(
        """SELECT trueup.adjust('longer', '{"monthly": {"included": 9, "resets": "never"}}', 'why')"""
    )
    await stack.sql.execute("SELECT trueup.suspend_limits()")
    holder = await stack.connect()
    await holder.execute("BEGIN")
    await consume(holder, "monthly", 1, "old", "held")

    rounds = [await stack.sql.fetchval("SELECT trueup.prune($1, $2)", timedelta(days=30), 1) for _ in range(5)]
    assert (rounds[0], rounds[-1]) == (True, False)
    await holder.execute("COMMIT")
    counters = await stack.sql.fetch("SELECT workspace_id, quota, used FROM trueup.counters ORDER BY 1, 2")
    assert list(map(tuple, counters)) == [
        ("held", "monthly", 1),
        ("longer", "monthly", 3),
        ("w", "daily", 3),
        ("w", "ever", 3),
    ]
    assert dict(await stack.sql.fetch("SELECT workspace_id, key FROM trueup.used_keys")) == {"held": "old", "w": "new"}
    assert not await stack.sql.fetch("TABLE trueup.suspensions")
