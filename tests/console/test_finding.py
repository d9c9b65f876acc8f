"""From what a ticket gives to a workspace's page, and what that says."""

import pytest

from tests.console import scene
from tests.console.support import CATALOGUE
from tests.harness import until
from trueup.console import kept
from trueup.local.ports import HOST, free_port


async def test_any_id_leads_to_the_workspace(desk, ana):
    await scene.set_up(desk)
    bought = await desk.sql.fetchrow("SELECT id, payment FROM trueup.sales")
    with desk.account.quietly():
        unstored = desk.account.sales.payment_of(desk.account.sales.buy("cus_QxT4mAcme01", ["price_pack"]))
    for text in (" acme ", "cus_QxT4mAcme01", "sub_QxT4mAcme01", *bought, unstored, f"{unstored}_secret_abc"):
        assert (await ana.search(text)).path == "/workspace?id=acme", text
    assert (await ana.search("soylent")).path == "/workspace?id=soylent"
    assert (await ana.search("sub_R9kGlobex02")).path == "/customers?id=cus_R9kGlobex02"
    assert "Nothing found for pi_unknown" in (await ana.search("pi_unknown")).words()
    assert (await ana.search("x" * 256)).status == 400

    reads = len(desk.stack.reads())
    page = await (await ana.search("newcomer")).follow("Open it as a workspace all the same")
    assert "never heard of this workspace" in page.words()
    assert len(desk.stack.reads()) == reads


async def test_an_email_shows_each_customer_and_who_pays(desk, ana):
    desk.customer("cus_old", "pat@example.com", status="active")
    desk.account.cancel_subscription("sub_old")
    desk.customer("cus_similar", "pat@example.com.au", status="active")
    desk.account.create_price("price_new", lookup_key="business")
    desk.customer("cus_pays", "Pat@example.com", prices=["price_new"])
    desk.customer("cus_empty", "pat@example.com")
    await desk.stack.link("w", "cus_empty")
    page = await ana.search("Smith, Pat <mailto:pat@example.com>.")
    cards = {card["aria-label"]: card.select_one(".pill").get_text() for card in page.html.select(".customer")}
    assert next(iter(cards.items())) == ("cus_pays", "pays for business")
    assert cards == {
        "cus_pays": "pays for business",
        "cus_old": "its subscription is canceled",
        "cus_empty": "has no subscription",
    }
    assert "No customer at Stripe has that email" in (await ana.search("o'neil@example.com")).words()

    desk.stack.faults.fail(400, path="/v1/customers/search")
    page = await ana.search("pat@example.com")
    assert ("in other letter case is not shown" in page.words(), len(page.html.select(".customer"))) == (True, 2)
    desk.stack.faults.fail(500)
    assert "Stripe could not be asked" in (await ana.search("pat@example.com")).words()


async def test_a_purchase_whose_webhook_was_lost_is_found_and_its_refund_is_told(desk, ana):
    desk.customer("cus_w", "pat@example.com")
    await desk.stack.link("w")
    await desk.stack.start()
    await desk.stack.settle()
    with desk.account.quietly():
        payment = desk.account.sales.payment_of(desk.account.sales.buy("cus_w", ["price_pack"]))
    assert "a purchase that is missing here: token_pack" in (await ana.get("/workspace/stripe?id=w")).words()
    form = await (await ana.search("pat@example.com")).follow("Sync it")
    preview = await form.press("Preview", reason="Ticket 1")
    assert "It has also paid for token_pack" in preview.words()
    await preview.press("Confirm")
    await desk.stack.settle()
    assert "Stripe agrees" in (await ana.get("/workspace/stripe?id=w")).words()

    refund = desk.account.sales.refund(payment)
    await desk.stack.settle()
    page = await ana.search(refund)
    assert "5,000 credits for tokens taken back" in page.words(".timeline li:first-child")
    assert "Revoke" not in page.links()


async def test_the_command_serves_it_and_keeps_no_email_or_password(closed_desk):
    desk, port = closed_desk, free_port()
    desk.customer("cus_1", "pat@example.com", status="active")
    desk.stack.settings["TRUEUP_LOG_LEVEL"] = "debug"
    process, desk.url = desk.stack.spawn_command("console", "--port", port), f"http://{HOST}:{port}"
    await until(lambda: '"ready"' in process.output())
    role, _ = await desk.stack.role("operator")
    await desk.sql.execute(f"ALTER ROLE {role} PASSWORD 'hunter2'")
    await (await desk.visitor("hunter2")).sign_in()
    person = await desk.visitor(role)
    await person.sign_in("hunter2")
    page = await person.search("pat@example.com")
    assert ("pat@example.com" in page.words(), "pat" in page.path) == (True, False)
    await (await (await page.follow("Link to a workspace")).press("Preview", workspace="w", reason="r")).press(
        "Confirm"
    )

    await until(lambda: "done by hand" in process.output())
    tables = await desk.sql.fetch(
        "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'trueup'::regnamespace AND relkind = 'r'"
    )
    kept = process.output() + str([await desk.sql.fetch(f"SELECT t::text FROM {name} AS t") for (name,) in tables])
    assert ("pat@" in kept, "pat%40" in kept, "hunter2" in kept, "cus_1" in kept) == (False, False, False, True)


