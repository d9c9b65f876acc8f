"""From each release to this one: with nothing running, and while the application writes."""

import asyncio
import itertools
from collections import Counter

import asyncpg
import pytest

from tables import migrate
from tests.harness import until
from tests.tables.test_installing import program, structure

BUSY = [f"busy{number}" for number in range(24)]
QUIET = ["payer", "leaver", "unlinked", "seats", "unpaid", "partner"]
# An open scan holds only copies of Stripe's pages, and begins again.
SCAN = ("scan", "scan_ranges", "scan_rows")
# What trueup no longer stores, or stores under another name, and what says how it was installed.
GONE = "^(override_|pass_|is_first_pass|phases|emit)|^(moves|written_meanwhile|migrations|definitions)$"

COLUMNS = f"""
    SELECT relname::text, string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    FROM pg_attribute JOIN pg_class ON oid = attrelid
    WHERE relnamespace = 'trueup'::regnamespace AND attnum > 0 AND NOT attisdropped
        AND (relkind = 'r' OR relname IN ('entitlements', 'entitlement_details', 'latest_changes'))
        AND relname !~ '{GONE}' AND attname !~ '{GONE}'
        AND (relname, attname) NOT IN (('workspaces', 'urgent'), ('config', 'extended_until'), ('scan', 'only_row'))
    GROUP BY 1
"""
FILES = f"""
    SELECT relname, relfilenode FROM pg_class
    WHERE relnamespace = 'trueup'::regnamespace AND relkind = 'r' AND relname !~ '{GONE}'
"""


async def contents(stack, columns, where="true"):
    query = "SELECT ROW({})::text FROM trueup.{} WHERE {} ORDER BY 1"
    return {
        table: [row for (row,) in await stack.sql.fetch(query.format(names, table, where))]
        for table, names in columns.items()
    }


async def assert_guards_hold(stack):
    application = await stack.connect(stack.roles["application"])
    await application.execute("INSERT INTO members VALUES ('partner', 'eu')")
    for insert, refusal in (
        ("projects VALUES ('unpaid')", "the free plan allows 3 projects"),
        ("members VALUES ('seats', 'us')", "the team plan allows 14 members"),
    ):
        with pytest.raises(asyncpg.PostgresError, match=refusal):
            await application.execute(f"INSERT INTO {insert}")


async def leave_work_unfinished(stack):
    """A whole scan and an open one, an open claim, a back-off, imports never read, events and a request."""
    old = stack.old
    stack.account.seed(150)
    with stack.account.quietly():
        stack.account.create_subscription(stack.account.create_customer("cus_odd"), ["price_in_no_plan"])
        stack.account.update_subscription("sub_lapsed", quantity=2)
    stack.faults.fail(500, customer="cus_lapsed")
    worker = await stack.start("worker", python=old, TRUEUP_SCAN_SECONDS=600)
    await stack.scanned()
    worker.stop()
    await stack.sql.execute("UPDATE trueup.timers SET started_at = NULL, succeeded_at = NULL WHERE name = 'scan'")

    await stack.add("claimed", "failing")
    stalls = [
        stack.faults.stall(None, when=lambda request: "starting_after" in request.query),
        stack.faults.stall(None, customer="cus_claimed"),
    ]
    stack.faults.fail(500, customer="cus_failing")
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


async def test_a_dump_with_every_table_filled_opens_whole_and_unfinished_work_is_finished(
    released, version, new_stack, postgres
):
    stack = released
    await leave_work_unfinished(stack)
    refused = await stack.cli("migrate")
    assert (refused.code, "Stop them" in refused.err, await migrate.version(stack.db)) == (1, True, version)
    await stack.sql.execute("UPDATE trueup.workers SET seen_at = seen_at - interval '20 s'")

    columns = dict(await stack.sql.fetch(COLUMNS))
    before = await contents(stack, columns)
    assert [table for table, rows in before.items() if not rows] == []
    del columns["lookups"]
    files = {tuple(row) for row in await stack.sql.fetch(FILES) if row["relname"] not in (*SCAN, "lookups")}
    async with new_stack(migrated=False) as restored, new_stack() as fresh:
        as_superuser = [
            postgres.superuser_url.removesuffix("trueup") + s.url.rpartition("/")[2] for s in (stack, restored)
        ]
        await program("psql", "-v", "ON_ERROR_STOP=1", as_superuser[1], given=await program("pg_dump", as_superuser[0]))
        for each in (stack, restored):
            assert (await each.cli("migrate")).code == 0
            after = await contents(each, columns)
            for timer in ("sales_scan", "overage", "renewals"):
                after["timers"].remove(f"({timer},,,,,{{}})")
            lookups = await each.sql.fetch("SELECT object_id, event_id FROM trueup.unread WHERE kind = 'subscription'")
            assert [f"({subscription},{event}" for subscription, event in lookups] == [
                ",".join(row.split(",")[:2]) for row in before["lookups"]
            ]
            assert [after.pop(table) for table in SCAN] == [[], [], []]
            if version == 9:
                after["timers"].remove("(topic,,,,,{})")
            else:
                after["grants"] = [row for row in after["grants"] if not row.startswith("(partner,")]
            assert after == {table: before[table] for table in after}
        # Sorted, since the application's views change the order of a dump.
        upgraded, new = [sorted(await structure(each, "-x", "-n", "trueup")) for each in (restored, fresh)]
        assert (Counter(upgraded) - Counter(new), Counter(new) - Counter(upgraded)) == ({}, {})
    override = "SELECT plan, seats, reason, until > now() + '29 days' FROM trueup.grants WHERE is_override"
    assert tuple(await stack.sql.fetchrow(override)) == ("team", 7, "a deal", True)
    assert files <= set(map(tuple, await stack.sql.fetch(FILES))), "a table was rewritten"
    await assert_guards_hold(stack)

    reads, cursor = len(stack.reads()), await stack.sql.fetchval("SELECT trueup.newest_change()")
    await stack.start("worker", TRUEUP_SCAN_SECONDS=600, TRUEUP_CONCURRENCY=2)
    await stack.scanned()
    await stack.settle()
    order = [request.customer for request in stack.reads()[reads:] if request.customer]
    assert max(order.index("cus_payer"), order.index("cus_seats")) < 10, "those who waited still go before the imports"
    assert await stack.plans() == {9: {"team": 156, "free": 4}, 15: {"team": 159, "free": 3}}[version]
    told = "SELECT true FROM trueup.changes($1) WHERE workspace_id = 'payer' AND new ->> 'reason' = 'inactive'"
    await stack.until(told, cursor)


