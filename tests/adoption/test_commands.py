"""`import` and `compare`."""

import asyncio
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from tables import adoption
from tables.adoption import Link
from tests.harness import PAYING, reaches

HEADER = "workspace_id,customer_id,plan,synced_at\n"
ROWS = "SELECT * FROM trueup.workspaces ORDER BY 1"


async def run(stack, text, *options, command="import"):
    (stack.folder / "file.csv").write_text(text)
    return await stack.cli(command, stack.folder / "file.csv", *options)


async def test_a_payer_stays_paid_until_the_first_sync_which_then_decides(stack):
    yesterday = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
    text = f"{HEADER}pays,cus_seed_0,team,{yesterday}\nleft,cus_seed_1,team,\nnew,cus_seed_2,,\nnever,,free,\n"
    dry = await run(stack, text, "--dry-run", "--json")
    assert (dry.json["linked"], dry.json["no_customer"], await stack.plans()) == (3, 1, {})
    ran = await run(stack, text)
    assert (ran.code, "Writing" in ran.err) == (0, True)
    assert [await stack.plan(w) for w in ("pays", "new")] == [("team", "subscribed"), ("free", "never_synced")]
    assert (await stack.entitlement("pays"))["synced_at"] == yesterday
    assert [change["cause"] for change in await stack.history("left")] == ["import"]

    before = await stack.sql.fetch(ROWS)
    assert (await run(stack, text, "--json")).json["unchanged"] == 3
    assert (await run(stack, "workspace_id,customer_id\npays,cus_seed_0", "--json")).json["unchanged"] == 1
    assert await stack.sql.fetch(ROWS) == before

    stack.account.seed(3)
    stack.account.cancel_subscription("sub_seed_1")
    await stack.start("worker")
    await stack.settle()
    before = await stack.sql.fetch(ROWS)
    assert (await run(stack, text, "--json")).json["already_synced"] == 3
    assert await stack.sql.fetch(ROWS) == before
    assert [(await stack.plan(w))[0] for w in ("pays", "left", "new")] == ["team", "free", "team"]


async def test_conflicts_are_reported_by_line_and_nothing_is_imported(stack):
    await stack.link("a")
    await stack.link("gone")
    await stack.sql.execute("SELECT trueup.unlink_customer('gone')")
    text = f"{HEADER}ok,cus_ok,team,2020-01-01\na,cus_b,,\nc,cus_a,,\ngone,cus_gone,,\n\x1b[2J,,team,\n"
    refused = await run(stack, text)
    assert refused.code == 3
    assert refused.out.splitlines()[:4] == [
        "line 3: workspace a is already linked to cus_a; unlink it first",
        "line 4: customer cus_a is already linked to workspace a; unlink that first",
        "line 5: workspace gone has been unlinked; to undo that, call trueup.link_customer",
        "line 6: \\x1b[2J is on team with no customer; give one, or use `trueup grant-plan`",
    ]
    assert await stack.plan("ok") == ("free", "unlinked")
    partial = await run(stack, text, "--skip-invalid")
    assert (partial.code, await stack.plan("ok")) == (3, ("free", "stale"))
    assert "Payers whose synced_at is over 72h old: 1." in partial.out


