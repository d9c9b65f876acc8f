"""Features, trials, grants and adjustments, as an application and an operator call them."""

import asyncio
import json
from uuid import uuid4

import asyncpg
import pytest

from billing.catalogue_file import parse_catalogue
from runtime.errors import TrueupError
from tests.pricing.support import CATALOGUE, refused, store, toml
from tests.tables.test_access import assert_denied

OPERATORS = ("grant_plan('w', 'team', 'why')", "revoke_plan('w', 'team')", "adjust('w', '{}', 'why')", "unadjust('w')")


async def as_a(stack, profile):
    name, url = await stack.role(profile)
    return name, await stack.connect(url)


async def test_a_reader_has_the_details_of_any_workspace_and_the_catalogue(stack):
    await store(stack, "w", ("active", {"price_team_monthly": 1, "price_sso": 1}, {"cancels": "period_end"}))
    _, reader = await as_a(stack, "reader")
    assert await reader.fetchval("SELECT trueup.has_feature('w', 'sso') AND NOT trueup.has_feature('nobody', 'sso')")
    assert await reader.fetchval("SELECT cancel_at = period_end FROM trueup.entitlement_details")
    unknown = dict(await reader.fetchrow("SELECT * FROM trueup.entitlement_details('nobody')"))
    assert {key: value for key, value in list(unknown.items())[12:] if value is not None} == {
        "features": {"sso": False, "retention_days": 30, "regions": ["us"]},
        "quotas": {"api_calls": 1000},
        "addons": {},
    }
    assert await reader.fetchval("SELECT trueup.catalogue() #> '{plans,1,trial}'") == 14 * 86400
    assert "has no feature 'soo'. It has: regions, retention_days, sso" in await refused(
        reader, "has_feature('w', 'soo')"
    )
    assert "has no feature NULL" in await refused(reader, "has_feature('w', NULL)")
    assert "'regions' is not a boolean" in await refused(reader, "has_feature('w', 'regions')")
    await assert_denied(reader, "SELECT trueup.start_trial('w', 'team')", "SELECT FROM trueup.grants")


async def test_an_applications_own_view_serves_a_stranger_to_trueup(stack):
    await store(stack, "w", ("past_due", {"price_team_monthly": 1, "price_pack": 1}))
    name, stranger = await as_a(stack, None)
    await stack.sql.execute(
        f"CREATE VIEW billing AS TABLE trueup.entitlement_details; GRANT SELECT ON billing TO {name}"
    )
    assert dict(await stranger.fetchrow("TABLE billing")) == await stack.details("w")


@pytest.mark.parametrize(("kind", "value"), [("uuid", uuid4()), ("integer", 7), ("bigint", 2**40)])
async def test_each_takes_every_type_of_id(stack, kind, value):
    for call, result in (
        ("start_trial(ID, 'team') > now()", True),
        ("grant_plan(ID, 'business', 'why', seats => 2)", "business"),
        ("has_feature(ID, 'sso')", True),
        ("adjust(ID, '{\"members\": 1, \"sso\": false}', 'why', only_on => 'business')", 2),
        ("unadjust(ID, 'members')", 1),
        ("has_feature(ID, 'sso')", False),
        ("revoke_plan(ID, 'business')", True),
        ("revoke_plan(ID, 'team')", False),
        ("unadjust(ID)", 1),
        ("entitlement_details(ID) IS NOT DISTINCT FROM trueup.entitlement_details(ID::text)", True),
    ):
        assert await stack.sql.fetchval(f"SELECT trueup.{call.replace('ID', f'$1::{kind}')}", value) == result, call
    assert await stack.plan(str(value)) == ("team", "trial")


async def test_a_trial_is_had_once_however_it_is_asked_for(stack):
    _, url = await stack.role("application")
    racers = [await stack.connect(url) for _ in range(8)]
    (end,) = set(await asyncio.gather(*(each.fetchval("SELECT trueup.start_trial('w', 'team')") for each in racers)))
    application = racers[0]
    assert await application.fetchval("SELECT trial_end FROM trueup.entitlement_details") == end
    assert [change["cause"] for change in await stack.history("w")] == ["trial"]

    ended = await stack.sql.fetchval("UPDATE trueup.grants SET until = now() RETURNING until")
    await application.execute("SELECT trueup.link_customer('w', 'cus_w'), trueup.unlink_customer('w')")
    assert await application.fetchval("SELECT trueup.start_trial('w', 'team')") == ended
    assert await stack.plan("w") == ("free", "unlinked")
    assert "'business' offers no trial" in await refused(application, "start_trial('w', 'business')")
    assert "Use one of: free, team, business" in await refused(application, "start_trial('w', 'gold')")
    await assert_denied(application, *(f"SELECT trueup.{call}" for call in OPERATORS), "DELETE FROM trueup.grants")


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
async def test_an_open_trial_and_a_sync_do_not_meet(stack, isolation):
    await store(stack, "w")
    application = await stack.connect()
    await application.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT trueup.entitlement('w')")
    await store(stack, "w", ("canceled", {"price_business": 1}))
    await application.execute("SELECT trueup.start_trial('w', 'team')")
    await store(stack, "w", ("active", {"price_business": 1}))
    assert (await stack.apply(CATALOGUE.replace("price_team_yearly", "price_other"), patience=0)).applied
    await application.execute("ROLLBACK")
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.grants") == 0


