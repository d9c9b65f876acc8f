"""`forget_workspace`."""

import asyncpg
import pytest

from tables import feed
from tests.feed.support import IS_WRITTEN
from tests.harness import reaches
from tests.usage.support import consume

TABLES = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'trueup'::regnamespace AND relkind = 'r'"
WITH_IDS = """
    SELECT DISTINCT table_name FROM information_schema.columns
    JOIN pg_tables ON (schemaname, tablename) = (table_schema, table_name)
    WHERE table_schema = 'trueup' AND column_name IN ('workspace_id', 'customer_id', 'subscription_id')
"""
FILL = """
    INSERT INTO projects VALUES ('{w}');
    SELECT trueup.consume('{w}', 'ever', 1, 'key'), trueup.grant_plan('{w}', 'team', 'for {w}@example.com'),
           trueup.adjust('{w}', '{{"members": 9}}', 'for {w}@example.com'),
           trueup.set_override('{w}', 'max', NULL, 'for {w}@example.com', NULL), trueup.request_sync('{w}'),
           trueup.sync_by_hand(ARRAY['{w}'], true);
    SELECT trueup.add_credits('{w}', 'ever', 9, 'key', 'for {w}@example.com', now() + interval '1 day'),
           trueup.add_credits('{w}', 'calls', 9, 'key', 'why', now() + interval '1 minute'),
           trueup.consume('{w}', 'calls', member => '{w}@example.com'), trueup.reserve('{w}', 'ever', 1, 'held'),
           trueup.cap_member('{w}', 'ever', '{w}@example.com', 5);
    INSERT INTO trueup.past_allowances VALUES ('{w}', 'calls', now(), 5, 1);
    INSERT INTO trueup.kept_windows SELECT * FROM trueup.counters WHERE workspace_id = '{w}';
    INSERT INTO trueup.unconfirmed VALUES ('{w}', now());
    INSERT INTO trueup.unread (kind, object_id, workspace_id, is_urgent)
    VALUES ('subscription', 'sub_{w}', NULL, true), ('session', 'cs_1', '{w}', true);
    INSERT INTO trueup.bounces VALUES ('sub_{w}', 'cus_{w}', now(), now());
    INSERT INTO trueup.latest_invoices VALUES ('sub_{w}', 'in_{w}');
    INSERT INTO trueup.sales VALUES (md5('{w}'), 'session', 'cus_{w}', '{w}', '{w}', 'paid', now(),
        'pi_{w}', '{{pi_{w}}}', '{{re_{w}}}', now(), now());
    INSERT INTO trueup.lot_changes VALUES ('{w}', 'gone', DEFAULT, 'key', 1, 0, 'infinity', NULL, 'why', now());
    INSERT INTO trueup.meters VALUES ('extra', false, now()) ON CONFLICT DO NOTHING;
    INSERT INTO trueup.overage_changes
    VALUES ('{w}', 'calls', DEFAULT, 1, NULL, NULL, 'cus_{w}', 0, -1, 0, now(), now());
    INSERT INTO trueup.overage_totals
    VALUES (DEFAULT, '{w}', 'calls', 1, 'extra', 'cus_{w}', 0, now(), now(), 1, 1, now(), now());
    INSERT INTO trueup.meter_customers (customer_id, meter, identifier, since) VALUES ('cus_{w}', 'extra', '', now());
    INSERT INTO trueup.meter_comparisons VALUES ('cus_{w}', 'extra', now(), now(), 1);
    INSERT INTO trueup.former_customers VALUES ('cus_{w}', '[]', NULL, now());
    INSERT INTO trueup.scan_rows VALUES ('cus_{w}', 'sub_{w}', '{{}}', NULL, 'renewals');
    INSERT INTO trueup.unlinked_payers VALUES ('cus_{w}', 'sub_{w}', 'team');
"""


async def traces(stack, text):
    """The rows of each of trueup's tables that have the text anywhere."""
    found = {}
    for (name,) in await stack.sql.fetch(TABLES):
        if rows := await stack.sql.fetch(f"SELECT t::text FROM {name} AS t WHERE t::text ~ $1 ORDER BY 1", text):
            found[name.removeprefix("trueup.")] = rows
    return found


async def only_the_feed_names(stack, workspace):
    await stack.until(IS_WRITTEN)
    found = await traces(stack, workspace)
    assert (list(found), len(found["feed"])) == (["feed"], 1)
    assert found["feed"][0][0].endswith(f",{workspace},forgotten,,,)")


