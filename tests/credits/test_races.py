"""Callers that meet on one workspace and quota. `ever` includes nothing, so all of it is credits."""

import asyncio
import itertools

import pytest

from tests.usage.support import ISOLATIONS, is_waiting, one_winner, race

CALLS = {
    "consume": "consume('w', 'ever', 1, '{key}', 'ann')",
    "reserve": "reserve('w', 'ever', 1, '{key}', member => 'ann')",
    "settle": "settle('w', 'ever', '{key}', 1, 'ann')",
    "add_credits": "add_credits('w', 'ever', 1, '{key}', 'why')",
    "revoke_credits": "revoke_credits('w', 'ever', '{key}', 'why')",
    "cap_overage": "cap_overage('w', 'ever', 1)",
    "cap_member": "cap_member('w', 'ever', '{key}', 100)",
}


async def balance(stack, *columns):
    return tuple(await stack.sql.fetchrow(f"SELECT {', '.join(columns)} FROM trueup.balance('w', 'ever')"))


async def add(stack, *amounts):
    await stack.sql.execute(
        "SELECT trueup.add_credits('w', 'ever', n, n::text, 'why') FROM unnest($1::int[]) AS n", amounts
    )


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("bound", ["credits", "member's cap"])
async def test_of_16_that_each_want_60_of_100_one_is_admitted(stack, isolation, bound):
    await add(stack, 30, 70 if bound == "credits" else 1000)
    await stack.sql.execute("SELECT trueup.cap_member('w', 'ever', 'ann', $1)", None if bound == "credits" else 100)

    def attempt(sql, number):
        return sql.execute(
            f"SELECT trueup.{('reserve', 'consume')[number % 2]}('w', 'ever', 60, '{number}', member => 'ann')"
        )

    assert await race(stack, isolation, attempt) == one_winner(isolation)
    assert await balance(stack, "used + held") == (60,)


@pytest.mark.parametrize("isolation", ISOLATIONS)
async def test_racing_deliveries_of_one_sale_add_once(stack, isolation):
    states = await race(
        stack, isolation, lambda sql, _: sql.execute("SELECT trueup.add_credits('w', 'ever', 5, 'k', 'a')")
    )
    assert states == ["00000", *["00000" if isolation == "read_committed" else "40001"] * 15]
    assert await balance(stack, "available") == (5,)


@pytest.mark.parametrize("isolation", ISOLATIONS)
@pytest.mark.parametrize("first", ["revoke_credits('w', 'ever', '50', 'why')", "cap_member('w', 'ever', 'ann', 0)"])
async def test_a_call_that_waited_does_not_spend_what_was_taken_meanwhile(stack, isolation, first):
    await add(stack, 50)
    one, other = await stack.connect(), await stack.connect()
    await one.execute(f"BEGIN; SELECT trueup.{first}")
    await other.execute(f"BEGIN ISOLATION LEVEL {isolation.replace('_', ' ')}; SELECT 1")
    waiting = asyncio.create_task(other.execute("SELECT trueup.consume('w', 'ever', 50, member => 'ann')"))
    await is_waiting(stack, other)
    await one.execute("COMMIT")
    (error,) = await asyncio.gather(waiting, return_exceptions=True)
    assert error.sqlstate == one_winner(isolation)[1]


async def test_any_two_calls_in_opposite_orders_do_not_deadlock(stack):
    await add(stack, 1000)
    one, other = await stack.connect(), await stack.connect()
    for number, pair in enumerate(itertools.combinations_with_replacement(CALLS.values(), 2)):
        first, second = (f"SELECT trueup.{call.format(key=f'{number} {n}')}" for n, call in enumerate(pair))
        await one.execute(f"BEGIN; {first}")
        waiting = asyncio.create_task(other.execute(f"BEGIN; {second}; {first}; COMMIT"))
        await is_waiting(stack, other)
        await one.execute(f"{second}; COMMIT")
        await waiting
    assert await balance(stack, "used", "held", "credits") == (16, 8, 992)


async def test_readers_and_the_feed_wait_for_no_open_transaction(stack):
    await add(stack, 50)
    holder = await stack.connect()
    await holder.execute(
        "BEGIN; SELECT trueup.consume('w', 'ever', 20), trueup.revoke_credits('w', 'ever', '50', 'why')"
    )
    await stack.sql.execute("SELECT trueup.write_feed(100), trueup.prune('30 days', 100), trueup.credits('w')")
    assert await balance(stack, "available") == (50,)
