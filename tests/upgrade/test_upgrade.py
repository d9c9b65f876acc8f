"""From the last release to this one: with nothing running, and while the application writes."""

import asyncio
import itertools

import asyncpg
import pytest

from tables import migrate
from tests.harness import until

BUSY = [f"busy{number}" for number in range(24)]
QUIET = ["payer", "leaver", "unlinked", "seats", "unpaid", "partner"]
# An open scan holds only copies of Stripe's pages, and begins again.
SCAN = ("scan", "scan_ranges", "scan_rows")

COLUMNS = """
    SELECT attrelid::regclass::text, string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    FROM pg_attribute JOIN pg_class ON oid = attrelid
    WHERE relnamespace = 'trueup'::regnamespace AND relkind IN ('r', 'v') AND attnum > 0 AND relname <> 'migrations'
        AND NOT attname ^@ 'override_' -- They become grants.
    GROUP BY 1
"""
GUARDS = """
    SELECT pg_get_functiondef(oid) || proowner || proacl::text FROM pg_proc
    WHERE pronamespace = 'trueup_limits'::regnamespace AND proname <> 'for_views'
    UNION ALL SELECT pg_get_triggerdef(oid) || tgenabled::text FROM pg_trigger WHERE tgname ~ '^trueup_'
    ORDER BY 1
"""
FILES = "SELECT relname, relfilenode FROM pg_class WHERE relnamespace = 'trueup'::regnamespace AND relkind = 'r'"


async def contents(stack, columns, where="true"):
    query = "SELECT ROW({})::text FROM {} WHERE {} ORDER BY 1"
    return {table: await stack.sql.fetch(query.format(names, table, where)) for table, names in columns.items()}


async def assert_guards_hold(stack):
    application = await stack.connect(stack.roles["application"])
    await application.execute("INSERT INTO members VALUES ('partner', 'eu')")
    for insert, refusal in (
        ("projects VALUES ('unpaid')", "the free plan allows 3 projects"),
        ("members VALUES ('seats', 'us')", "the team plan allows 14 members"),
    ):
        with pytest.raises(asyncpg.PostgresError, match=refusal):
            await application.execute(f"INSERT INTO {insert}")


async def leave_work_unfinished(stack, old):
    """An open scan, an open claim, a back-off, imports never read, an event, a thin event and a request."""
    stack.account.seed(150)
    await stack.add("claimed", "failing")
    stalls = [
        stack.faults.stall(None, when=lambda request: "starting_after" in request.query),
        stack.faults.stall(None, customer="cus_claimed"),
    ]
    stack.faults.fail(500, customer="cus_failing")
    stack.faults.fail(500, customer="cus_lapsed")
    worker = await stack.start("worker", python=old, TRUEUP_SCAN_SECONDS=600, TRUEUP_LEASE_SECONDS=6)
    await asyncio.gather(*(stall.reached() for stall in stalls))
    await stack.until("SELECT failures > 0 FROM trueup.workspaces WHERE workspace_id = 'failing'")
    worker.kill()

    query = "SELECT n AS workspace_id, 'cus_seed_' || n AS customer_id, 'free' AS plan FROM generate_series(0, 149) n"
    assert (await stack.cli("import", "--query", query, python=old)).code == 0
    gateway = await stack.start("gateway", python=old)
    stack.account.cancel_subscription("sub_payer")
    await stack.webhooks.idle()
    stack.webhooks.thin = True
    stack.account.create_subscription("cus_leaver")
    await stack.webhooks.idle()
    gateway.stop()
    await stack.sql.execute("SELECT trueup.request_sync('seats')")
    stack.faults.clear()


async def test_every_row_and_guard_is_as_before_and_unfinished_work_is_finished(released, old):
    stack = released
    await leave_work_unfinished(stack, old)
    columns = dict(await stack.sql.fetch(COLUMNS))
    before, guards = await contents(stack, columns), await stack.sql.fetch(GUARDS)
    files = [row for row in await stack.sql.fetch(FILES) if row["relname"] not in SCAN]
    filled = {table.removeprefix("trueup.") for table, rows in before.items() if rows}
    assert filled >= {"history", "extensions", "guards", "inbox", "lookups", *SCAN}

    assert (await stack.cli("migrate")).code == 0
    after = await contents(stack, columns)
    assert tuple(after["trueup.timers"].pop()) == ("(topic,,,,,{})",)
    assert after == before | {f"trueup.{table}": [] for table in SCAN}
    override = await stack.sql.fetchrow("SELECT plan, seats, reason, until > now() + '29 days' FROM trueup.grants")
    assert tuple(override) == ("team", 7, "a deal", True)
    assert await stack.sql.fetch(GUARDS) == guards
    assert set(map(tuple, files)) <= set(map(tuple, await stack.sql.fetch(FILES))), "a table was rewritten"
    await assert_guards_hold(stack)

    reads = len(stack.reads())
    await stack.start("worker", TRUEUP_SCAN_SECONDS=600, TRUEUP_CONCURRENCY=2)
    await stack.scanned()
    await stack.settle()
    order = [request.customer for request in stack.reads()[reads:] if request.customer]
    assert max(order.index("cus_payer"), order.index("cus_seats")) < 10, "those who waited still go before the imports"
    assert await stack.plans() == {"team": 156, "free": 3}
    assert await stack.plan("payer") == ("free", "inactive")


