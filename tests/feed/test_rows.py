"""What gets a row, and what a cursor may rely on."""

import asyncio

import asyncpg
import pytest

from tables import feed, timers
from tests.feed.support import IS_WRITTEN, Reader, view
from tests.harness import until
from tests.pricing.support import CATALOGUE, refused, store

TEAM, ENDED = ("active", {"price_team_monthly": 1}), ("canceled", {"price_team_monthly": 1})
GRANT = "SELECT trueup.grant_plan($1::text, 'team', 'why')"
CROWD = "INSERT INTO trueup.workspaces (workspace_id) SELECT 'w' || n FROM generate_series(1, {}) AS n"


@pytest.fixture
def reader(stack):
    return Reader(stack)


async def test_each_stored_cause_has_a_row_and_a_sync_that_changes_nothing_has_none(stack, reader):
    await stack.sql.execute("SELECT trueup.link_customer('w', 'cus_' || md5('w'))")
    assert await reader.news("reason") == [("w", "same", "never_synced")]
    await stack.store("w", ("active", "price_team_monthly"))
    assert await reader.news("reason") == [("w", "upgrade", "subscribed")]
    await stack.store("w", ("active", "price_team_monthly"))
    assert await reader.news() == []
    await stack.apply(CATALOGUE.replace("members = 25", "members = 26"))
    assert await reader.news("limits") == [("w", "same", {"members": 26, "projects": 100})]
    for call, expected in (
        ("""adjust('w', '{"sso": true}', 'why')""", ("same", "subscribed")),
        ("unadjust('w')", ("same", "subscribed")),
        ("grant_plan('w', 'business', 'why', seats => 1)", ("upgrade", "granted")),
        ("revoke_plan('w', 'business')", ("downgrade", "subscribed")),
        ("unlink_customer('w')", ("downgrade", "unlinked")),
        ("start_trial('w', 'team')", ("upgrade", "trial")),
    ):
        await stack.sql.execute(f"SELECT trueup.{call}")
        assert await reader.news("reason") == [("w", *expected)], call
        assert reader.copy == await view(stack)
    assert [row["old"] for row in reader.rows] == [None, *(row["new"] for row in reader.rows[:-1])]


async def test_a_cancellation_under_an_override_is_no_downgrade_until_that_ends(stack, reader):
    await store(stack, "w", TEAM)
    await stack.sql.execute("SELECT trueup.set_override('w', 'team', NULL, 'why', NULL)")
    await reader.news()
    await store(stack, "w", ENDED)
    assert await reader.news("status") == [("w", "same", "canceled")]
    assert (await stack.history("w"))[-1]["direction"] == "downgrade"
    await stack.sql.execute("SELECT trueup.set_override('w', NULL, NULL, 'why', NULL)")
    assert await reader.news("reason") == [("w", "downgrade", "inactive")]


async def test_whatever_time_ends_has_a_row_and_so_has_the_recovery(stack, reader):
    await stack.apply('freshness = "4s"\n' + CATALOGUE.replace('"14d"', '"3s"').replace('"7d"', '"3s"'))
    await store(stack, "lapse", TEAM)
    await store(stack, "grace", ("past_due", {"price_team_monthly": 1}), began=None)
    await stack.sql.execute(
        "SELECT trueup.start_trial('trial', 'team'), trueup.grant_plan('grant', 'team', 'why', now() + '3 s'),"
        "trueup.set_override('override', 'team', NULL, 'why', now() + '3 s'),"
        "trueup.adjust('adjusted', '{\"members\": 9}', 'why', now() + '3 s')"
    )
    assert len(await reader.news()) == 6
    await stack.until("SELECT bool_and(limits -> 'members' = '3') FROM trueup.entitlements")
    assert await reader.news("reason") == [
        ("adjusted", "same", "unlinked"),
        ("grace", "downgrade", "inactive"),
        ("grant", "downgrade", "unlinked"),
        ("lapse", "downgrade", "stale"),
        ("override", "downgrade", "unlinked"),
        ("trial", "downgrade", "unlinked"),
    ]
    await stack.sql.execute("SELECT trueup.extend(now() + '1 h', 'why')")
    assert await reader.news("reason") == [("lapse", "upgrade", "subscribed")]


