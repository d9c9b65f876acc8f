"""Hypothesis looks for a sequence of events that breaks an invariant. In release c9d6027 it finds three."""

import asyncio
import os

import asyncpg
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.customers import FOLLOW_THE_TESTS_CLOCK
from tests.harness import _read_json
from tests.invariants import books, listing, machines

# For a longer search, set TRUEUP_TEST_SEQUENCES.
SEQUENCES = int(os.environ.get("TRUEUP_TEST_SEQUENCES", "25"))

each_invariant = pytest.mark.parametrize(
    ("machine", "catalogue"),
    [
        (machines.MoreIsNeverLess, machines.CATALOGUE),
        (machines.AnUnpaidAttemptChangesNothing, machines.WITH_LESS_FOR_LEAVERS),
        (machines.UseIsBoundedByWindows, machines.CATALOGUE),
    ],
    ids=["more is never less", "an unpaid attempt changes nothing", "use is bounded by windows"],
)


async def search(stack, machine, sequences=SEQUENCES, **options):
    def in_a_thread():
        with asyncio.Runner() as runner:
            sql = runner.run(asyncpg.connect(stack.url))
            runner.run(_read_json(sql))
            run_state_machine_as_test(
                lambda: machine(runner.run, sql),
                settings=settings(
                    max_examples=sequences, stateful_step_count=20, suppress_health_check=list(HealthCheck), **options
                ),
            )

    await stack.sql.execute(FOLLOW_THE_TESTS_CLOCK)
    await asyncio.to_thread(in_a_thread)


@each_invariant
async def test_it_holds(stack, machine, catalogue):
    assert (await stack.apply(catalogue)).applied
    await search(stack, machine)


@pytest.mark.parametrize("machine", [books.TheBooksBalance, books.OrderDoesNotMatter])
async def test_it_holds_for_credits(stack, machine):
    assert (await stack.apply(books.CATALOGUE, force=True)).applied
    await search(stack, machine, 2 * SEQUENCES)


@pytest.mark.parametrize("catalogue", [listing.CATALOGUE, listing.WITH_OTHER_WINDOWS], ids=["alike", "other windows"])
async def test_over_limits_misses_nobody(stack, catalogue):
    assert (await stack.apply(catalogue)).applied
    await stack.sql.execute(listing.GUARDS)
    await search(stack, listing.NobodyIsMissed)


@pytest.mark.long
@each_invariant
async def test_the_search_finds_the_faults_of_an_earlier_release(bare_stack, released_python, machine, catalogue):
    (bare_stack.folder / "plans.toml").write_text(catalogue)
    for command in (["migrate"], ["plans", "apply", bare_stack.folder / "plans.toml"]):
        assert (await bare_stack.cli(*command, python=released_python(15))).code == 0
    with pytest.raises(AssertionError) as failure:
        await search(bare_stack, machine, 60, phases=[Phase.generate], report_multiple_bugs=False)
    assert failure.traceback[-1].path.name == "machines.py"