async def test_roles_and_prepared_statements_go_on_working(released):
    stack = released
    stranger = await stack.connect(stack.roles["stranger"])
    prepared = await stranger.prepare("SELECT * FROM billing ORDER BY workspace_id")
    before = await prepared.fetch()
    assert (await stack.cli("migrate")).code == 0
    assert await prepared.fetch() == before
    profiles = await stack.sql.fetch("SELECT role, profile FROM trueup.profiles")
    assert sorted(profile for role, profile in profiles if role in stack.roles[profile]) == [
        "application",
        "migrations",
        "monitoring",
    ]
    assert len(profiles) == 3
    for command, code in ((["status"], 3), (["explain", "payer"], 0), (["stuck"], 0)):
        ran = await stack.cli(*command, DATABASE_URL=stack.roles["monitoring"])
        assert (ran.code, ran.err) == (code, "")


async def test_the_application_does_not_notice_an_upgrade(released):
    stack = released
    await stack.add(*BUSY)
    columns = dict(await stack.sql.fetch(COLUMNS))
    columns = {table: columns[table] for table in ("trueup.workspaces", "trueup.entitlements", "trueup.history")}
    quiet = f"workspace_id = ANY ('{{{','.join(QUIET)}}}')"
    before, guards = await contents(stack, columns, quiet), await stack.sql.fetch(GUARDS)

    inserter, idler = [await stack.connect(stack.roles["application"]) for _ in range(2)]
    await inserter.execute("SET lock_timeout = '1s'")
    await idler.execute("BEGIN; INSERT INTO projects VALUES ('partner')")
    rounds, stop = itertools.count(), asyncio.Event()

    async def keep_busy():
        for number in rounds:
            workspace = BUSY[number % len(BUSY)]
            stack.account.update_subscription(f"sub_{workspace}", quantity=number + 2)
            await inserter.execute("INSERT INTO projects VALUES ('payer')")
            await inserter.execute("SELECT trueup.request_sync($1::text)", workspace)
            await asyncio.sleep(0.01)
            if stop.is_set():
                return

    async def inserts_go_on():
        count = "SELECT count(*) FROM projects"
        await stack.until(f"SELECT ({count}) > $1", await stack.sql.fetchval(count) + 50)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_busy())
        migrating = stack.spawn_command("migrate")
        await until(lambda: f"process {idler.get_server_pid()}" in migrating.output(), "migrate to name its blocker")
        await inserts_go_on()
        await idler.execute("COMMIT")
        assert await asyncio.to_thread(migrating.wait) == 0
        await inserts_go_on()
        stop.set()

    assert await contents(stack, columns, quiet) == before
    assert await stack.sql.fetch(GUARDS) == guards
    await assert_guards_hold(stack)

    await stack.start()
    await stack.settle()
    rows = await stack.sql.fetch("SELECT * FROM billing WHERE workspace_id = ANY ($1)", BUSY)
    assert {row["effective_plan"] for row in rows} == {"team"}
    for row in rows:
        seats = stack.account.subscriptions.get(row["subscription_id"]).terms.items[0].quantity
        assert row["limits"]["members"] == 2 + 3 * seats


async def test_a_call_that_is_under_way_at_the_commit_ends_well(released):
    """Such a call goes on with its old text and the new text of what it calls, so put the old texts back for once."""
    stack = released
    texts = await stack.sql.fetchval(
        "SELECT string_agg(pg_get_functiondef(oid), ';') FROM pg_proc WHERE pronamespace = 'trueup'::regnamespace "
        "AND proname IN ('link_customer', 'ask', 'unlink_customer', 'entitlement')"
    )
    assert (await stack.cli("migrate")).code == 0
    await stack.sql.execute(texts)

    await stack.add("new")
    await stack.sql.execute("SELECT trueup.request_sync('unpaid'), trueup.unlink_customer('payer')")
    assert await stack.plan("payer") == ("free", "unlinked")

    await stack.sql.execute(migrate.DEFINITIONS.sql)
    await stack.start("worker")
    await stack.settle()
    await stack.until("SELECT count(*) = 0 FROM trueup.queue")
    assert await stack.plan("new") == ("team", "subscribed")