async def test_a_transaction_that_commits_late_comes_after_the_cursor(stack, reader):
    early, undone = await stack.connect(), await stack.connect()
    for connection, workspace in ((early, "early"), (undone, "undone")):
        await connection.execute("BEGIN")
        await connection.execute(GRANT, workspace)
    await stack.sql.execute(GRANT, "late")
    assert await reader.news() == [("late", "upgrade")]
    await early.execute("COMMIT")
    await undone.execute("ROLLBACK")
    assert await reader.news() == [("early", "upgrade")]
    assert [row["id"] for row in reader.rows] == [1, 2]


async def test_a_second_writer_numbers_nothing_until_the_first_has_committed(stack, reader):
    await stack.sql.execute(GRANT, "first")
    writer = await stack.connect()
    await writer.execute("BEGIN; SELECT trueup.write_feed(10)")
    await stack.sql.execute(GRANT, "second")
    assert await reader.news() == []
    await writer.execute("COMMIT")
    assert await reader.news() == [("first", "upgrade"), ("second", "upgrade")]


async def test_a_single_change_passes_a_catalogue_and_an_import(stack, reader):
    await stack.sql.execute(CROWD.format(100))
    await stack.apply(CATALOGUE.replace("members = 3,", "members = 4,"))
    await stack.sql.execute("SELECT trueup.announce_in_bulk(array_agg(workspace_id)) FROM trueup.workspaces")
    await stack.sql.execute(GRANT, "z")
    assert await stack.sql.fetchval("SELECT trueup.write_feed(10)")
    first = [row["workspace_id"] for row in await reader.read()]
    assert "z" in first
    assert len(first) <= 20

    # A second catalogue comes when the first has reached only some.
    await stack.apply(CATALOGUE.replace("members = 3,", "members = 5,"))
    while await stack.sql.fetchval("SELECT trueup.write_feed(10)"):
        pass
    await reader.read()
    assert reader.copy == await view(stack)
    assert await stack.sql.fetchval(IS_WRITTEN)


async def test_a_quota_warns_once_for_each_threshold_in_a_window(stack, reader):
    async def consume(*amounts):
        for amount in amounts:
            await stack.sql.execute("SELECT trueup.consume('w', 'api_calls', $1)", amount)
        return [each[2:] for each in await reader.news("threshold", "used")]

    assert await consume(799) == []
    await stack.sql.execute("BEGIN; SELECT trueup.consume('w', 'api_calls'); ROLLBACK")
    with pytest.raises(asyncpg.PostgresError, match="api_calls"):
        await consume(500)
    assert await consume(1, -100, 150) == [(80, 800)]
    assert reader.rows[0]["kind"] == "quota"
    assert reader.rows[0]["new"].keys() == {"name", "kind", "used", "included", "stop_at", "resets_at", "threshold"}
    assert await consume(150) == [(100, 1000)]
    await stack.sql.execute(
        "UPDATE trueup.counters SET (counted_from, resets_at, counted_at) = "
        "(counted_from - '2 mon'::interval, resets_at - '2 mon'::interval, counted_at - '2 mon'::interval)"
    )
    assert await consume(1000) == [(80, 1000), (100, 1000)]


async def test_an_unlimited_quota_never_warns(stack, reader):
    await stack.sql.execute("""SELECT trueup.adjust('w', '{"api_calls": "unlimited"}', 'why')""")
    await stack.sql.execute("SELECT trueup.consume('w', 'api_calls', 1000000)")
    await reader.news()
    assert [row["kind"] for row in reader.rows] == ["entitlement"]


