"""Changing the catalogue."""

import asyncio

import pytest

from billing.catalogue_file import parse_catalogue
from tables import operators, plans, sync
from tables.queue import Priority
from tests.harness import PAYING

NOW = """
freshness = "72h"
[plans.free]
limits = { members = 3, projects = 3 }
[plans.team]
prices = ["price_team_monthly", "price_team_yearly"]
limits = { members = 25, projects = 100 }
"""
WITHOUT_MONTHLY = NOW.replace('"price_team_monthly", ', "")
ALL_REWRITTEN = "SELECT min(catalogue_version) = trueup.catalogue_version() FROM trueup.workspaces"


@pytest.fixture
async def stack(stack):
    for workspace, price in (("a", "price_team_monthly"), ("b", "price_team_monthly"), ("c", "price_team_yearly")):
        await stack.store(workspace, ("active", price))
    await stack.store("late", ("past_due", "price_team_monthly"))
    await stack.age("a", hours=30)
    return stack


async def apply(stack, text, *options):
    (stack.folder / "plans.toml").write_text(text)
    return await stack.cli("plans", "apply", stack.folder / "plans.toml", *options)


async def test_it_says_what_would_change_and_for_how_many(stack):
    generous = NOW.replace("members = 25", "members = 30") + 'statuses = ["active", "trialing", "past_due"]'
    dry = await apply(stack, generous, "--dry-run")
    assert dry.out.splitlines() == [
        "  team.statuses: add past_due",
        "  team.limits.members: 25 -> 30 (3 workspaces)",
        "  workspaces that move from free to team: 1",
        "Dry run; nothing was changed.",
    ]
    assert (dry.code, await stack.plans()) == (0, {"team": 3, "free": 1})
    assert (await apply(stack, generous, "--json")).json["applied"]
    assert await stack.plans() == {"team": 4}
    assert (await stack.history("late"))[-1]["cause"] == "catalogue"
    assert "already as in the file" in (await apply(stack, generous)).out


async def test_downgrading_payers_needs_force(stack):
    refused = await apply(stack, WITHOUT_MONTHLY)
    assert (refused.code, await stack.plans()) == (3, {"team": 3, "free": 1})
    assert "2 paying workspaces would get a lower plan" in refused.out
    assert "--force" in refused.err
    assert (await apply(stack, WITHOUT_MONTHLY, "--force")).code == 0
    assert await stack.plan("a") == ("free", "unknown_price")


@pytest.mark.parametrize(
    ("old", "new", "harm"),
    [
        ("members = 25", "members = 24", "3 paying workspaces would get a lower plan or a lower limit"),
        ("members = 25", 'members = "seats"', "3 paying workspaces would get a lower plan or a lower limit"),
        ("plans.team", "plans.business", "plan team is dropped, and in use by 3 workspaces"),
        ("72h", "24h", "1 paying workspace would lapse at once under the shorter freshness"),
    ],
)
async def test_other_harms(stack, old, new, harm):
    preview = await stack.apply(NOW.replace(old, new))
    assert (preview.harms, preview.applied) == ([harm], False)
    async with stack.db.transaction() as connection:
        assert await plans.current(connection) == parse_catalogue(NOW)


async def test_a_plan_in_use_by_an_override_alone_is_in_use(stack):
    await stack.apply(NOW + "[plans.partner]\nlimits = { members = 50, projects = 500 }")
    await operators.set_override(stack.db, "friend", "partner", None, "a deal", None)
    assert (await stack.apply(NOW)).harms == ["plan partner is dropped, and in use by 1 workspace"]
    await stack.apply(NOW, force=True)
    assert await stack.plan("friend") == ("free", "unlinked")


async def test_not_even_force_drops_a_resource_that_is_enforced(stack):
    await stack.sql.execute("CREATE TABLE people (w text); SELECT trueup.enforce_limit('people', 'w', 'members')")
    preview = await stack.apply(NOW.replace("members", "users"), force=True)
    assert not preview.applied
    assert "members is enforced on people" in preview.blockers[0]


@pytest.fixture
def pause(monkeypatch):
    """Stops an apply once it has its preview. Set `go` to let it switch."""
    prepared, go, prepare = asyncio.Event(), asyncio.Event(), plans._prepare

    async def paused(*args):
        seen = await prepare(*args)
        prepared.set()
        await go.wait()
        return seen

    monkeypatch.setattr(plans, "_prepare", paused)
    return prepared, go


