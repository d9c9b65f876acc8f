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