async def test_a_workspace_has_all_that_a_ticket_needs(desk, ana):
    await scene.set_up(desk)
    page = await ana.workspace("acme")
    assert page.words("#reply").startswith("You are on the Team plan through your subscription, which renews on ")
    assert "projects 62 of 100" in page.words(".usage")
    assert "8,600 available, 7,000 credits" in page.words(".usage")
    members, *_ = page.rows("[aria-labelledby=values]")
    assert members[:2] == ["members", "40"]
    assert members[2].startswith(f"plan team: 25adjusted by {scene.ROLE} at ")
    assert [row[0] for row in page.rows("[aria-labelledby=credits]")] == ["2,000 tokens", "5,000 tokens"]
    assert page.rows("[aria-labelledby=purchases]")[0][2] == "gave 5,000 tokens"
    assert page.rows("[aria-labelledby=windows]")[0][3] == "8,400 of 10,000"
    for told in (
        "Values adjusted members = 40: Ticket 4182",
        f"by {scene.ROLE}",
        "Plan changed from free to team",
        "Reached 80% of tokens",
    ):
        assert told in page.words(".timeline")
    assert "https://dashboard.stripe.com/test/customers/cus_QxT4mAcme01" in page.links().values()
    assert "A payment failed" in (await ana.workspace("hooli")).words(".timeline")

    assert "Stripe agrees" in (await page.follow("Compare with Stripe")).words()
    with desk.account.quietly():
        desk.account.cancel_subscription("sub_QxT4mAcme01")
    comparison = await page.follow("Compare with Stripe")
    assert "Stripe differs from what trueup has stored, and gives free" in comparison.words()
    preview = await (await comparison.follow("Sync to store it")).press("Preview", reason="Ticket 9")
    assert preview.rows() == [["Plan by Stripe", "team", "free"]]
    await preview.press("Confirm")
    await desk.stack.settle()
    assert "because your subscription has ended" in (await ana.workspace("acme")).words("#reply")
    desk.stack.faults.fail(500)
    assert "Stripe could not be read" in (await page.follow("Compare with Stripe")).words()


async def test_the_sentence_fits_each_case_and_keeps_what_staff_wrote(desk, ana):
    for workspace, *subscription in (
        ("failed", "unpaid", "price_team_monthly"),
        ("odd", "active", "price_other"),
        ("lapsed", "active", "price_team_monthly"),
        ("attempt", "incomplete", "price_team_monthly"),
        ("grace", "active", "price_team_monthly"),
        ("grace", "past_due", "price_team_monthly"),
        ("helped", "past_due", "price_team_monthly"),
    ):
        await desk.stack.store(workspace, subscription)
    await desk.stack.age("lapsed", hours=73)
    await desk.sql.execute("""
        SELECT trueup.start_trial('trying', 'team'), trueup.start_trial('tried', 'team');
        SELECT trueup.link_customer('new', 'cus_new');
        SELECT trueup.extend_trial('tried', '-14 days', 'private');
        SELECT trueup.set_override('held', 'free', NULL, 'private', NULL);
        SELECT trueup.grant_plan('friend', 'team', 'private', '2040-02-03 12:00Z');
        SELECT trueup.grant_plan('helped', 'team', 'private', '2040-02-03 12:00Z');
    """)
    for workspace, says in {
        "failed": "You are on the Free plan, because your last payment did not go through.",
        "odd": "The fault is ours",
        "lapsed": "We could not confirm your subscription",
        "attempt": "the first payment for your subscription has not gone through yet",
        "grace": "to keep the plan, please pay the open invoice before",
        "helped": "You are on the Team plan until 3 February 2040, with or without your subscription.",
        "trying": "You are on a trial of the Team plan until",
        "tried": "because your trial of the Team plan ended on",
        "new": "while we check your subscription",
        "held": "You are on the Free plan, which we have set for your workspace.",
        "friend": "which we have given you until 3 February 2040.",
        "nobody": "we have no subscription on record",
    }.items():
        sentence = (await ana.workspace(workspace)).words("#reply")
        assert (says in sentence, "private" in sentence, "sub_" in sentence) == (True, False, False), sentence


async def test_without_a_key_it_says_what_it_cannot_do(closed_desk):
    desk = await closed_desk.open(STRIPE_API_KEY=None, STRIPE_METER_KEY=None)
    ana = await desk.staff()
    await desk.stack.link("w")
    for page in (
        await ana.search("pat@example.com"),
        await (await ana.workspace("w")).follow("Compare with Stripe"),
        await ana.get("/customers?id=cus_w"),
        await ana.preview("w", "Relink", customer="cus_2"),
    ):
        assert "The console has no Stripe key" in page.words()


@pytest.mark.parametrize("freshness", ["72h", "never"])
async def test_the_overview_gives_verdicts_with_their_fixes_and_charts_the_lag(desk, freshness):
    await desk.stack.apply(f'freshness = "{freshness}"\n{CATALOGUE}', force=True)
    for name in ("fresh", "old", "older"):
        await desk.stack.store(name, ("active", "price_team_monthly"))
    await desk.stack.age("old", hours=50)
    await desk.stack.age("older", hours=80)
    page = await (await desk.staff("monitoring")).get("/")
    assert "No worker is alive. Start trueup worker or trueup run ." in page.words(".verdicts .bad")
    assert ("Paid workspaces that have lapsed: 1. See the list" in page.words()) == (freshness != "never")
    assert page.html.select_one(".chart")["aria-label"].endswith("0 to 6 h: 1. 48 h to 54 h: 1. over 72 h: 1.")


async def test_a_slow_overview_keeps_nobody_waiting_and_an_overdue_one_is_not_shown(desk, ana, monkeypatch):
    monkeypatch.setattr(kept, "_WAIT_SECONDS", 0)
    holder = await desk.stack.connect()
    async with holder.transaction():
        await holder.execute("LOCK trueup.workers")
        desk.console.status.expire()
        assert "Sync lag" in (await ana.get("/")).words()
        monkeypatch.setattr(kept, "_OVERDUE_SECONDS", 0)
        assert "Counting the workspaces" in (await ana.get("/")).words()
    monkeypatch.undo()

    async def is_back():
        return "Sync lag" in (await ana.get("/")).words()

    await until(is_back)
