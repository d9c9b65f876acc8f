import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from billing.catalogue_file import MAX_BYTES, parse_catalogue, read_catalogue
from billing.errors import TrueupError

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


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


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
        "  plans.free.limits.members.per_seat: it is missing; write a whole number from 1 to 1,000,000,000",
        "  plans.free.limits.members.per_set: unknown key; did you mean per_seat?",
        "  plans.team.prices: prod_1 belongs under products",
        "  plans.team.prices: prod_2 belongs under products",
        "  plans.team.limit: unknown key; did you mean limits?",
    ]
