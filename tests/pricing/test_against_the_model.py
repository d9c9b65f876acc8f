"""The SQL against tests/pricing/model.py, over random catalogues, subscriptions, grants and moments."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.pricing import model
from tests.pricing.support import DAY, INSTANT, toml

PAID = ["a", "b", "c"]
PRICES = ["price_a", "price_b", "price_c", "price_x", "price_y", "price_odd"]
STATUSES = (
    ["active"] * 5
    + ["past_due"] * 3
    + ["trialing"] * 2
    + ["unpaid", "canceled", "paused", "incomplete", "incomplete_expired"]
)
CATALOGUES, WORKSPACES = 8, 10

# The public reads follow this setting, for the rest of the test's database.
CLOCK = """
    CREATE OR REPLACE FUNCTION trueup.clock() RETURNS timestamptz LANGUAGE sql STABLE
    RETURN coalesce(nullif(current_setting('test.now', true), '')::timestamptz, now())
"""
READ = """
    SELECT d.*, jsonb_build_object('calls', u.stop_at) AS quota_stops, trueup.has_feature($1, 'sso'),
        to_jsonb(d) @> to_jsonb(trueup.entitlement($1))
        AND d.limits @> jsonb_build_object('members', trueup.limit_of($1, 'members'))
        AND d.quotas = jsonb_build_object('calls', u.included) AS agrees
    FROM trueup.entitlement_details($1::text) AS d, trueup.usage($1) AS u WHERE u.name = 'calls'
