"""The commands for credits, `explain`, and what a new catalogue may do to credits."""

import json

import pytest

from billing.catalogue_file import parse_catalogue
from runtime.errors import TrueupError
from tables import feed
from tests.credits.support import CATALOGUE

WITHOUT_EVER = CATALOGUE.replace('ever = { resets = "never" }', "").replace(", ever = 0", "")


def words(ran):
    return [" ".join(line.split()) for line in ran.out.splitlines()]


async def test_a_cashier_adds_lists_and_revokes(stack):
    role, url = await stack.role("cashier")

    async def run(*arguments):
        return await stack.cli(*arguments, DATABASE_URL=url)

    add = ("add-credits", "w", "calls", "500", "--reason", "An outage", "--key", "ticket \x1b[2J7")
    first, again, other = await run(*add, "--yes"), await run(*add), await run(*add, "--expires", "30d")
    assert "w was given 500 calls" in first.out
    assert "\x1b" not in first.out
    assert "had added these already. It has 500 credits. Available in all: 510." in again.out
    assert (other.code, "has already added credits, with no expiry" in other.err) == (1, True)
    key = json.loads((await run("add-credits", "w", "calls", "5", "--reason", "why", "--json")).out)["key"]

    await stack.sql.execute("SELECT trueup.consume('w', 'calls', 40)")
    slip = await run("revoke-credits", "w", "calls", "ticket", "--reason", "why")
    assert (slip.code, "`trueup credits` lists them" in slip.err) == (1, True)
    assert "0 credits, and a debt of 25" in (await run("revoke-credits", "w", "calls", add[-1], "--reason", "why")).out
    lots = json.loads((await run("credits", "w", "--json")).out)
    assert [(lot["key"], lot["spent"], lot["debt"], lot["actor"]) for lot in lots] == [
        (add[-1], 25, 25, role),
        (key, 5, 0, role),
    ]
    for arguments, says in (
        (("w", "cals", "5"), "It has: calls, ever"),
        (("w", "calls", "0"), "not in the range"),
        (("w", "calls", "5", "--expires", "2020-01-01"), "is in the past"),
        (("cus_nobody", "calls", "5"), "no workspace is linked"),
    ):
        assert says in (await run("add-credits", *arguments, "--reason", "why")).err

    await feed.write(stack.db)
    assert f"w 5 credits for calls added: {key}" in " ".join(words(await stack.cli("changes")))


async def test_explain_accounts_for_every_unit_also_of_a_workspace_that_was_never_linked(stack):
    await stack.sql.execute("""
        SELECT trueup.add_credits('w', 'calls', 10, 'pack ' || n, 'Bought') FROM generate_series(1, 25) AS n;
        SELECT trueup.add_credits('w', 'calls', 7, 'promotion', 'A launch', now() + interval '1 day');
        UPDATE trueup.lots SET expires_at = now() WHERE key = 'promotion';
        UPDATE trueup.counters SET valid_until = now();
        SELECT trueup.consume('w', 'calls', 35, member => 'ann'), trueup.reserve('w', 'calls', 4, 'job');
        SELECT trueup.add_credits('w', 'ever', 9, 'order', 'Bought'), trueup.settle('w', 'ever', 'job', 11);
        SELECT trueup.revoke_credits('w', 'ever', 'order', 'A chargeback');
    """)
    lines = words(await stack.cli("explain", "w", DATABASE_URL=(await stack.role("monitoring"))[1]))
    for start in (
        "calls 221 available = 0 left of 10 included + 225 credits + 0 overage - 4 held",
        "35 used = 10 included + 25 credits + 0 overage",
        "11 used = 0 included + 9 credits + 0 overage + 2 beyond all that was available",
        "11 debt = 9 credits that were spent and taken back + 2 beyond",
        "ever order 9 9 9 0 0 9 -",
        "calls 7 more 67 20 0 7 40 0 ",
        "calls job - 4 ",
        "calls ann 35 0 -",
    ):
        assert any(line.startswith(start) for line in lines), start
    assert any(line.endswith("A chargeback") for line in lines)


async def test_a_catalogue_that_would_strand_credits_is_refused_even_with_force(stack):
    await stack.sql.execute("SELECT trueup.add_credits('w', 'ever', 9, 'order', 'why')")
    seen = await stack.apply(WITHOUT_EVER, force=True)
    assert (seen.applied, "1 workspace could no longer use their credits" in seen.blockers[0]) == (False, True)
    await stack.sql.execute("SELECT trueup.consume('w', 'ever', 9)")
    assert (await stack.apply(WITHOUT_EVER)).applied
    assert await stack.sql.fetchval("SELECT spent FROM trueup.credits('w')") == 9


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("rollover = 1", "rollover = 0", "team.quotas.rolls: 100, rollover: 1 -> 100, rollover: 0"),
        (
            "calls = 100,",
            "calls = { included = 0, stop_at = 0, per_seat = 99 },",
            "team.quotas.calls: 100 -> 99 a seat",
        ),
    ],
)
async def test_less_rollover_or_less_for_a_seat_is_a_loss(stack, w, old, new, change):
    seen = await stack.apply(CATALOGUE.replace(old, new))
    assert (seen.refused, f"{change} (1 workspace)" in seen.changes) == (True, True), seen


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("rollover = 1", "rollover = true", "rolls.rollover: true is not a number of windows from 0 to 120"),
        ("rollover = 1", "rollover = 121", "from 0 to 120"),
        ("rollover = 1", "roll_over = 1", "did you mean rollover"),
        ("rollover = 1", "per_seat = 0", "rolls.per_seat: 0 is not allowed"),
        ("warn_below = 30", 'warn_below = "20%"', "tokens.warn_below"),
        ("calls = 10,", "calls = { included = 1, per_seat = 1 },", "no prices, products, keys, seats"),
        (
            "[plans.business]",
            '[addons.a]\nprices = ["p"]\nquotas.calls = { included = 1, rollover = 1 }\n[plans.b]',
            "remove",
        ),
    ],
)
def test_a_slip_in_the_new_keys_is_named(old, new, says):
    with pytest.raises(TrueupError, match=f"(?i){says}"):
        parse_catalogue(CATALOGUE.replace(old, new, 1))