async def test_a_link_made_during_the_import_fails_it_whole(stack):
    application = await stack.connect()
    await application.execute("BEGIN; SELECT trueup.link_customer('w', 'cus_theirs')")
    importing = asyncio.create_task(run(stack, f"{HEADER}first,cus_1,team,\nw,cus_ours,team,\n"))
    await stack.until(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
    await application.execute("COMMIT")
    assert "Nothing was imported, because meanwhile workspace w" in (await importing).err
    assert await stack.plans() == {"free": 1}


async def test_a_read_claimed_before_the_import_cannot_downgrade_it_unproven(stack):
    stack.faults.unknown_customer_lists_empty = True
    stall = stack.faults.stall()
    await stack.link("w")
    worker = await stack.start("worker", TRUEUP_LEASE_SECONDS=600)
    await stall.reached()
    assert (await run(stack, f"{HEADER}w,cus_w,team,", "--json")).json["updated"] == 1
    stall.release()
    await reaches(worker, "trueup_syncs_total", outcome="failed")
    assert await stack.plan("w") == ("team", "subscribed")


async def test_import_and_compare_from_the_applications_table(stack):
    await stack.sql.execute(
        "CREATE TABLE teams AS SELECT n AS id, 'cus_seed_' || n AS stripe_customer_id, 'team' AS plan, "
        "(now() AT TIME ZONE 'Asia/Tokyo') AS checked FROM generate_series(0, 11999) AS n"
    )
    query = "SELECT id AS workspace_id, stripe_customer_id, plan, checked AS synced_at FROM teams -- all of them"
    refused = await stack.cli("import", "--query", query)
    assert "row 1: synced_at" in refused.out
    assert "and 11,980 more" in refused.out
    assert (await stack.cli("import", "--query", query, "--timezone", "Asia/Tokyo")).code == 0
    assert await stack.plans() == {"team": 12000}
    compared = await stack.cli("compare", "--query", query + "\n;", "--json")
    assert (compared.code, compared.json["agree"], compared.json["unconfirmed"]) == (3, 0, 12000)

    for bad, message in (
        ("SELECT id FROM teams", "no column workspace_id"),
        ("SELECT trueup.link_customer(-1, 'cus_1')", "read-only"),
    ):
        assert message in (await stack.cli("import", "--query", bad)).err


async def test_compare_sorts_differences_by_what_a_switch_would_do(stack):
    for workspace in ("same", "gains", "unlisted"):
        await stack.store(workspace, PAYING)
    await stack.store("loses", ("unpaid", PAYING[1]))
    text = "workspace_id,plan\nsame,Team\ngains,\nloses,team\nforgotten,team\nplain,free\n"
    ran = await run(stack, text, "--json", command="compare")
    assert (ran.code, ran.json["agree"]) == (3, 2)
    assert [(d["workspace_id"], d["kind"], d["reason"]) for d in ran.json["differences"]] == [
        ("forgotten", "would_lose", "unlinked"),
        ("gains", "would_gain", "subscribed"),
        ("loses", "would_lose", "inactive"),
        ("unlisted", "not_listed", "subscribed"),
    ]
    assert "2 would get a lower plan from trueup" in (await run(stack, text, command="compare")).out
    agreed = await run(stack, "workspace_id,plan\nsame,team\ngains,team\nunlisted,team", command="compare")
    assert (agreed.code, agreed.out) == (0, "3 of 3 workspaces agree.\n")


files = st.lists(
    st.tuples(st.sampled_from(["synced", "a", "b", "c"]), st.sampled_from("0123"), st.sampled_from([None, "team"])),
    unique_by=(lambda row: row[0], lambda row: row[1]),
)


async def test_any_series_of_imports_keeps_links_and_synced_rows_and_is_repeatable(stack):
    await stack.store("synced", PAYING)
    await stack.sql.execute("UPDATE trueup.workspaces SET customer_id = 'cus_0'")
    synced, loop = await stack.row("synced"), asyncio.get_running_loop()

    async def check(series):
        await stack.sql.execute("DELETE FROM trueup.workspaces WHERE workspace_id <> 'synced'")
        expected = {"synced": ("cus_0", "team")}
        for rows in series:
            links = [Link(line, w, f"cus_{customer}", plan) for line, (w, customer, plan) in enumerate(rows)]
            async with stack.db.transaction() as connection:
                await adoption.write(
                    connection, (await adoption.judge(connection, links, True)).to_write, lambda _: None
                )
                assert (await adoption.judge(connection, links, True)).to_write == []
            for _, w, customer, plan, *_ in links:
                if w != "synced" and all((other == w) == (c == customer) for other, (c, _) in expected.items()):
                    expected[w] = customer, plan
        assert {
            row["workspace_id"]: (row["customer_id"], row["plan"]) for row in await stack.sql.fetch(ROWS)
        } == expected
        assert await stack.row("synced") == synced

    @settings(max_examples=40)
    @given(st.lists(files, max_size=3))
    def holds(series):
        asyncio.run_coroutine_threadsafe(check(series), loop).result()

    await asyncio.to_thread(holds)


STRIPES_EXPORT = """id,Customer ID,Plan,Quantity,Status,workspace_id (metadata)
sub_1,cus_A1,price_team_monthly,4,active,acme
sub_2,cus_B2,price_team_monthly,1,canceled,bolt
sub_3,cus_A1,price_long_gone,1,canceled,acme
sub_4,cus_C3,price_team_yearly,1,Past due,core
"""


async def test_the_catalogue_judges_the_prices_in_stripes_export(stack):
    wrong = "sub_5,cus_D4,price_other,1,active,dune\nsub_6,cus_E5,price_team_monthly,1,paid,echo\n"
    ran = await run(stack, STRIPES_EXPORT + wrong, "--skip-invalid", "--json")
    assert [(each["line"], each["problem"].split()[0]) for each in ran.json["problems"]] == [(6, "plan"), (7, "status")]
    stored = await stack.sql.fetch("SELECT workspace_id, plan, seats FROM trueup.workspaces ORDER BY 1")
    assert list(map(tuple, stored)) == [("acme", "team", 4), ("bolt", None, None), ("core", None, None)]
    assert (await run(stack, STRIPES_EXPORT, "--json", command="compare")).json["unconfirmed"] == 3


async def test_a_column_can_be_named_and_a_status_of_the_applications_own_decides_nothing(stack):
    text = "id,workspace_id,Stripe customer id,tier,status\nacme,7,cus_A1,team,canceled\n"
    refused = await run(stack, text.replace("workspace_id", "parent"))
    assert (refused.code, "--column workspace_id=TITLE" in refused.err) == (1, True)
    assert "names level" in (await run(stack, text, "--column", "plan=level")).err
    assert (await run(stack, text, "--column", "workspace=id")).code == 2
    ran = await run(stack, text, "--column", "workspace_id=id", "--column", "plan=Tier")
    assert (ran.code, await stack.plan("acme")) == (0, ("team", "subscribed"))
    assert "not read: workspace_id, status." in ran.out