"""


def some(chance, things, share=0.5):
    return {key: value for key, value in things.items() if chance.random() < share}


def values(chance, *, seats=True):
    def n():
        return chance.randrange(1, 10**6)

    def limit():
        return chance.choice([n(), n(), "unlimited", *(["seats", {"base": n(), "per_seat": n()}] if seats else [])])

    quota = chance.choice([n(), "unlimited", {"included": n()}, {"included": n(), "stop_at": 10**6 + n()}])
    features = {"sso": chance.random() < 0.5, "days": chance.choice([n(), "unlimited"]), "zones": [str(n())]}
    return {"limits": {"members": limit(), "projects": limit()}, "quotas": {"calls": quota}, "features": features}


def partial(chance, **options):
    return {kind: some(chance, names) for kind, names in values(chance, **options).items()}


def catalogue(chance):
    when = {state: partial(chance, seats=False) for state in ("canceled", "past_due")}
    plans = {"free": values(chance, seats=False) | {"when": some(chance, when)}}
    for name in chance.sample(PAID, len(PAID)):
        own = partial(chance) | {"extends": chance.choice(list(plans))} if chance.random() < 0.6 else values(chance)
        policy = [{}, *[{"grace": f"{chance.randrange(1, 9)}d"}] * 2, {"statuses": ["active", "past_due", "unpaid"]}]
        when = {state: partial(chance) for state in ("trialing", "past_due", "collection_paused")}
        own |= {"prices": [f"price_{name}"], "trial": f"{chance.randrange(1, 9)}d", "when": some(chance, when)}
        plans[name] = own | chance.choice(policy)
    addons = {
        name: partial(chance, seats=False)
        | {"prices": [f"price_{name}", *(["price_b"] if chance.random() < 0.3 else [])]}
        | some(chance, {"plans": chance.sample(list(plans), 2)})
        for name in chance.sample(["x", "y"], 2)
    }
    return {"quotas": {"calls": {"resets": "month"}}, "plans": plans, "addons": addons}


async def workspace(stack, chance, name, file):
    now, sql = datetime.now(UTC).replace(microsecond=0), stack.sql

    def end():
        return chance.choice([None, now + timedelta(hours=1, seconds=chance.randrange(10 * 86400))])

    def seats(plan):
        return chance.randrange(1, 9) if model.follows_seats(model.plans_of(file)[plan]) else None

    subscriptions = [
        {
            "id": f"sub_{name}_{number}",
            "status": chance.choice(STATUSES),
            "items": {
                price: chance.choice([None, 0, 1, 2, 7]) for price in chance.sample(PRICES, chance.randint(1, 3))
            },
            "paused": chance.random() < 0.25,
            # Half an hour off whole days, so that no grace ends while the test runs.
            "since": now - timedelta(hours=chance.randrange(120), minutes=30, seconds=number),
        }
        for number in range(chance.choice([0, 1, 1, 2, 2, 3]))
    ]
    subscriptions.sort(key=lambda s: s["status"] in model.ENDED)  # As a worker stores them.
    said = [
        {"id": s["id"], "status": s["status"], "created": -number}
        | {"items": [{"price": price, "product": None, "quantity": n} for price, n in s["items"].items()]}
        | ({"collection_paused": True} if s["paused"] else {})
        for number, s in enumerate(subscriptions)
    ]
    dates = {s["id"]: {"periods": {"any": {"start": int(s["since"].timestamp())}}} for s in subscriptions}
    await stack.read(name, said, dates)
    await stack.age(name, hours=chance.choice([0, -200, -200, 100]))
    made = model.Workspace(subscriptions, (await stack.entitlement(name))["fresh_until"])

    if chance.random() < 0.15:
        plan = chance.choice(list(file["plans"]))
        made.override = {"plan": plan, "seats": seats(plan), "until": end()}
        await sql.execute("SELECT trueup.set_override($1, $2, $3, 'why', $4)", name, *made.override.values())
    for plan in PAID:
        if chance.random() < 0.2:
            made.grants.append({"plan": plan, "is_trial": False, "until": end(), "seats": seats(plan)})
            grant = made.grants[-1]
            await sql.execute(
                "SELECT trueup.grant_plan($1, $2, 'why', $3, $4)", name, plan, grant["until"], grant["seats"]
            )
        if chance.random() < 0.15:
            until = await sql.fetchval("SELECT trueup.start_trial($1, $2)", name, plan)
            made.grants.append({"plan": plan, "is_trial": True, "until": until, "seats": None})
    for key, value in some(chance, {k: v for names in values(chance).values() for k, v in names.items()}, 0.1).items():
        each = made.adjustments[key] = {"value": value, "until": end(), "only_on": chance.choice([None, None, *PAID])}
        await sql.execute(
            "SELECT trueup.adjust($1, $2, 'why', $3, $4)", name, {key: value}, each["until"], each["only_on"]
        )
    return made


def ends(file, made, now):
    things = [*made.grants, *made.adjustments.values(), *([made.override] if made.override else [])]
    graces = [model.grace_end(plan, s) for plan in model.plans_of(file).values() for s in made.subscriptions]
    return sorted({end for end in (made.fresh_until, *graces, *(t["until"] for t in things)) if end and end > now})


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in (1, 2, 3))])
async def test_every_read_agrees_with_the_model(stack, seed):
    chance, reader, made, seen = random.Random(seed), await stack.connect(), {}, Counter()
    await stack.sql.execute(CLOCK)
    await reader.execute("SET plan_cache_mode = force_generic_plan")
    read = await reader.prepare(READ, name="read")
    for round_ in range(CATALOGUES):
        file = catalogue(chance)
        assert (await stack.apply("\n".join(f"{key} = {toml(part)}" for key, part in file.items()), force=True)).applied
        # The last catalogue's workspaces stay, so they show what a change of catalogue makes of them.
        made = dict(list(made.items())[-WORKSPACES:])
        for name in (f"w{round_}_{number}" for number in range(WORKSPACES)):
            made[name] = await workspace(stack, chance, name, file)

        now = datetime.now(UTC)
        for name, each in made.items():
            later = ends(file, each, now)
            sampled = chance.sample(later, min(2, len(later)))
            for at in (now, now + 30 * DAY, *sampled, *(end - INSTANT for end in sampled)):
                await reader.execute("SELECT set_config('test.now', $1, false)", at.isoformat())
                row, expected = dict(await read.fetchrow(name)), model.resolve(file, each, at)
                assert {column: row[column] for column in expected} == expected, (name, at, file, each)
                assert (row["agrees"], row["has_feature"]) == (True, expected["features"]["sso"])

                # A cache must never outlive the row. An end that happens to leave every value alone may come first.
                change = next((end for end in later if end > at and model.resolve(file, each, end) != expected), None)
                assert row["changes_at"] == change or at < row["changes_at"] < (
                    change or datetime.max.replace(tzinfo=UTC)
                )
                seen.update([row["reason"], "exact" if row["changes_at"] == change else "early"])
    assert seen.keys() >= {"subscribed", "grace", "trial", "granted", "override", "stale", "inactive", "unknown_price"}
    assert seen["early"] < 0.05 * seen["exact"]
