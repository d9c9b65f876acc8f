"""The clients' calls of trueup's SQL, on every driver."""

from datetime import UTC, datetime, timedelta

import pytest

from tables import feed
from tests.client.drivers import NODE, PYTHON, RefusedError, call
from tests.harness import PAYING

pytestmark = pytest.mark.parametrize("driver", NODE + PYTHON)
ODD = "o'brien \\ $1 $& %s :p1 ? \N{PARTY POPPER}'); --"


async def refusal(attempt):
    with pytest.raises(RefusedError) as raised:
        await attempt
    return raised.value


async def test_each_call_gives_plain_values(stack, client):
    await stack.store(ODD, PAYING)
    has, sso, used, settled, left, windows, usage, limit, trial_end, linked, asked, _, offers = await client.run(
        call("entitlement", ODD),
        call("has_feature", ODD, "sso"),
        call("consume", ODD, "api_calls", amount=45_000, key=ODD),
        call("settle", ODD, "api_calls", key=ODD, amount=60_000),
        call("balance", ODD, "api_calls"),
        call("usage_windows", ODD),
        call("usage", 42),
        call("lock_limit", 42, "projects"),
        call("start_trial", 42, "team"),
        call("link_customer", 42, "cus_42"),
        call("request_sync", 42),
        call("unlink_customer", 42),
        call("catalogue"),
        transaction="commit",
    )
    stored = await stack.details(ODD)
    assert has.keys() == stored.keys()
    assert (has["workspace_id"], has["effective_plan"], has["limits"]["projects"], sso) == (ODD, "team", 100, False)
    assert abs(has["fresh_until"] - stored["fresh_until"]) < timedelta(milliseconds=1)
    assert (used["used"], settled["overage"], settled["repeated"], left["available"]) == (45_000, 10_000, False, 40_000)
    assert [(each["used"], each["ends_at"]) for each in windows] == [(60_000, used["resets_at"])]
    assert ({each["name"]: each["used"] for each in usage}["projects"], limit) == (0, 3)
    assert trial_end - datetime.now(UTC) > timedelta(days=13)
    assert (0 < linked < asked, await stack.details("42", "reason", "customer_id")) == (True, ("trial", None))
    assert [(each["name"], each["lookup_keys"]) for each in offers["plans"]][-1] == ("business", ["business"])

    await stack.sql.execute("SELECT trueup.grant_plan('big', 'business', 'why', seats => 1)")
    await feed.write(stack.db)
    unlimited, rows, newest, latest = await client.run(
        call("lock_limit", "big", "projects"), call("changes", None), call("newest_change"), call("latest_changes")
    )
    told = {(row["workspace_id"], row.get("what_happened") or row["new"]["threshold"]) for row in rows}
    assert told == {(ODD, "subscribed"), (ODD, 80), (ODD, 100), ("42", "trial_started"), ("big", "set_by_operator")}
    assert (unlimited, newest) == (None, rows[-1]["id"])
    assert {each["workspace_id"]: each["trial_end"] for each in latest} == {ODD: None, "42": trial_end, "big": None}
    assert (await refusal(client.changes(newest + 1))).kind == "22023"

    await stack.sql.execute("INSERT INTO projects VALUES ('near'), ('near')")
    over, two_of_three, not_quite, usage = await client.run(
        call("over_limits"), call("over_limits", 0.66), call("over_limits", 0.67), call("usage", ODD)
    )
    assert over == not_quite == [each | {"workspace_id": ODD} for each in usage if each["name"] == "api_calls"]
    assert {each["workspace_id"]: each["used"] for each in two_of_three} == {ODD: 60_000, "near": 2}


