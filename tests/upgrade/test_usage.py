"""From schema version 15, which had one counter for each quota, and keys that did not note their amount."""

import asyncio
import itertools

import asyncpg
import pytest

from tables import guards
from tests.credits.support import news
from tests.customers import YEARLY, new_world
from tests.harness import until
from tests.usage.support import every_shape, over_limit, used

CATALOGUE = """
[quotas]
calls = { resets = "billing_month" }
daily = { resets = "day" }
ever = { resets = "never" }

[plans.free]
limits = { members = 3, projects = 3, storage = 100, tasks = 2 }
quotas = { calls = 10, daily = 10, ever = 10 }

[plans.team]
extends = "free"
prices = ["price_team_monthly", "price_team_yearly"]
trial = "14d"
quotas = { calls = { included = 100, stop_at = 200 }, ever = "unlimited" }
"""


@pytest.fixture
async def stack(bare_stack, released_python):
    (bare_stack.folder / "plans.toml").write_text(CATALOGUE)
    for command in (["migrate"], ["plans", "apply", bare_stack.folder / "plans.toml"]):
        assert (await bare_stack.cli(*command, python=released_python(15))).code == 0
    return bare_stack


async def upgrade(stack, world):
    assert (await stack.cli("migrate")).code == 0
    await stack.sql.execute("ALTER FUNCTION test_now RENAME TO old_test_now")
    await new_world(stack)
    await world.go_to(world.now, sync=False)


async def test_everybody_has_what_they_had_and_has_used_what_they_had_used(stack):
    world = await new_world(stack)
    names = ["free", "monthly", "yearly", "at_stripe", "trying", "left", "partner", "contract"]
    everybody = {name: await world.customer(name) for name in names}
    await everybody["monthly"].subscribe()
    await everybody["yearly"].subscribe(YEARLY)
    leaving = await everybody["left"].subscribe()
    await world.wait(days=35)
    trial = await everybody["at_stripe"].subscribe(status="trialing")
    await everybody["trying"].call("start_trial", "team")
    await everybody["partner"].call("set_override", "team", None, "a deal", None)
    await everybody["contract"].call("adjust", {"calls": 500, "members": 400}, "a contract")
    for each in everybody.values():
        for quota in ("calls", "daily", "ever"):
            await each.consume(7, quota=quota)
    await everybody["left"].change(leaving, "canceled")

    async def standing():
        return {
            name: (await each.has(), [(row["name"], row["used"], row["stop_at"]) for row in await each.call("usage")])
            for name, each in everybody.items()
        }

    before = await standing()
    await upgrade(stack, world)
    assert await standing() == before
    for each in everybody.values():
        assert [(await each.consume(1, quota=quota))["used"] for quota in ("calls", "daily", "ever")] == [8, 8, 8]
    await everybody["at_stripe"].change(trial, "active")
    await world.wait(days=31)
    for name, each in everybody.items():
        assert [await each.used(quota) for quota in ("calls", "daily", "ever")] == [0, 0, 8], name
        assert await each.windows("used", "closed") == [(8, True)], name


async def test_a_key_still_counts_once_and_a_window_that_is_over_can_be_billed(stack):
    world = await new_world(stack)
    billed, w = await world.customer("billed"), await world.customer()
    await billed.subscribe()
    await billed.consume(180)
    await world.wait(days=32)
    await w.consume(4, "job")
    await upgrade(stack, world)

    assert (await w.consume(4, "job"))["used"] == (await w.settle("job", 4))["used"] == 4
    await billed.consume(1)
    assert await billed.windows("used", "overage", "closed") == [(180, 80, True), (1, 0, False)]


async def test_a_window_that_was_running_is_told_when_it_closes_and_takes_credits(stack):
    await stack.sql.execute("SELECT trueup.grant_plan('w', 'team', 'why'), trueup.consume('w', 'calls', 150)")
    assert (await stack.cli("migrate")).code == 0
    world = await new_world(stack)
    w = await world.customer()
    assert await news(world, "window", "used", "overage") == [(150, 50)]
    await w.add(5, "pack")
    assert await w.drain() == 205


async def test_guards_go_on_holding_are_remembered_and_can_be_renewed(stack):
    await stack.sql.execute(every_shape(partitioned=True) + "INSERT INTO files VALUES ('w', 100)")
    assert (await stack.cli("migrate")).code == 0
    await stack.sql.execute("DROP TABLE tasks CASCADE; CREATE TABLE tasks (w text, project integer)")
    assert [broken.relation for broken in await guards.broken(stack.db)] == ["public.tasks"]
    for renewed in (5, 0):
        with over_limit(attempted=101):
            await stack.sql.execute("INSERT INTO files VALUES ('w', 1)")
        with over_limit(attempted=4):
            await stack.sql.execute("INSERT INTO invitations SELECT 'w' FROM generate_series(1, 4)")
        assert await stack.sql.fetchval("SELECT trueup.restore_limits()") == renewed
    assert await guards.examine(stack.db) == ([], [])
    await stack.sql.execute("INSERT INTO tasks VALUES ('w', 1), ('w', 1), ('w', 2)")
    with over_limit(attempted=3):
        await stack.sql.execute("INSERT INTO tasks VALUES ('w', 1)")


async def test_an_application_that_counts_all_the_while_loses_nothing_and_never_fails(stack):
    await stack.sql.execute(
        "SELECT trueup.grant_plan('w', 'team', 'why'); CREATE VIEW mine AS TABLE trueup.entitlements"
    )
    keys, has_migrated = itertools.count(), asyncio.Event()

    async def count():
        connection = await asyncpg.connect(stack.url)
        while not has_migrated.is_set():
            await connection.execute("SELECT trueup.consume('w', 'ever', 1, $1)", str(next(keys)))
            await connection.execute("SELECT trueup.usage($1::text), trueup.entitlement_details($1::text)", "w")
            assert await connection.fetchval("SELECT effective_plan FROM mine WHERE workspace_id = $1", "w") == "team"
        await connection.close()

    async with asyncio.TaskGroup() as tasks:
        for _ in range(3):
            tasks.create_task(count())
        assert (await stack.cli("migrate")).code == 0
        await until(lambda: stack.sql.fetchval("SELECT count(window_id) > 20 FROM trueup.used_keys"))
        has_migrated.set()
    assert await used(stack.sql, "ever") == next(keys)
