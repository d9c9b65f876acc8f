"""Whom a new catalogue harms, under the keys beyond limits."""

import pytest

from tables import operators
from tests.pricing.support import CATALOGUE, store

LOWER = "{} would get a lower plan or a lower limit"
FEATURE = "{} would lose a feature, or part of one"
ONE = "1 paying workspace"


@pytest.fixture
async def stack(stack):
    await store(stack, "team", ("active", {"price_team_yearly": 1, "price_pack": 2}))
    await store(stack, "trialing", ("trialing", {"price_team_monthly": 1}))
    await store(stack, "business", ("active", {"price_business": 3}))
    await store(stack, "free")
    return stack


@pytest.mark.parametrize(
    ("old", "new", "losses", "harms"),
    [
        ("sso = true, ", "sso = false, ", {"sso": 1}, [FEATURE.format(ONE)]),
        ('["us", "eu"]', '["eu", "apac"]', {"regions": 1}, [FEATURE.format(ONE)]),
        ('retention_days = "unlimited"', "retention_days = 9999", {"retention_days": 1}, [FEATURE.format(ONE)]),
        ("api_calls = 5_000", "api_calls = 4_000", {"api_calls": 1}, [LOWER.format(ONE)]),
        ("stop_at = 100_000", "stop_at = 90_000", {"api_calls": 2}, [LOWER.format("2 paying workspaces")]),
        ("projects = 10 ", "projects = 9 ", {"projects": 1}, [LOWER.format(ONE)]),
        ('["price_pack"]', '["price_pack"]\nplans = ["business"]', {"projects": 1}, [LOWER.format(ONE)]),
        ("addons.pack", "addons.bundle", {}, ["add-on pack is dropped, and in use by 1 workspace"]),
        ("sso = ", "saml = ", {}, ["feature sso is dropped, and in use by 1 workspace"]),
        ("api_calls = 1_000", "api_calls = 500", {"api_calls": 1}, []),
        ("addons.sso", "addons.unsold", {}, []),
        (", stop_at = 100_000", "", {}, []),
        ('["us", "eu"]', '["eu", "us", "apac"]', {}, []),
        ('"14d"', '"1d"', {}, []),
    ],
)
async def test_force_is_asked_for_only_if_a_payer_loses(stack, old, new, losses, harms):
    preview = await stack.apply(CATALOGUE.replace(old, new))
    assert (preview.losses, preview.harms, preview.applied) == (losses, harms, not harms)
    assert preview.changes


async def test_a_lower_rank_that_gives_as_much_harms_nobody(stack):
    legacy = '[plans.legacy]\nextends = "team"\nprices = ["price_business"]\n'
    legacy += 'limits = { members = 99, projects = "unlimited" }\n'
    legacy += 'features = { sso = true, retention_days = "unlimited", regions = ["us", "eu"] }\n[plans.business]'
    preview = await stack.apply(CATALOGUE.replace("price_business", "price_new").replace("[plans.business]", legacy))
    assert (preview.harms, await stack.plan("business")) == ([], ("legacy", "subscribed"))


async def test_grants_and_trials_count_and_an_adjustment_shields(stack):
    await stack.sql.execute("SELECT trueup.start_trial('a', 'team'), trueup.grant_plan('b', 'team', 'why')")
    await operators.adjust(stack.db, "team", {"members": 25}, "as it was", None, None)
    harms = (await stack.apply(CATALOGUE.replace("members = 25", "members = 20"))).harms
    assert harms == [LOWER.format("2 granted or trial workspaces"), LOWER.format(ONE)]
    renamed = CATALOGUE.replace("plans.team", "plans.pro").replace('"team"', '"pro"')
    assert "plan team is dropped, and in use by 4 workspaces" in (await stack.apply(renamed)).harms
    await stack.apply(renamed, force=True)
    assert await stack.plan("b") == ("free", "unlinked")


@pytest.mark.parametrize(("old", "new"), [("regions", "zones"), ('["us"]', '"us"')])
async def test_not_even_force_drops_or_retypes_an_adjusted_name(stack, old, new):
    await operators.adjust(stack.db, "free", {"regions": ["eu"]}, "why", None, None)
    changed = CATALOGUE.replace(old, new).replace('["us", "eu"]', '"eu"' if old != "regions" else '["us", "eu"]')
    (blocker,) = (await stack.apply(changed, force=True)).blockers
    assert "adjusted for 1 workspace; `trueup unadjust`" in blocker
    await operators.unadjust(stack.db, "free", None)
    assert (await stack.apply(changed, force=True)).applied


async def test_the_same_file_changes_nothing_and_true_is_not_one(stack):
    assert (await stack.apply(CATALOGUE)).changes == []
    numbers = CATALOGUE.replace("sso = true", "sso = 1").replace("sso = false", "sso = 0")
    assert "free.features.sso: false -> 0 (1 workspace)" in (await stack.apply(numbers, dry_run=True)).changes


async def test_add_ons_switch_with_the_catalogue_though_the_rows_are_held(stack):
    holder = await stack.connect()
    await holder.execute("BEGIN; SELECT FROM trueup.workspaces FOR UPDATE")
    await stack.apply(CATALOGUE.replace("addons.pack", "addons.bundle"), force=True)
    assert await stack.details("team", "addons") == {"bundle": 2}


DAILY = CATALOGUE.replace('resets = "billing_month"', 'resets = "day"')


@pytest.mark.parametrize("longer", ["month", "billing_month", "never"])
async def test_the_same_amount_for_a_longer_window_is_a_loss(stack, longer):
    assert (await stack.apply(DAILY)).applied
    preview = await stack.apply(DAILY.replace('"day"', f'"{longer}"'))
    assert (preview.applied, preview.harms) == (False, [LOWER.format("3 paying workspaces")])


async def test_the_preview_counts_those_whom_a_change_would_refill(stack):
    await stack.apply(DAILY.replace('"day"', '"never"'), force=True)
    await stack.sql.execute("SELECT trueup.consume(w, 'api_calls', 5) FROM unnest('{team,free}'::text[]) AS w")
    (stack.folder / "plans.toml").write_text(DAILY)
    ran = await stack.cli("plans", "apply", stack.folder / "plans.toml", "--dry-run", "--json")
    assert ran.json["refills"] == {"api_calls": 2}
    await stack.apply(DAILY)
    assert await stack.sql.fetchval("SELECT used FROM trueup.usage('team') WHERE name = 'api_calls'") == 0
