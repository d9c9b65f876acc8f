"""`status`, `explain`, `stuck`, `sync` and `doctor`."""

import asyncio
import time

import pytest

from tables import operators
from tests.harness import PAYING
from trueup.diagnosis import checks
from trueup.local.ports import free_port


@pytest.fixture
def stack(stack):
    """No command may need the broker."""
    stack.settings["KAFKA_BOOTSTRAP_SERVERS"] = f"127.0.0.1:{free_port()}"
    return stack


async def start(stack):
    return await stack.start(KAFKA_BOOTSTRAP_SERVERS=None)


async def test_status_is_quiet_when_all_is_well_and_names_what_is_not(stack):
    await stack.add("a", "b", "c")
    service = await start(stack)
    await stack.settle()
    well = await stack.cli("status")
    assert (well.code, well.out.splitlines()[0]) == (0, "All is well.")
    assert "3 paid of 3 linked (test mode)" in well.out
    assert f":{service.pid} " in well.out

    service.kill()
    await stack.sql.execute("UPDATE trueup.workers SET seen_at = now() - interval '1 hour'")
    await stack.age("a", hours=73)
    await stack.age("b", hours=70)
    unwell = await stack.cli("status", "--json")
    figures = unwell.json["figures"]
    assert (unwell.code, figures["lapsed_workspaces"], len(unwell.json["problems"])) == (3, 1, 3)
    assert figures["paid_workspaces_older_than"] == {"1": 2, "6": 2, "24": 2, "48": 2, "66": 2, "72": 1}
    assert 3600 < figures["next_lapse_seconds"] < 7200


async def test_explain_by_any_id_and_against_stripe_now(stack):
    await stack.add("w")
    await start(stack)
    await stack.settle()
    stack.account.update_subscription("sub_w", cancel_at_period_end=True)
    await stack.settle()
    answers = await asyncio.gather(*(stack.cli("explain", id_, "--json") for id_ in ("w", "cus_w", "sub_w")))
    assert {(ran.code, ran.json["workspace_id"]) for ran in answers} == {(0, "w")}
    agreed = await stack.cli("explain", "w", "--live")
    assert agreed.code == 0
    for words in (
        "Workspace w is on team (subscribed).",
        "Subscription sub_w is active",
        "plan team: 25",
        "(in 72 h)",
        "price_team_monthly x1  cancels at",
        stack.account.events[-1].id,
        stack.reads()[0].request_id,
        "That is what trueup has stored.",
    ):
        assert words in agreed.out

    with stack.account.quietly():
        stack.account.cancel_subscription("sub_w")
        stack.account.create_subscription(stack.account.create_customer("cus_stranger"), id="sub_stranger")
    differs = await stack.cli("explain", "w", "--live")
    assert (differs.code, "gives free (inactive)" in differs.out) == (3, True)
    assert await stack.plan("w") == ("team", "subscribed")
    unknown = await stack.cli("explain", "sub_stranger", "--json")
    assert (unknown.code, "add --live" in unknown.json["error"]) == (1, True)
    stranger = await stack.cli("explain", "sub_stranger", "--live")
    assert (stranger.code, "Once linked, that gives team" in stranger.out) == (3, True)


async def test_explain_has_words_for_every_reason(stack):
    await stack.store("stale", PAYING)
    await stack.age("stale", hours=80)
    await stack.store("inactive", ("unpaid", PAYING[1]))
    await stack.store("unknown_price", ("active", "price_new"))
    await stack.store("no_subscription")
    await stack.link("never_synced")
    await operators.set_override(stack.db, "override", "team", None, "a deal", None)
    await stack.link("unlinked")
    await stack.sql.execute("SELECT trueup.unlink_customer('unlinked')")
    expected = {
        "stale": (3, "It pays for team, but that lapsed"),
        "inactive": (0, "sub_0 is unpaid"),
        "unknown_price": (3, "none of its prices is in a plan"),
        "no_subscription": (0, "has no subscription"),
        "never_synced": (0, "has not been read yet"),
        "override": (0, "with no end: a deal"),
        "unlinked": (0, "linked to no Stripe customer"),
    }
    for reason, (code, words) in expected.items():
        ran = await stack.cli("explain", reason)
        assert (ran.code, f"({reason})." in ran.out, words in ran.out) == (code, True, True), ran.out


