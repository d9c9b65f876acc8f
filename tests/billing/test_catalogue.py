from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from billing.catalogue_file import MAX_BYTES, parse_catalogue, read_catalogue
from runtime.errors import TrueupError
from tests.pricing.support import CATALOGUE, toml

GOOD = """freshness = "72h"
[plans.free]
limits = { members = 3 }
[plans.team]
prices = ["price_1"]
limits = { members = 25 }
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("prices", "price", "plans.team.price: unknown key; did you mean prices?"),
        ("freshness", "Freshnes", "Freshnes: unknown key; did you mean freshness?"),
        ('"72h"', "72", "freshness: 72 is not a time"),
        ('"72h"', '"0h"', "freshness: '0h' is not a time"),
        ("25", "-1", "plans.team.limits.members: -1 is not allowed"),
        ("25", "true", "plans.team.limits.members: True is not allowed"),
        ("25", "{ base = 1 }", "plans.team.limits.members.per_seat: it is missing"),
        (
            "members = 25",
            "member = 25",
            "plans.team.limits.member: plans.free has no such limit; did you mean members?",
        ),
        ('["price_1"]', '"price_1"', "plans.team.prices: 'price_1' is not a list"),
        ("price_1", "prod_1", "plans.team.prices: prod_1 belongs under products"),
        ("[plans.team]", '[plans.team]\nstatuses = ["trialling"]', "did you mean trialing?"),
        ("[plans.team]", '[plans.team]\nstatuses = ["canceled"]', "'canceled' cannot grant a plan"),
        ("[plans.free]", '[plans.free]\nprices = ["price_0"]', "plans.free: the first plan is the one without payment"),
        ("[plans.team]", '[plans.pro]\nprices = ["price_1"]\n[plans.team]', "price_1 is also in plans.pro"),
        ("[plans.team]", "[plans.team", "not valid TOML: Expected ']' at the end of a table declaration (at line 4"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, message):
    with pytest.raises(TrueupError) as error:
        parse_catalogue(GOOD.replace(old, new))
    assert message in str(error.value)


def test_files_as_editors_save_them(tmp_path):
    file = tmp_path / "plans.toml"
    file.write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_catalogue(file) == parse_catalogue(GOOD)
    for data, message in ((GOOD.encode("utf-16"), "Save it as UTF-8"), (b"#" * (MAX_BYTES + 1), "larger than 1 MiB")):
        file.write_bytes(data)
        with pytest.raises(TrueupError, match=message):
            read_catalogue(file)


names = st.from_regex(r"[a-z][a-z0-9_]{0,8}", fullmatch=True)


@given(
    st.lists(names, min_size=1, max_size=4, unique=True), st.lists(names, unique=True), st.integers(1, 9999), st.data()
)
def test_a_sound_catalogue_reads_back_in_order(plan_names, resources, hours, data):
    limits = st.fixed_dictionaries(dict.fromkeys(resources, st.integers(0, 10**9) | st.just("unlimited")))
    plans = {name: {"limits": data.draw(limits)} for name in plan_names}
    for name in plan_names[1:]:
        plans[name]["prices"] = [f"price_{name}"]
    catalogue = parse_catalogue(f'freshness = "{hours}h"\nplans = {toml(plans)}')
    assert catalogue.freshness == timedelta(hours=hours)
    assert [plan.name for plan in catalogue.plans] == plan_names
    for plan in catalogue.plans:
        assert plan.limits == {r: None if n == "unlimited" else n for r, n in plans[plan.name]["limits"].items()}


anything = st.recursive(
    st.booleans() | st.integers(-5, 2**62) | st.sampled_from([1.5, "seats", "unlimited", "active", "price_1", ""]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["limits", "prices", "statuses", "members", "per_seat", "base"]), inner)
    ),
    max_leaves=8,
)


@given(anything, anything)
def test_any_toml_gives_a_usable_catalogue_or_a_message(free, team):
    try:
        base, paid = parse_catalogue(f"plans = {toml({'free': free, 'team': team})}").plans
    except TrueupError as error:
        problems = str(error).splitlines()[1:]
    else:
        assert base.limits.keys() == paid.limits.keys()
        assert paid.statuses
        assert not base.prices
        return
    assert problems
    assert all(problem.startswith(("  plans.free", "  plans.team")) for problem in problems)


def test_one_run_gives_every_problem_a_line():
    text = GOOD.replace('"price_1"]', '"prod_1", "prod_2"]\nlimit = 1').replace("= 3", "= { per_set = 1 }")
    with pytest.raises(TrueupError) as error:
        parse_catalogue(text)
    assert str(error.value).splitlines()[1:] == [
        "  plans.free.limits.members.per_seat: it is missing; write a whole number from 1 to 9,007,199,254,740,991",
        "  plans.free.limits.members.per_set: unknown key; did you mean per_seat?",
        "  plans.team.prices: prod_1 belongs under products",
        "  plans.team.prices: prod_2 belongs under products",
        "  plans.team.limit: unknown key; did you mean limits?",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[addons.pack]", "[addon.pack]", "addon: unknown key; did you mean addons?"),
        ("grace =", "grace_period =", "plans.team.grace_period: unknown key; did you mean grace?"),
        ('"14d"', "14", "plans.team.trial: 14 is not a time"),
        (
            'extends = "team"',
            'extends = "teams"',
            "business.extends: no earlier plan is called teams; did you mean team?",
        ),
        ('extends = "free"', 'extends = "business"', "plans.team.extends: no earlier plan is called business"),
        ('extends = "free"\n', "", 'plans.team.features: sso is missing; give a value, or add extends = "free"'),
        ("when.trialing", "when.trial", "plans.team.when.trial: 'trial' is not known; did you mean trialing?"),
        (
            "when.trialing.quotas",
            "when.trialing.limits",
            "limits.api_calls: plans.free has no such limit; it belongs under quotas",
        ),
        ("retention_days = 365", "retention_day = 365", "has no such feature; did you mean retention_days?"),
        ("retention_days = 365", 'retention_days = "1y"', 'plans.team.features.retention_days: "1y" is not a number'),
        ("retention_days = 365", "retention_days = nan", "retention_days: nan is not allowed"),
        ("retention_days = 365", "retention_days = 2027-01-01", "is not allowed; write a boolean"),
        ("sso = true, ", "sso = 1, ", "plans.business.features.sso: 1 is not a boolean"),
        ("sso = false", "sso = false, members = 1", "plans.free.features.members: it is also under limits"),
        ("included =", "include =", "quotas.api_calls.include: unknown key; did you mean included?"),
        ("100_000", "100", "plans.team.quotas.api_calls: stop_at is below included"),
        ('"billing_month"', '"monthly"', "quotas.api_calls.resets: 'monthly' is not known; did you mean month?"),
        ("[80, 100]", "[0.8]", "quotas.api_calls.warn_at: [0.8] is not a list of percentages"),
        ("api_calls = { resets", "api_call = { resets", "nothing says when it resets; did you mean api_call?"),
        ('"7d"', '"7d"\nstatuses = ["active", "past_due"]', "plans.team.grace: past_due is among its statuses"),
        ("[plans.free]", '[plans.free]\ntrial = "1d"', "no prices, products, keys, seats or trial"),
        ('["free", "team"]', '["tean"]', "addons.sso.plans: there is no plan tean; did you mean team?"),
        ("projects = 10 ", 'projects = "seats" ', "addons.pack.limits.projects: an add-on's limit is already for each"),
        ('prices = ["price_pack"]', "", "addons.pack: nobody could buy it"),
        ("[quotas]", 'ignore = ["price_pack"]\n[quotas]', "ignore: price_pack is also in addons.pack"),
    ],
)
def test_a_mistake_in_pricing_is_named_with_its_place(old, new, message):
    with pytest.raises(TrueupError) as error:
        parse_catalogue(CATALOGUE.replace(old, new))
    assert message in str(error.value)


def test_what_extends_takes_and_what_it_leaves():
    text = CATALOGUE.replace("[plans.team]", "when.past_due.limits.members = 1\n[plans.team]")
    text += '[plans.keeps]\nextends = "team"\nstatuses = ["active", "past_due"]\nwhen.trialing.limits.members = 2\n'
    text += '[plans.waits]\nextends = "keeps"\ngrace = "1d"\n[plans.strict]\nextends = "team"\ngrace = "0s"'
    _, team, business, keeps, waits, strict = parse_catalogue(text).plans
    assert (business.prices, business.trial, business.grace) == (("price_business",), None, timedelta(days=7))
    assert list(team.when) == ["trialing"], "the first plan's `when` stays with it"
    assert keeps.when["trialing"].kinds() == {"members": "limits", "api_calls": "quotas"}
    assert (keeps.grace, strict.grace, waits.statuses) == (None, None, ("active",))


def test_unlimited_is_a_number_unless_the_feature_is_a_string():
    text = '[plans.a]\nfeatures = { n = "unlimited", s = "unlimited" }\n[plans.b]\nfeatures = { n = 1, s = "some" }'
    assert parse_catalogue(text).plans[0].features == {"n": None, "s": "unlimited"}