async def test_roles_views_and_prepared_statements_go_on_working(released, version):
    stack = released
    stranger = await stack.connect(stack.roles["stranger"])
    views = ["billing"] if version == 9 else ["billing", "details", "lapsing", "copied"]
    prepared = [await stranger.prepare(f"SELECT * FROM {view} ORDER BY workspace_id") for view in views]
    before = [await each.fetch() for each in prepared]
    assert (await stack.cli("migrate")).code == 0
    assert [await each.fetch() for each in prepared] == before
    profiles = dict(await stack.sql.fetch("SELECT profile, role FROM trueup.profiles"))
    assert profiles == {profile: stack.names[profile] for profile in ("application", "migrations", "monitoring")}
    for command, code in ((["status"], 3), (["explain", "payer"], 0), (["stuck"], 0)):
        ran = await stack.cli(*command, DATABASE_URL=stack.roles["monitoring"])
        assert (ran.code, ran.err) == (code, "")


@pytest.mark.parametrize("version", [15])
async def test_rows_that_had_yet_to_follow_a_catalogue_do(released):
    stack, holder = released, await released.connect()
    await holder.execute("BEGIN; SELECT FROM trueup.workspaces FOR UPDATE")
    (file := stack.folder / "plans.toml").write_text(file.read_text().replace('"price_team_monthly", ', ""))
    assert (await stack.cli("plans", "apply", file, "--force", python=stack.old)).code == 0
    await holder.execute("COMMIT")
    assert await stack.sql.fetchval("SELECT count(*) > 0 FROM trueup.moves")
    assert (await stack.cli("migrate")).code == 0
    assert await stack.plan("payer") == ("free", "unknown_price")
    await stack.start("worker", TRUEUP_SWEEP_SECONDS=600)
    await stack.until("SELECT true FROM trueup.history WHERE (workspace_id, cause) = ('payer', 'catalogue')")


async def test_the_application_does_not_notice_an_upgrade_and_a_forgotten_gateway_loses_no_event(released):
    stack = released
    await stack.add(*BUSY)
    await stack.start("gateway", python=stack.old)
    columns = dict(await stack.sql.fetch(COLUMNS))
    columns = {table: columns[table] for table in ("workspaces", "entitlements", "history")}
    quiet = f"workspace_id = ANY ('{{{','.join(QUIET)}}}')"
    before = await contents(stack, columns, quiet)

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
    await assert_guards_hold(stack)

    await stack.start()
    await stack.settle()
    rows = await stack.sql.fetch("SELECT * FROM billing WHERE workspace_id = ANY ($1)", BUSY)
    assert {row["effective_plan"] for row in rows} == {"team"}
    for row in rows:
        seats = stack.account.subscriptions.get(row["subscription_id"]).terms.items[0].quantity
        assert row["limits"]["members"] == 2 + 3 * seats


CALLS = [
    "SELECT trueup.link_customer('new', 'cus_new')",
    "SELECT trueup.request_sync('unpaid')",
    "SELECT trueup.unlink_customer('leaver')",
    "SELECT trueup.entitlement('seats')",
    "SELECT trueup.lock_limit('late', 'members')",
    "INSERT INTO projects VALUES ('payer')",
    "INSERT INTO members VALUES ('payer', 'eu')",
]
CALLS_SINCE_15 = [
    "SELECT trueup.consume('payer', 'calls', 1, 'another')",
    "SELECT trueup.consume('seats', 'calls')",
    "SELECT trueup.usage('partner')",
    "SELECT trueup.entitlement_details('late')",
    "SELECT trueup.start_trial('unpaid', 'team')",
]


async def test_calls_that_waited_for_the_commit_end_well(released, version):
    """Each goes on with its old text. The script of a dry run lets the test stop just before that commit."""
    stack, calls = released, CALLS + CALLS_SINCE_15 * (version == 15)
    first, commit, rest = (await migrate.script(stack.db)).partition("\nCOMMIT;\n")
    migrating = await stack.connect()
    callers = [await stack.connect(stack.roles["application"]) for _ in calls]
    with stack.account.quietly():
        stack.account.create_subscription(stack.account.create_customer("cus_new"))
    await migrating.execute(first)
    async with asyncio.TaskGroup() as tasks:
        for caller, call in zip(callers, calls, strict=True):
            tasks.create_task(caller.execute(call))
        await stack.until(
            "SELECT count(*) = $1 FROM pg_stat_activity WHERE $2 = ANY (pg_blocking_pids(pid))",
            len(calls),
            migrating.get_server_pid(),
        )
        await migrating.execute(commit)
    await migrating.execute(rest)

    assert await migrate.is_finished(stack.db)
    await stack.start("worker")
    await stack.settle()
    assert [await stack.plan(w) for w in ("new", "leaver")] == [("team", "subscribed"), ("free", "unlinked")]