async def test_while_a_catalogue_is_prepared_everything_goes_on_and_nothing_is_missed(stack, pause):
    prepared, go = pause
    await stack.store("relinked", PAYING)
    applying = asyncio.create_task(stack.apply(WITHOUT_MONTHLY, force=True))
    await prepared.wait()
    await stack.store("a", ("active", "price_team_yearly"))
    await stack.store("c", PAYING)
    await stack.store("new", PAYING)
    await stack.sql.execute("SELECT trueup.unlink_customer('relinked'), trueup.link_customer('relinked', 'cus_other')")
    assert await stack.plans() == {"team": 4, "free": 2}, "still by the old catalogue"

    # With every row held, none can be rewritten, so what follows is what readers see at the switch.
    holder = await stack.connect()
    await holder.execute("BEGIN; SELECT FROM trueup.workspaces FOR UPDATE")
    go.set()
    assert (await applying).applied
    expected = {
        "a": ("team", "subscribed"),
        **dict.fromkeys(("b", "c", "new"), ("free", "unknown_price")),
        "late": ("free", "inactive"),
        "relinked": ("free", "never_synced"),
    }
    assert {workspace: await stack.plan(workspace) for workspace in expected} == expected

    await holder.execute("COMMIT")
    await stack.start("worker", TRUEUP_SWEEP_SECONDS=600)
    await stack.until(ALL_REWRITTEN)
    assert {workspace: await stack.plan(workspace) for workspace in expected} == expected
    moved = "SELECT array_agg(workspace_id ORDER BY workspace_id) FROM trueup.history WHERE cause = 'catalogue'"
    assert await stack.sql.fetchval(moved) == ["b", "c", "new"]


async def test_a_sync_and_an_import_that_commit_after_the_switch_follow_it_too(stack):
    await stack.link("new")
    (claim,) = await sync.claim(stack.db, ["new"], Priority.URGENT, 1e6, 30)
    said = (await stack.row("a"))["subscriptions"]
    result = {"workspace_id": "new", "customer_id": claim.customer_id, "token": claim.token, "subscriptions": said}
    writer = await stack.connect()
    await writer.execute("BEGIN")
    await writer.execute("SELECT trueup.finish_claims($1, '1 hour')", [result | {"dates": {}}])
    await writer.execute("SELECT trueup.write_links('import', '{imported}', '{cus_imported}', '{team}')")
    assert (await stack.apply(NOW.replace("plans.team", "plans.business"), force=True, patience=0)).applied
    await writer.execute("COMMIT")

    for _ in ("derived on reading", "rewritten"):
        assert [await stack.plan(w) for w in ("new", "imported")] == [
            ("business", "subscribed"),
            ("free", "never_synced"),
        ]
        await plans.rederive(stack.db)
    assert [(await stack.row(w))["plan"] for w in ("new", "imported")] == ["business", None]
    assert [change["new_plan"] for change in await stack.history("new")] == ["team", "business"]


async def test_an_override_that_commits_after_its_plan_was_dropped_does_not_come_back_with_it(stack):
    with_partner = NOW + "[plans.partner]\nlimits = { members = 50, projects = 500 }"
    await stack.apply(with_partner)
    operator = await stack.connect()
    await operator.execute("BEGIN; SELECT trueup.set_override('friend', 'partner', NULL, 'a deal', NULL)")
    assert (await stack.apply(NOW, patience=0)).applied
    await operator.execute("COMMIT")
    for catalogue in (NOW, with_partner):
        await stack.apply(catalogue)
        assert await stack.plan("friend") == ("free", "unlinked")


async def test_a_change_of_values_alone_rewrites_no_row(stack):
    versions = "SELECT array_agg(xmin::text ORDER BY workspace_id) FROM trueup.workspaces"
    before = await stack.sql.fetchval(versions)
    await stack.apply(NOW.replace("members = 25", "members = 30"))
    assert ((await stack.details("a", "limits"))["members"], await stack.sql.fetchval(versions)) == (30, before)