async def test_a_forgotten_workspace_leaves_one_row_and_may_start_afresh(stack, reader):
    await store(stack, "w", TEAM)
    await stack.sql.execute("SELECT trueup.consume('w', 'api_calls', 50000)")
    await reader.news()
    operator = await stack.connect()
    await stack.sql.execute("SELECT trueup.announce('w'); UPDATE trueup.told SET entitlement = '{}'")
    await operator.execute("BEGIN; SELECT trueup.forget_workspace('w')")
    await stack.sql.execute("SELECT trueup.announce('w')")
    assert await reader.news() == [], "the writer does not wait for the erasure"
    await operator.execute("COMMIT")
    await reader.news()
    assert (reader.copy, [row["kind"] for row in await Reader(stack).read()]) == ({}, ["forgotten"])

    await stack.sql.execute(GRANT, "w")
    await stack.sql.execute("SELECT trueup.forget_workspace('w'), trueup.start_trial('w', 'team')")
    await reader.news()
    assert [(row["kind"], row["old"]) for row in reader.rows[-2:]] == [("forgotten", None), ("entitlement", None)]
    assert reader.copy == await view(stack)


async def test_a_cursor_is_refused_only_if_it_would_miss_rows_or_is_from_elsewhere(stack, reader):
    await stack.sql.execute(CROWD.format(5) + "; SELECT trueup.announce('')")
    await reader.news()
    await stack.sql.execute("UPDATE trueup.feed SET at = now() - interval '36 days' WHERE id <= 3")
    await stack.sql.execute("UPDATE trueup.feed SET at = now() - interval '34 days' WHERE id = 4")
    await timers.prune(stack.db, 400)
    limited = await stack.connect((await stack.role("reader"))[1])
    for cursor, ids in ((None, [4, 5]), (3, [4, 5]), (5, [])):
        assert [row["id"] for row in await limited.fetch("SELECT * FROM trueup.changes($1)", cursor)] == ids
    assert "too old" in await refused(limited, "changes(2)")
    assert "latest_changes" in await refused(limited, "changes(6)")
    assert "max_rows" in await refused(limited, "changes(3, 0)")
    assert dict(await limited.fetch("SELECT workspace_id, new FROM trueup.latest_changes")) == await view(stack)


async def test_a_worker_writes_it_and_notifies_and_the_command_follows(stack):
    assert "The feed is empty" in (await stack.cli("changes")).err
    listener, heard = await stack.connect(), asyncio.Queue()
    await stack.start()
    following = stack.spawn_command("changes", "--follow")
    await stack.sql.execute("SELECT trueup.grant_plan(E'a\\u202e', 'team', 'why')")
    await until(lambda: "first seen on team (granted)" in following.output())

    await listener.add_listener("trueup_entitlements", lambda *got: heard.put_nowait(got[-1]))
    await stack.sql.execute("UPDATE trueup.grants SET until = now(); UPDATE trueup.told SET look_at = now()")
    assert await heard.get() == "a\u202e"
    await until(lambda: "downgrade, team to free; " in following.output())
    assert "limits.members = 3" in following.output()
    ran = await stack.cli("changes", "--json", "--after", 1)
    assert (ran.json["id"], ran.json["workspace_id"], ran.json["old"]["reason"]) == (2, "a\u202e", "granted")
    assert "\u202e" not in ran.out + following.output()
    ahead = await stack.cli("changes", "--after", 3)
    assert (ahead.code, "past the newest" in ahead.err) == (1, True)


async def test_status_says_when_it_is_behind(stack):
    await stack.sql.execute(GRANT, "w")
    await stack.sql.execute("UPDATE trueup.announcements SET at = at - interval '10 minutes'")
    assert "behind with single changes" in (await stack.cli("status")).out
    await feed.write(stack.db)
    await stack.sql.execute("UPDATE trueup.figures_cache SET expires_at = now()")
    assert "at id 1, up to date" in (await stack.cli("status")).out
