"""Each act has a reason and a preview, and is done once."""

import asyncio

import pytest

from tests.console.support import CATALOGUE

EVERYTHING = """
    SELECT concat((SELECT array_agg(t) FROM trueup.workspaces AS t), (SELECT array_agg(t) FROM trueup.grants AS t),
        (SELECT array_agg(t) FROM trueup.adjustments AS t), (SELECT array_agg(t) FROM trueup.lots AS t),
        (SELECT array_agg(t) FROM trueup.history AS t), (SELECT array_agg(t) FROM trueup.announcements AS t))
"""


async def test_each_preview_shows_what_its_act_then_does(desk, ana):
    for label, typed, effect, told in (
        ("Grant", {"until": "2040-01-31"}, ["Plan", "free", "team"], "Plan granted (plan: free to team)"),
        ("Remove", {}, ["projects", "100", "3"], "Grant removed (plan: team to free)"),
        ("Adjust", {"name": "tokens", "value": "5,000"}, ["tokens", "100", "5,000"], "Values adjusted"),
        ("Remove", {}, ["tokens", "5,000", "100"], "Adjustment removed"),
        ("Add credits", {"amount": "70", "until": "30"}, ["tokens: credits", "0", "70"], "70 credits added"),
        ("Revoke", {}, ["tokens: credits", "70", "0"], "Credits for tokens revoked"),
    ):
        before, reason = await desk.sql.fetchval(EVERYTHING), f"Ticket about {told.lower()}"
        preview = await ana.preview("w", label, reason, **typed)
        assert effect in preview.rows(), preview.words()
        assert await desk.sql.fetchval(EVERYTHING) == before
        page = await preview.press("Confirm")
        assert page.words(".banner.good").startswith("Done:")
        assert told in page.words(".timeline")
        newest = page.words(".timeline li:first-child")
        assert (reason in newest, newest.endswith(f"by {ana.role}")) == (True, True), newest


async def test_a_double_click_extends_a_trial_once(desk, ana):
    end = await desk.run("start_trial('w', 'team')")
    preview = await ana.preview("w", "Extend trial", days="7")
    holder = await desk.stack.connect()
    async with holder.transaction():
        await holder.execute("SELECT FROM trueup.grants FOR UPDATE")
        first = asyncio.create_task(preview.press("Confirm"))
        await desk.stack.until(
            "SELECT count(*) FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE usename = $1 AND NOT granted",
            ana.role,
        )
        first.cancel()  # As a browser does.
        second = asyncio.create_task(preview.press("Confirm"))
    for page in (await second, await preview.press("Confirm")):
        assert page.words(".banner.good") == "Done: extend its trial by 7 days."
    back = await ana.get(preview.path)
    assert ("This has been done." in back.words(), back.html.select("main button")) == (True, [])
    assert (await desk.stack.details("w", "trial_end") - end).days == 7


async def test_of_two_people_who_answer_one_ticket_the_second_is_shown_a_new_preview(desk, ana):
    ben = await desk.staff()
    await desk.run("start_trial('w', 'team')")
    for label, typed in (("Extend trial", {"days": "7"}), ("Add credits", {"amount": "500"})):
        previews = [await person.preview("w", label, **typed) for person in (ana, ben)]
        await desk.run("consume('w', 'tokens', 1)")  # Use is no reason to ask again.
        pages = await asyncio.gather(*(each.press("Confirm") for each in previews))
        stopped, done = sorted(pages, key=lambda page: page.path)
        assert done.words(".banner.good").startswith("Done:")
        assert "the workspace has changed since your preview" in stopped.words()
    assert await desk.sql.fetchval("SELECT credits FROM trueup.balance('w', 'tokens')") == 500
    assert (await ben.post(*previews[0].form("Confirm", csrf=previews[1].form("Confirm")[1]["csrf"]))).status == 403
    await stopped.press("Confirm")
    assert await desk.sql.fetchval("SELECT credits FROM trueup.balance('w', 'tokens')") == 1000