async def test_a_long_preview_tells_how_far_it_has_come_and_counts_every_page(stack, monkeypatch):
    monkeypatch.setattr(plans, "_PAGE", 3)
    monkeypatch.setattr(plans, "_PROGRESS_SECONDS", 0)
    told = []
    preview = await stack.apply(NOW.replace("members = 25", "members = 24"), tell=told.append)
    assert [line.split()[-1] for line in told] == ["25%", "50%", "75%", "100%"]
    assert preview.losses == {"members": 3}


@pytest.mark.parametrize(("end", "reason"), [("COMMIT", "unlinked"), ("ROLLBACK", "unknown_price")])
async def test_an_open_unlink_stops_neither_the_catalogue_nor_a_sync(stack, end, reason):
    application = await stack.connect()
    await application.execute("BEGIN; SELECT trueup.unlink_customer('a')")
    assert (await apply(stack, WITHOUT_MONTHLY, "--force", "--timeout", 0)).code == 0
    assert await stack.plans() == {"team": 1, "free": 3}
    await stack.store("b", ("active", "price_team_yearly"))

    assert (await stack.apply(WITHOUT_MONTHLY.replace("yearly", "weekly"), force=True, patience=0)).applied
    await application.execute(end)
    assert await stack.plan("a") == ("free", reason)


async def test_a_write_to_a_row_that_is_behind_the_catalogue_comes_after_it_in_the_history(stack):
    await stack.apply(NOW + "[plans.partner]\nlimits = { members = 50, projects = 500 }")
    await operators.set_override(stack.db, "late", "partner", None, "a deal", None)
    holder = await stack.connect()
    await holder.execute("BEGIN; SELECT FROM trueup.workspaces FOR UPDATE")
    await stack.apply(NOW.replace("plans.team", "plans.business"), force=True)
    await holder.execute("COMMIT")
    assert await stack.plans() == {"business": 3, "free": 1}

    await stack.store("a", PAYING)
    await stack.sql.execute("SELECT trueup.unlink_customer('b')")
    await operators.set_override(stack.db, "c", "free", None, "abuse", None)
    await operators.set_override(stack.db, "late", "business", None, "a new deal", None)
    assert await stack.plan("a") == ("business", "subscribed")
    causes = {w: [change["cause"] for change in await stack.history(w)][1:] for w in ("a", "b", "c", "late")}
    assert causes == {
        "a": ["catalogue"],
        "b": ["catalogue", "unlink"],
        "c": ["catalogue", "override"],
        "late": ["override_ended", "override"],
    }


async def test_a_payer_who_has_lapsed_still_counts_as_harmed(stack):
    await stack.age(hours=100)
    preview = await stack.apply(NOW.replace("members = 25", "members = 24"))
    assert preview.harms == ["3 paying workspaces would get a lower plan or a lower limit"]


async def test_an_override_stands_above_stripe_and_staleness_until_it_ends(stack):
    ran = await stack.cli("override", "late", "team", "--reason", "invoice's in the post", "--until", "30d", "--json")
    assert (ran.json["effective_plan"], ran.json["reason"], ran.json["synced_plan"]) == ("team", "override", "free")
    change = (await stack.history("late"))[-1]
    assert (change["cause"], change["old_plan"], change["new_plan"]) == ("override", "free", "team")
    assert change["note"].startswith("invoice's in the post (by trueup, until 2")
    await stack.store("late", ("canceled", PAYING[1]))
    await stack.age("late", hours=100)
    assert await stack.plan("late") == ("team", "override")
    await stack.sql.execute("UPDATE trueup.grants SET until = now() WHERE workspace_id = 'late'")
    assert await stack.plan("late") == ("free", "inactive")

    await operators.set_override(stack.db, "b", "free", None, "abuse", None)
    assert await stack.plan("b") == ("free", "override")
    assert (await stack.cli("override", "b", "--clear")).out == "b follows Stripe again, and is on team (subscribed).\n"


async def test_a_wrong_override_names_its_fault(stack):
    for arguments, code, words in (
        (["c", "gold", "--reason", "why"], 1, "Use one of: free, team"),
        (["c", "team", "--reason", "why", "--until", "2020-01-01"], 1, "is in the past"),
        (["typo", "--clear"], 1, "has no override"),
        (["c", "team"], 2, "--reason"),
    ):
        ran = await stack.cli("override", *arguments)
        assert ran.code == code
        assert words in ran.err
    assert await stack.plans() == {"team": 3, "free": 1}