async def test_refusals_are_typed_and_calls_share_the_callers_transaction(stack, client):
    work = call("insert", "w"), call("consume", "w", "api_calls", amount=300, key="job")
    for ending in ("rollback", "commit"):
        await client.run(*work, transaction=ending)
    full = await refusal(
        client.run(call("consume", "w", "api_calls"), *[call("insert", "w")] * 3, transaction="commit")
    )
    assert (full.kind, str(full)) == ("LimitReached", "the free plan allows 3 projects")
    assert full.fields == {"resource": "projects", "limit": 3, "plan": "free", "reason": "unlinked", "attempted": 4}
    used = {each["name"]: each["used"] for each in await client.usage("w")}
    assert used == {
        "projects": 1,
        "api_calls": 300,
        "members": None,
    }

    spent = await refusal(client.consume("w", "api_calls", amount=701))
    assert (spent.kind, spent.fields["available"]) == ("LimitReached", 700)
    assert spent.fields["resets_at"] > datetime.now(UTC)
    reused = await refusal(client.consume("w", "api_calls", amount=5, key="job"))
    assert (reused.kind, reused.fields) == ("KeyConflict", {"resource": "api_calls", "counted": 300, "attempted": 5})
    assert (await refusal(client.request_sync("w"))).kind == "other"


@pytest.mark.parametrize("profile", ["cashier"])
async def test_credits_holds_and_caps(stack, client):
    await stack.store("w", PAYING)
    expiry = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    added, revoked, capped, cap, held, _, lots, members = await client.run(
        call("add_credits", "w", "api_calls", amount=500, key=ODD, reason=ODD, expires_at=expiry),
        call("revoke_credits", "w", "api_calls", key="never added", reason="a refund"),
        call("cap_overage", "w", "api_calls", 7),
        call("cap_member", "w", "api_calls", ODD, 100),
        call("reserve", "w", "api_calls", amount=60, key="job", member=ODD),
        call("consume", "w", "api_calls", amount=5, member=ODD),
        call("credits", "w"),
        call("member_usage", "w", "api_calls"),
        transaction="commit",
    )
    assert (added["credits"], added["next_expiry"], revoked["repeated"]) == (500, expiry, False)
    assert (capped["available"], cap["cap"], held["held"]) == (50_507, 100, 60)
    assert [(lot["key"], lot["remaining"], lot["expires_at"]) for lot in lots] == [(ODD, 495, expiry)]
    assert members == [{"member": ODD, "used": 5, "held": 60, "cap": 100}]
    assert (
        timedelta(minutes=14)
        < await stack.sql.fetchval("SELECT ends_at - now() FROM trueup.holds")
        < timedelta(hours=1)
    )
    full = await refusal(client.consume("w", "api_calls", amount=36, member=ODD))
    assert (full.fields["bound"], full.fields["member"], full.fields["available"]) == ("member_cap", ODD, 35)

    await stack.sql.execute("""
        SELECT trueup.settle('w', 'api_calls', 'job', 60000);
        UPDATE trueup.counters SET resets_at = now();
        UPDATE trueup.reminders SET at = now() WHERE kind = 'window';
    """)
    await feed.write(stack.db)
    told = {row["kind"]: row["new"] for row in await client.changes(None)}
    assert [told["credits"][name] for name in ("event", "units", "expires_at")] == ["added", 500, expiry]
    assert (told["window"]["overage"], told["window"]["ends_at"] < expiry, told["window"]["window_id"]) == (7, True, 1)


async def test_the_helper_holds_during_the_work_and_settles_however_that_ends(client):
    async def run(key, **script):
        try:
            result = await client.with_hold("w", "api_calls", 300, script, key=key)
        except RefusedError as error:
            result = str(error)
        balance = await client.balance("w", "api_calls")
        return result, balance["used"], balance["held"]

    assert await run("a", cost=41.2) == (300, 42, 0)
    assert await run("b") == (300, 342, 0)
    assert await run("c", fails=True) == ("The model is down", 342, 0)
    assert await run("c", cost=400, fails=True) == ("The model is down", 742, 0)
    for script in ({"cost": 1}, {"fails": True}):
        repeat = await refusal(client.with_hold("w", "api_calls", 300, script, key="a"))
        assert (repeat.kind, repeat.fields["attempted"]) == ("KeyConflict", 300), "no free work, and no refund"
    assert await run("d") == ("the free plan allows 1000 api_calls", 742, 0)