async def test_a_link_says_what_stripe_gives_and_who_loses_by_it(desk, ana):
    await desk.stack.add("w", "other")
    await desk.stack.start("worker")
    await desk.stack.settle()
    assert "Stripe has no customer cus_typo" in (await ana.preview("w", "Relink", customer="cus_typo")).words()
    desk.customer("cus_gone")
    desk.account.delete_customer("cus_gone")
    assert "has been deleted at Stripe" in (await ana.preview("w", "Relink", customer="cus_gone")).words()
    preview = await ana.preview("w", "Relink", customer="cus_other")
    assert "Its present customer, cus_w, pays for team. Stripe goes on billing them." in preview.words()
    assert "This takes the customer away from other" in preview.words()
    assert ["Plan", "team", "free"] in preview.rows()
    await preview.press("Confirm")
    await desk.stack.settle()
    assert [await desk.stack.plan(w) for w in ("w", "other")] == [("team", "subscribed"), ("free", "unlinked")]
    assert f"by {ana.role}" in (await ana.workspace("other")).words(".timeline li:first-child")

    await desk.sql.execute("UPDATE trueup.unread SET due_at = now()")
    await desk.stack.settle()
    assert await ana.listed("payers") == ["cus_w"]
    await ana.act("w", "Unlink")
    assert await desk.stack.plan("w") == ("free", "unlinked")


async def test_a_preview_warns_of_a_gift_in_vain_and_of_a_new_workspace(desk, ana):
    await desk.stack.store("payer", ("active", "price_team_monthly"))
    assert "This adds nothing now" in (await ana.preview("payer", "Grant", plan="team")).words(".banner")
    assert "this creates it" in (await ana.preview("pat@example.com", "Grant")).words(".banner")
    customer = (await desk.stack.row("payer"))["customer_id"]
    assert "is an id of Stripe's" in (await ana.preview(customer, "Grant")).words(".banner")


@pytest.mark.parametrize(
    ("label", "typed", "says"),
    [
        ("Grant", {"reason": "  "}, "Say why"),
        ("Grant", {"until": "03/04/2027"}, "with the year first"),
        ("Grant", {"until": "2020-01-01"}, "is in the past"),
        ("Grant", {"plan": "business"}, "depends on its seats"),
        ("Adjust", {"name": "members", "value": "lots"}, "Give a whole number"),
        ("Adjust", {"name": "members", "value": "+5"}, "the new value itself"),
        ("Add credits", {"amount": "-5"}, "greater than or equal to 1"),
        ("Link", {"customer": "pat@example.com"}, "Search for their email"),
    ],
)
async def test_a_mistake_is_named_and_what_was_typed_is_kept(ana, label, typed, says):
    page = await ana.preview("w", label, **typed)
    assert (page.status, says in page.words()) == (422, True), page.words()
    assert page.form("Preview")[1].items() >= {name: value.strip() for name, value in typed.items()}.items()


async def test_a_preview_can_be_changed(desk, ana):
    form = await (await ana.preview("w", "Add credits", amount="5000")).follow("Change")
    await (await form.press("Preview", amount="500")).press("Confirm")
    assert await desk.sql.fetch("SELECT amount, reason FROM trueup.lots") == [(500, "Ticket 1")]


@pytest.mark.parametrize(("more", "stop"), [("", None), (", stop_at = 150", 1050), (", stop_at = 100", 1000)])
async def test_raising_a_quota_keeps_its_overage(desk, ana, more, stop):
    await desk.stack.apply(CATALOGUE.replace("{ tokens = 100 }", f"{{ tokens = {{ included = 100{more} }} }}"))
    await ana.act("w", "Adjust", name="tokens", value="1 000")
    assert await desk.sql.fetch("SELECT included, stop_at FROM trueup.usage('w') WHERE kind = 'quota'") == [
        (1000, stop)
    ]


async def test_removing_what_was_for_a_week_leaves_the_contract_under_it(desk, ana):
    await desk.sql.execute("""
        SELECT trueup.adjust('a', '{"members": 400}', 'why');
        SELECT trueup.adjust('a', '{"members": 500}', 'why', now() + '7 days');
        SELECT trueup.grant_plan('g', 'team', 'why'), trueup.grant_plan('g', 'team', 'why', now() + '7 days');
    """)
    for workspace in "ag":
        await ana.act(workspace, "Remove")  # The last on the page.
    assert (await desk.stack.details("a", "limits"))["members"] == 400
    assert await desk.sql.fetch("SELECT plan, until FROM trueup.grants") == [("team", None)]


async def test_extending_beside_a_trial_at_stripe_says_which_one_moves(desk, ana):
    await desk.run("start_trial('w', 'team')")
    await desk.stack.store("w", ("trialing", "price_team_monthly"))
    assert "Extend trial" not in (await ana.workspace("w")).links()
    preview = await (await ana.get("/act/extend-trial?workspace=w")).press("Preview", days="7", reason="why")
    assert ("This does not move that one" in preview.words(), preview.rows()[0][0]) == (True, "Trial of team ends")