async def test_grants_and_adjustments_record_who_acted_and_are_announced(stack):
    name, operator = await as_a(stack, "operator")
    heard, listener = asyncio.Queue(), await stack.connect()
    await listener.add_listener("trueup_entitlements", lambda *args: heard.put_nowait(args[-1]))
    await stack.sql.execute("SELECT trueup.grant_plan('w', 'team', 'first', now() + '1 day')")
    await operator.execute("SELECT trueup.grant_plan('w', 'team', 'again')")
    await operator.execute("SELECT trueup.adjust('w', '{\"members\": 40}', 'a contract')")
    acts = "SELECT role, reason, until FROM trueup.grants UNION ALL SELECT role, reason, until FROM trueup.adjustments"
    assert list(map(tuple, await stack.sql.fetch(acts))) == [(name, "again", None), (name, "a contract", None)]
    await operator.execute("SELECT trueup.revoke_plan('w', 'team')")
    await operator.execute("SELECT trueup.unadjust('w')")
    assert [(row["cause"], row["direction"], row["note"]) for row in await stack.history("w")][1:] == [
        ("grant", "same", f"team: again (by {name})"),
        ("adjust", "same", f'{{"members": 40}}: a contract (by {name})'),
        ("revoke", "downgrade", f"team (by {name})"),
        ("unadjust", "same", f"members (by {name})"),
    ]
    assert [await heard.get() for _ in range(5)] == ["w"] * 5


async def test_a_wrong_call_names_its_fault_and_stores_nothing(stack):
    for call, words in (
        ("grant_plan('w', 'gold', 'why')", "Use one of: free, team, business"),
        ("grant_plan('w', 'business', 'why')", "seats => N"),
        ("grant_plan('w', 'business', 'why', seats => -1)", "from 0 up"),
        ("grant_plan('w', 'team', ' ')", "a reason must have"),
        ("grant_plan('w', 'team', 'why', '2020-01-01')", "is in the past"),
        ("grant_plan('', 'team', 'why')", "1 to 255 characters"),
        ("revoke_plan('w', 'gold')", "no plan 'gold'"),
        ("adjust('w', '[1]', 'why')", "must be a JSON object"),
        ("adjust('w', NULL, 'why')", "must be a JSON object"),
        ("adjust('w', '{\"members\": 5, \"member\": 5}', 'why')", "'member'. It has: api_calls, members"),
        ("adjust('w', '{\"sso\": \"yes\"}', 'why')", "Give a JSON boolean"),
        ("adjust('w', '{\"members\": null}', 'why')", '"unlimited"'),
        ("adjust('w', '{\"members\": 5}', 'why', only_on => 'gold')", "no plan 'gold'"),
    ):
        assert words in await refused(stack.sql, call)
    assert await stack.sql.fetchval("SELECT count(*) FROM trueup.workspaces") == 0


FORMS = [0, 7, -1, 1.5, 2**53 - 1, 2**53, True, "7", "unlimited", "seats", [1], {}, {"base": 1}, {"per_seat": 0}]
FORMS += [{"per_seat": 2}, {"per_seat": 2, "base": 1}, {"per_seat": 2, "bass": 1}, {"per_seat": 2, "base": "unlimited"}]
FORMS += [{"included": 5}, {"stop_at": 5}, {"included": "unlimited"}, {"included": "unlimited", "stop_at": 5}]
FORMS += [{"included": 5, "stop_at": stop} for stop in (4, 5, "unlimited", True)]
FORMS += [{"included": 5, "resets": resets} for resets in ("day", "week", 1)]
FORMS += [{"included": 5, key: n} for key in ("per_seat", "rollover") for n in (0, 1, 121, -1, "1")]


@pytest.mark.parametrize(("kind", "name"), [("limits", "members"), ("quotas", "api_calls"), ("features", "sso")])
async def test_an_adjustment_takes_exactly_the_forms_that_the_file_does(stack, kind, name):
    for form in FORMS:
        try:
            text = CATALOGUE + f'[plans.new]\nextends = "free"\n{kind} = {toml({name: form})}'
            plan = (catalogue := parse_catalogue(text)).plans[-1]
            by_file = (json.loads(catalogue.to_json())["plans"][-1][kind][name], plan.per_seat.get(name, 0))
        except TrueupError:
            by_file = None
        try:
            by_sql = tuple(
                await stack.sql.fetchrow("SELECT value, per_seat FROM trueup.read_value($1, $2)", name, form)
            )
        except asyncpg.InvalidParameterValueError:
            by_sql = None
        assert by_sql == by_file, form


async def test_a_guard_follows_the_resolution_and_no_sum_overflows(stack):
    await stack.sql.execute("CREATE TABLE projects (w text); SELECT trueup.enforce_limit('projects', 'w', 'projects')")
    await store(stack, "w", ("active", {"price_team_monthly": 1, "price_pack": 2}))
    await stack.sql.execute("INSERT INTO projects SELECT 'w' FROM generate_series(1, 120)")
    with pytest.raises(asyncpg.PostgresError, match="allows 120 projects"):
        await stack.sql.execute("INSERT INTO projects VALUES ('w')")
    await stack.apply(CATALOGUE.replace("projects = 10 ", f"projects = {2**53 - 1} "))
    await store(stack, "w", ("active", {"price_team_monthly": 1, "price_pack": 2**39}))
    assert await stack.sql.fetchval("SELECT trueup.lock_limit('w', 'projects')") == 2**53 - 1
