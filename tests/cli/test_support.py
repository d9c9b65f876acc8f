"""The three ordinary tickets, from a terminal, as an operator."""

import asyncio
import subprocess
import sys

import pytest

from tests.console.support import CATALOGUE, PROJECTS, Desk
from trueup.local.service import environment


@pytest.fixture
async def trueup(stack):
    await stack.apply(CATALOGUE)
    await stack.sql.execute(PROJECTS)
    role, url = await stack.role("operator")

    async def run(*args, code=0):
        ran = await stack.cli(*args, DATABASE_URL=url)
        assert ran.code == code, ran
        return ran

    run.role = role
    return run


async def test_i_paid_but_i_am_on_free(stack, trueup):
    Desk(stack).customer("cus_first", "pat@example.com")
    Desk(stack).customer("cus_second", "Pat@Example.com", status="active")
    await stack.link("w", "cus_first")
    await stack.start("worker")
    await stack.settle()

    found = await trueup("explain", "Pat <pat@example.com>", code=3)
    assert "cus_second has paid, and has no workspace. Run `trueup link WORKSPACE cus_second`." in found.out
    assert "Workspace w is on free (no_subscription)." in found.out
    customers = (await trueup("explain", "pat@example.com", "--json", code=3)).json["customers"]
    assert [(c["customer_id"], c["workspace_id"], c["pays"]) for c in customers] == [
        ("cus_second", None, True),
        ("cus_first", "w", False),
    ]
    assert "No customer at Stripe has that email" in (await trueup("explain", "nobody@example.com", code=1)).err

    assert "w is linked to cus_first" in (await trueup("link", "w", "cus_second", code=1)).err
    assert (await stack.row("w"))["customer_id"] == "cus_first"
    await trueup("link", "w", "cus_second", "--yes", "--reason", "Ticket 1")
    await stack.settle()
    assert "You are on the Team plan" in (await trueup("explain", "w", "--live")).out
    assert f"Ticket 1 (by {trueup.role})" in [row["note"] for row in await stack.history("w")]
    await trueup("link", "w", "cus_second")

    await trueup("unlink", "cus_second", code=1)
    assert "It is on free (unlinked)" in (await trueup("unlink", "cus_second", "--yes")).out
    assert "linked to no customer" in (await trueup("unlink", "w", "--yes", code=1)).err
    assert "Stripe has no customer cus_typo" in (await trueup("link", "w", "cus_typo", code=1)).err
    assert "the workspace first" in (await trueup("link", "cus_second", "w", code=2)).err
    assert "not an email" in (await trueup("link", "w", "pat@example.com", code=1)).err


async def test_a_customer_is_moved_from_another_workspace_only_when_told_to(stack, trueup):
    await stack.add("wrong")
    await stack.sql.execute("INSERT INTO projects VALUES ('right')")
    assert "wrong is linked to cus_wrong" in (await trueup("link", "right", "cus_wrong", code=1)).err
    await trueup("link", "right", "cus_wrong", "--yes")
    assert [(await stack.row(w))["customer_id"] for w in ("wrong", "right")] == [None, "cus_wrong"]


async def test_seven_more_trial_days_and_who_is_over_their_limits(stack, trueup):
    end = await stack.sql.fetchval("SELECT trueup.start_trial('w', 'team')")
    await trueup("extend-trial", "w", "7d", "--reason", "Ticket 2")
    assert "Trial of team ends" in (await trueup("extend-trial", "w", "-2d", "--reason", "Too many")).out
    assert (await stack.details("w", "trial_end") - end).days == 5
    assert "such as 7d" in (await trueup("extend-trial", "w", "7", "--reason", "why", code=2)).err

    await stack.sql.execute("INSERT INTO projects VALUES ('x'), ('x'), ('x'); SELECT trueup.consume('y', 'tokens', 80)")
    assert [row["workspace_id"] for row in (await trueup("over-limits", "--json")).json["over_limits"]] == ["x"]
    assert len((await trueup("over-limits", "--share", "0.8")).out.splitlines()) == 3


async def test_a_grant_that_adds_nothing_says_so(stack, trueup):
    await stack.store("payer", ("active", "price_team_monthly"))
    await stack.sql.execute(
        "SELECT trueup.start_trial('w', 'team'), trueup.set_override('held', 'free', NULL, '', NULL)"
    )
    for workspace, until, says in (
        ("payer", "30d", "This adds nothing now: it has the same as before, on team (subscribed)."),
        ("w", "3d", "This adds nothing now"),
        ("held", "30d", "This adds nothing while an override holds it on free."),
    ):
        assert says in (await trueup("grant-plan", workspace, "team", "--until", until, "--reason", "why")).out
    assert not (await trueup("grant-plan", "w", "team", "--until", "30d", "--reason", "why", "--json")).json[
        "adds_nothing"
    ]
    assert "adds nothing" in (await trueup("adjust", "payer", "members=25", "--reason", "why")).out


async def test_no_command_invents_a_workspace_unasked(stack, trueup):
    for command in (
        ["grant-plan", "pat@example.com", "team"],
        ["adjust", "acmee", "members=9"],
        ["override", "acmee", "team"],
        ["add-credits", "acmee", "tokens", "5"],
        ["link", "acmee", "cus_1"],
    ):
        asked = (await trueup(*command, "--reason", "why", code=1)).err
        assert ("never heard of" in asked, "That is an email" in asked) == (True, "@" in command[1])
    assert not await stack.sql.fetch("SELECT FROM trueup.workspaces UNION ALL SELECT FROM trueup.counters")

    command = [sys.executable, "-m", "trueup", "grant-plan", "new", "team", "--reason", "why"]
    await asyncio.to_thread(subprocess.run, command, input=b"y\n", env=environment(stack.settings), check=True)
    assert await stack.plan("new") == ("team", "granted")
