"""Windows, from the clock alone."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest
from dateutil.relativedelta import relativedelta

from tests.pricing.support import DAY, INSTANT, set_clock
from tests.usage.support import consume, is_waiting, usage, used


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


async def subscribe(stack, anchor, status="active", prices=(("price_team_monthly", "month", 1),)):
    items = [{"price": price, "product": "prod_any", "quantity": 1} for price, *_ in prices]
    periods = {price: {"interval": unit, "count": count} for price, unit, count in prices}
    dates = {"sub_w": {"anchor": int(anchor.timestamp()), "periods": periods}}
    await stack.read("w", [{"id": "sub_w", "status": status, "created": 1, "items": items}], dates)


async def resets(stack, now, *quotas):
    await set_clock(stack, at(now))
    rows = await usage(stack.sql)
    return [f"{rows[quota]['resets_at']:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for quota in quotas]


@pytest.mark.parametrize(
    ("anchor", "ends"),
    [
        ("2027-01-31", ["2027-02-28", "2027-03-31", "2027-04-30", "2027-05-31"]),
        ("2027-12-30T23:30", ["2028-01-30T23:30", "2028-02-29T23:30", "2028-03-30T23:30"]),
        ("2029-03-31T09:00", ["2028-01-31T09:00", "2028-02-29T09:00", "2028-03-31T09:00", "2028-04-30T09:00"]),
    ],
    ids=["the 31st", "a leap year", "an anchor in the future"],
)
@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Los_Angeles"])
async def test_a_billing_month_ends_at_its_instant_in_any_zone(stack, anchor, ends, zone):
    await subscribe(stack, at(anchor))
    sql = await stack.connect(f"{stack.url}?timezone={zone}")
    for number, end in enumerate(map(at, ends)):
        await set_clock(stack, end - INSTANT)
        row = await consume(sql, "calls", 2)
        assert (row["used"], row["resets_at"]) == (3 if number else 2, end)
        await set_clock(stack, end)
        assert await used(sql, "calls") == 0
        assert (await consume(sql, "calls"))["used"] == 1


async def test_windows_agree_with_counting_from_the_anchor(stack):
    chance, cases = random.Random(11), []
    for _ in range(3000):
        anchor = at("2024-01-01") + relativedelta(
            months=chance.randrange(60), day=chance.choice((1, 15, 28, 29, 30, 31))
        )
        anchor += timedelta(seconds=chance.choice((0, 86399, chance.randrange(86400))))
        unit, units, steps = (
            chance.choice(("day", "week", "month", "year")),
            chance.randint(1, 6),
            chance.randint(-9, 9),
        )
        start, end = (anchor + relativedelta(**{f"{unit}s": units * n}) for n in (steps, steps + 1))
        moment = chance.choice((start, end - INSTANT, start + (end - start) * chance.random()))
        cases.append((moment, anchor, {"interval": unit, "count": units}, start, end))
    sql = await stack.connect(f"{stack.url}?timezone=Australia/Lord_Howe")
    wrong = await sql.fetch(
        "SELECT * FROM unnest($1::timestamptz[], $2::timestamptz[], $3::jsonb[], $4::timestamptz[], $5::timestamptz[]) "
        "AS c (moment, anchor, period, first, last) "
        "WHERE trueup.window_at(moment, anchor, trueup.length_of(period)) IS DISTINCT FROM tstzrange(first, last)",
        *zip(*cases, strict=True),
    )
    assert wrong == []


async def test_each_kind_of_window_through_a_subscriptions_life(stack):
    quotas, now = ("daily", "monthly", "calls", "periodic"), "2028-12-31T23:59"
    assert await resets(stack, now, *quotas) == ["2029-01-01"] * 4
    for status, periodic in (("active", "2029-02-28"), ("unpaid", "2029-02-28"), ("canceled", "2029-01-31 23:59")):
        await subscribe(stack, at("2028-02-29"), status, [("price_team_yearly", "year", 1)])
        assert await resets(stack, now, *quotas) == ["2029-01-01", "2029-01-01", "2029-01-29", periodic]
        for quota in quotas:
            await consume(stack.sql, quota)
    assert (await stack.plan("w"))[0] == "free"


async def test_the_period_is_that_of_the_item_that_gives_the_plan(stack):
    for prices in ([("price_pack", "week", 1)], [("a", "day", 1), ("z" * 30, "day", 1)]):
        await subscribe(stack, at("2027-01-15"), prices=[("price_team_monthly", "month", 3), *prices])
        assert await resets(stack, "2027-02-01", "periodic") == ["2027-04-15"]


async def test_a_plans_own_window_holds_until_an_adjustment_names_another(stack):
    await subscribe(stack, at("2027-01-15"), prices=[("price_max", "year", 1)])
    await stack.sql.execute("SELECT trueup.extend('infinity', 'why')")
    assert await resets(stack, "2027-02-01", "monthly") == ["2028-01-15"]
    for value, end in ((900, "2028-01-15"), ({"included": 5, "resets": "day"}, "2027-02-02")):
        await stack.sql.execute("SELECT trueup.adjust('w', $1, 'why')", {"monthly": value})
        assert await resets(stack, "2027-02-01", "monthly") == [end]


async def test_a_transaction_that_spans_the_boundary_counts_each_call_in_its_own_window(stack):
    sql = await stack.connect()
    end = await sql.fetchval("SELECT date_trunc('second', clock_timestamp()) + '3 s'")
    await subscribe(stack, end, prices=[("price_team_monthly", "day", 1)])
    await sql.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = await consume(sql, "periodic", 10)
    await stack.until("SELECT clock_timestamp() >= $1", before["resets_at"])
    after = await consume(sql, "periodic", 10)
    await sql.execute("COMMIT")
    assert (before["resets_at"], after["resets_at"], await used(sql, "periodic")) == (end, end + DAY, 10)


async def test_a_call_that_waits_across_the_boundary_does_not_take_the_counter_back(stack):
    await stack.sql.execute(
        "CREATE OR REPLACE FUNCTION trueup.clock() RETURNS timestamptz LANGUAGE sql STABLE "
        "RETURN current_setting('test.now')::timestamptz"
    )
    early, late = [
        await stack.connect(f"{stack.url}?test.now={now}") for now in ("2027-03-31T23:59Z", "2027-04-01T00:00Z")
    ]
    await consume(early, "monthly", 9)
    await late.execute("BEGIN")
    await consume(late, "monthly", 3)
    waiting = asyncio.create_task(consume(early, "monthly"))
    await is_waiting(stack, early)
    await late.execute("COMMIT")
    assert await waiting == (await usage(late))["monthly"]
    assert (await consume(late, "monthly"))["used"] == 5