async def test_from_stuck_to_synced(stack):
    await stack.add("broken", "sound")
    await stack.link("missing")
    failure = stack.faults.fail(500, customer="cus_broken")
    await stack.sql.execute("UPDATE trueup.workspaces SET failures = 7")
    await start(stack)
    await stack.settle()
    listed = await stack.cli("stuck", "--json")
    causes = {kind: [row["workspace_id"] for row in rows] for kind, rows in listed.json["causes"].items()}
    assert (listed.code, causes) == (3, {"unavailable": ["broken"], "not_found": ["missing"]})
    assert "link the right customer" in (await stack.cli("stuck")).out
    request_id = stack.reads("cus_broken")[-1].request_id
    explained = await stack.cli("explain", "broken", "--live")
    assert (explained.code, f"(Stripe request {request_id})" in explained.out) == (3, True)
    assert "Stripe could not be read now" in explained.out

    failure.clear()
    retried = await stack.cli("sync", "--stuck", "--wait", "--json")
    assert (retried.code, retried.json["synced"], list(retried.json["failed"])) == (3, 1, ["missing"])
    await stack.sql.execute("SELECT trueup.unlink_customer('missing')")
    assert (await stack.cli("stuck")).code == 0

    with stack.account.quietly():
        stack.account.cancel_subscription("sub_sound")
    everyone = await stack.cli("sync", "--all", "--wait")
    assert (everyone.code, everyone.out, "2/2" in everyone.err) == (0, "Synced 2 of 2.\n", True)
    assert (await stack.history("sound"))[-1]["cause"] == "manual"


async def test_sync_says_why_it_cannot_finish(stack):
    await stack.store("w", PAYING)
    assert (await stack.cli("sync", "w", "typo")).code == 1
    assert (await stack.row("w"))["due_at"] is None
    assert (await stack.cli("sync", "w", "--all")).code == 2
    waited = await stack.cli("sync", "w", "sub_0", "--timeout", "0")
    assert (waited.code, "Stopped waiting for 1; their requests are kept. No worker" in waited.out) == (3, True)


async def test_a_database_that_cannot_be_used_is_an_error_without_the_password(stack):
    for url, words in (
        (None, "DATABASE_URL is not set"),
        (f"postgresql://u:private@127.0.0.1:{free_port()}/d", "Cannot reach Postgres"),
        ("postgresql://u:private@127.0.0.1:port/d", "not a Postgres address"),
    ):
        ran = await stack.cli("status", "--json", DATABASE_URL=url)
        assert (ran.code, words in ran.json["error"], "private" in ran.out + ran.err) == (1, True, False)


async def test_doctor_passes_a_sound_installation(stack, kafka):
    stack.use_kafka(kafka)
    missing = await stack.cli("doctor")
    assert (missing.code, "Run `trueup topic`" in missing.out) == (3, True)
    assert (await stack.cli("topic")).code == 0
    ran = await stack.cli("doctor", "--json", STRIPE_API_KEY=stack.stripe.restricted_key)
    assert (ran.code, {check["result"] for check in ran.json["checks"]}) == (0, {"ok"})


async def test_doctor_names_each_fault_and_its_fix(stack, monkeypatch):
    async def faults(**settings):
        with monkeypatch.context() as patch:
            for name, value in (stack.settings | {"KAFKA_BOOTSTRAP_SERVERS": ""} | settings).items():
                patch.setenv(name, str(value))
            return "\n".join(
                f"{c.name}: {c.detail}" for c in await checks.examine() if c.result in ("failed", "warning")
            )

    await stack.add("w")
    await stack.sql.execute(
        "UPDATE trueup.workspaces SET plan = 'team', synced_at = now(); UPDATE trueup.config SET livemode = false"
    )
    assert await faults() == ""
    for settings, words in (
        ({"TRUEUP_PORT": "x"}, "settings: Fix these settings"),
        ({"TRUEUP_STRIPE_RAT": "5"}, "Did you mean TRUEUP_STRIPE_RATE?"),
        ({"STRIPE_WEBHOOK_SECRET": "we_123"}, "secret: STRIPE_WEBHOOK_SECRET must start with whsec_"),
        ({"DATABASE_URL": stack.url + "_typo"}, "database: Postgres: database"),
        ({"TRUEUP_STALE_SECONDS": 300_000}, "catalogue: A plan lapses after 72h, before the sweep"),
        ({"STRIPE_API_KEY": "sk_test_revoked"}, "Stripe rejects the key"),
        ({"STRIPE_API_KEY": stack.stripe.other_account_key}, "account: The key's account does not have cus_w"),
        ({"KAFKA_BOOTSTRAP_SERVERS": stack.settings["KAFKA_BOOTSTRAP_SERVERS"]}, "topic: Cannot use Kafka"),
    ):
        assert words in await faults(**settings)

    with monkeypatch.context() as patch:
        patch.setattr(checks, "time", type("Fast", (), {"time": lambda: time.time() + 400}))
        assert "s ahead of Postgres's" in await faults()
    await stack.apply('[plans.free]\n[plans.team]\nprices = ["price_typo"]', force=True)
    assert "prices: Stripe does not have price_typo" in await faults()
    await stack.sql.execute("DELETE FROM trueup.migrations WHERE version > 1")
    assert "Run `trueup migrate`" in await faults()


async def test_json_escapes_what_would_steer_a_terminal(stack):
    name = "caf\u00e9\u009b31m\u202e\U000e0001"
    await stack.store(name, ("active", "price_team_monthly"))
    ran = await stack.cli("explain", name, "--json")
    assert ran.out.replace("\n", "").isprintable()
    assert repr(name) in repr(ran.json)