async def test_nothing_of_it_stays_in_any_table_and_others_are_untouched(stack):
    await stack.sql.execute("CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    await stack.add("erased", "kept")
    service = await stack.start()
    await stack.settle()
    for workspace in ("erased", "kept"):
        stack.account.update_subscription(f"sub_{workspace}", status="past_due")
    await stack.settle()
    await stack.until(IS_WRITTEN)
    service.stop()
    for workspace in ("erased", "kept"):
        await stack.sql.execute(FILL.format(w=workspace))
    assert set(await traces(stack, "erased")) == {name for (name,) in await stack.sql.fetch(WITH_IDS)}
    kept, operator = await traces(stack, "kept"), (await stack.role("operator"))[1]

    unasked = await stack.cli("forget-workspace", "sub_erased", DATABASE_URL=operator)
    assert (unasked.code, "Workspace erased is on max" in unasked.err, "add --yes" in unasked.err) == (1, True, True)
    for id_, erased in (("sub_erased", True), ("erased", False)):
        ran = await stack.cli("forget-workspace", id_, "--yes", "--json", DATABASE_URL=operator)
        assert ran.json == {"workspace_id": "erased", "erased": erased}
    assert (list(await traces(stack, "erased")), await traces(stack, "kept")) == (["announcements"], kept)

    await stack.sql.execute("DELETE FROM trueup.unread; DELETE FROM trueup.scan_rows")
    await stack.start(TRUEUP_EVENTS_SECONDS=1)
    await stack.until("SELECT succeeded_at FROM trueup.timers WHERE name = 'catch_up'")
    await only_the_feed_names(stack, "erased")


async def test_former_customers_go_too_unless_another_workspace_has_them(stack):
    await stack.add("first", "erased", "second")
    await stack.start()
    # With a meter, counters and keys name the customer.
    await stack.sql.execute("INSERT INTO trueup.meters VALUES ('extra', false, now())")
    await stack.sql.execute("SELECT trueup.consume('first', 'ever', 1, 'key')")
    assert {"counters", "used_keys"} <= set(await traces(stack, "cus_first"))
    for moves in (
        "unlink_customer('first'), trueup.unlink_customer('erased'), trueup.link_customer('erased', 'cus_first')",
        "unlink_customer('erased'), trueup.unlink_customer('second'), trueup.link_customer('second', 'cus_erased')",
        "forget_workspace('erased')",
    ):
        await stack.settle()
        await stack.sql.execute(f"SELECT trueup.{moves}")
    assert await traces(stack, "(cus|sub)_first") == {}
    assert [change["new_plan"] for change in await stack.history("first")] == ["team", "free"]
    assert await stack.sql.fetchval("SELECT workspace_id FROM trueup.identify('sub_erased')") == "second"


async def test_a_read_in_flight_and_a_late_request_bring_nothing_back(stack):
    await stack.add("erased")
    stall = stack.faults.stall(customer="cus_erased")
    worker = await stack.start("worker")
    await stall.reached()
    application = await stack.connect()
    await application.execute("BEGIN; SELECT trueup.request_sync('erased')")
    assert await stack.sql.fetchval("SELECT trueup.forget_workspace('erased')")
    await application.execute("COMMIT")
    stall.release()
    await reaches(worker, "trueup_refused_writes_total")
    await stack.settle()
    await only_the_feed_names(stack, "erased")


async def test_it_is_the_operators_and_leaves_the_history_append_only(stack):
    await consume(stack.sql, "ever", workspace="7")
    application = await stack.connect((await stack.role("application"))[1])
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await application.execute("SELECT trueup.forget_workspace(7)")
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
        await stack.sql.execute("SELECT trueup.forget_workspace(7); DELETE FROM trueup.history")
    assert await stack.sql.fetchval("SELECT trueup.forget_workspace(7)")
    assert (await consume(stack.sql, "ever", workspace="7"))["used"] == 1


async def test_a_former_customer_who_never_paid_goes_too(stack):
    await stack.add("erased", status="incomplete")
    service = await stack.start()
    await stack.settle()
    service.stop()
    await stack.sql.execute("SELECT trueup.unlink_customer('erased')")
    await feed.write(stack.db)
    await stack.sql.execute("UPDATE trueup.feed SET at = '2020-01-01'; SELECT trueup.prune_feed(100)")
    await stack.sql.execute("SELECT trueup.forget_workspace('erased')")
    assert await traces(stack, "(cus|sub)_erased") == {}


@pytest.mark.parametrize("known_from", ["the history alone", "the feed alone"])
async def test_a_former_owners_rows_lose_the_customer(stack, known_from):
    await stack.link("first", "cus_moved")
    await feed.write(stack.db)
    await stack.sql.execute("SELECT trueup.unlink_customer('first'), trueup.link_customer('erased', 'cus_moved')")
    if known_from == "the feed alone":
        await feed.write(stack.db)
        await stack.sql.execute("SELECT trueup.prune('-1 day', 100)")
    await stack.sql.execute("SELECT trueup.forget_workspace('erased')")
    assert await traces(stack, "cus_moved") == {}


# Rows for a range of workspaces, in every table that grows with them. Each customer once had another workspace.
CROWD = """
    CREATE TEMP TABLE ids AS SELECT n, 'w' || n AS w, 'cus_' || n AS c, 'sub_' || n AS s,
        jsonb_build_object('customer_id', 'cus_' || n) AS e FROM generate_series({}, {}) AS n;
    INSERT INTO trueup.workspaces (workspace_id, customer_id) SELECT w, c FROM ids;
    INSERT INTO trueup.history (workspace_id, customer_id, direction, cause)
    SELECT unnest(ARRAY[w, 'former' || n]), c, 'same', 'unlink' FROM ids;
    INSERT INTO trueup.feed SELECT 2 * n, now(), w, 'entitlement', 'same', NULL, e FROM ids;
    INSERT INTO trueup.feed SELECT 2 * n + 1, now(), 'former' || n, 'entitlement', 'same', e, '{{}}' FROM ids;
    INSERT INTO trueup.told SELECT unnest(ARRAY[w, 'former' || n]), n, e, now() FROM ids;
    INSERT INTO trueup.announcements (workspace_id) SELECT w FROM ids;
    INSERT INTO trueup.subscription_owners SELECT s, c FROM ids;
    INSERT INTO trueup.arrears SELECT s, now() FROM ids;
    INSERT INTO trueup.unread (kind, object_id, workspace_id, is_urgent)
    SELECT 'subscription', s, unnest(ARRAY[w, NULL]), true FROM ids;
    INSERT INTO trueup.bounces SELECT s, c, now(), now() FROM ids;
    INSERT INTO trueup.latest_invoices SELECT s, 'in_' || n FROM ids;
    INSERT INTO trueup.sales
    SELECT 'cs_' || n, 'session', c, w, w, 'paid', now(), s, ARRAY[s], '{{}}', now(), now() FROM ids;
    INSERT INTO trueup.sale_lines SELECT 'cs_' || n, 'price', NULL, 1, 0, 1 FROM ids;
    INSERT INTO trueup.events (event_id, type, source, customer_id) SELECT 'evt_' || n, 't', 'webhook', c FROM ids;
    INSERT INTO trueup.scan_rows SELECT c, s, '{{}}', NULL, 'scan' FROM ids;
    INSERT INTO trueup.unlinked_payers SELECT c, s, 'team' FROM ids;
    INSERT INTO trueup.unconfirmed SELECT w, now() FROM ids;
    INSERT INTO trueup.inbox SELECT w, n, 'request', true FROM ids;
    INSERT INTO trueup.queue (workspace_id, priority, queued_at, wakeups) SELECT w, 30, now(), 0 FROM ids;
    DROP TABLE ids;
"""
ROWS_READ = """
    SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class
    WHERE relnamespace = 'trueup'::regnamespace AND relkind IN ('r', 'i')
"""


@pytest.mark.parametrize("at_first", [0, 20, 200])
@pytest.mark.parametrize("analyzed_again", [False, True])
async def test_it_reads_only_the_workspaces_own_rows(stack, at_first, analyzed_again):
    """On a connection that made its plans while the tables were small."""
    sql, forget = await stack.connect(), "SELECT trueup.forget_workspace('w' || n) FROM generate_series($1::int, $2) n"
    await sql.execute(CROWD.format(1, at_first) + "ANALYZE;" + CROWD.format(201, 210))
    await sql.execute(forget, 201, 210)
    await sql.execute(CROWD.format(1001, 6000) + "ANALYZE" * analyzed_again)

    async with sql.transaction():
        before = dict(await sql.fetch(ROWS_READ))
        assert [erased for (erased,) in await sql.fetch(forget, 3001, 3050)] == [True] * 50
        read = {name: count - before[name] for name, count in await sql.fetch(ROWS_READ)}
    assert {name: count for name, count in read.items() if count > 50 * 10} == {}
    assert read["history_by_customer"] >= 50, "the counters are on"
