"""Summaries over HTTP: the hold, what is settled however the work ends, and the credits that pay for it."""

import asyncio
import json
from datetime import datetime
from uuid import uuid4

import asyncpg
import pytest
from click.testing import CliRunner

from tests.harness import until
from trueup.cli import cli

INCLUDED, HOLD = 200, 60


@pytest.fixture
async def project(workspace):
    return (await workspace.fill("projects", 1))[0]


async def lines(response, count=None):
    """So many more of the stream's lines, or all the rest."""
    assert response.status == 200, await response.text()
    if count:
        return [json.loads(await response.content.readline()) for _ in range(count)]
    return [json.loads(line) async for line in response.content]


async def figures(workspace):
    balance = (await workspace.billing())["aiCredits"]
    return balance["available"], balance["held"], balance["used"]


async def settled(workspace):
    async def look():
        return (await figures(workspace))[1] == 0

    await until(look, "the hold to end")
    return await figures(workspace)


async def command(site, *arguments):
    ran = await asyncio.to_thread(CliRunner().invoke, cli, arguments, env=site.settings)
    assert ran.exit_code == 0, ran.output


async def test_the_most_is_held_while_words_come_and_their_number_is_settled(workspace, project):
    async with workspace.model_waits(project, after=3):
        response = await workspace.summarize(project)
        first = await lines(response, 3)
        assert await figures(workspace) == (INCLUDED - HOLD, HOLD, 0)
    *rest, last = await lines(response)
    text = "".join(line["text"] for line in first + rest)
    assert text.startswith("“row0” was started on")
    assert "1 open project, with no members" in text
    cost = len(text.split())
    assert (last, cost < HOLD) == ({"cost": cost}, True)
    assert await figures(workspace) == (INCLUDED - cost, 0, cost)


async def test_a_long_summary_is_cut_off_at_what_was_held(workspace):
    _, wordy = await workspace.add("projects", "a " * 40)
    assert (await lines(await workspace.summarize(wordy["id"])))[HOLD:] == [{"cost": HOLD}]


@pytest.mark.parametrize("words", [0, 5])
async def test_whoever_goes_away_pays_for_what_came_and_leaves_no_hold(workspace, project, words):
    async with workspace.model_waits(project, after=words):
        response = await workspace.summarize(project)
        if words:
            await lines(response, words)
        response.close()
        assert await settled(workspace) == (INCLUDED - words, 0, words)


async def test_work_that_throws_is_paid_for_as_far_as_it_came(workspace, project, role_url):
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted AND locktype = 'advisory' AND objid = 7"
    async with asyncpg.create_pool(role_url, min_size=0) as role, workspace.model_waits(project, after=7):
        response = await workspace.summarize(project)
        await until(lambda: role.fetchval(cancel), "the model to wait")
        assert (await lines(response))[7:] == [{"error": "The summary failed. You pay only for the words that came."}]
    assert await figures(workspace) == (INCLUDED - 7, 0, 7)


async def test_a_repeated_id_is_neither_charged_again_nor_given_free_work(workspace, project):
    _, other = await workspace.add("projects", "Other")
    key = str(uuid4())
    async with workspace.model_waits(project, after=1):
        both = await asyncio.gather(*(workspace.summarize(project, id=key) for _ in range(2)))
        running, repeat = sorted(both, key=lambda response: response.status)
        assert (repeat.status, "not charged twice" in (await repeat.json())["error"]) == (409, True)
        assert await figures(workspace) == (INCLUDED - HOLD, HOLD, 0)
    cost = (await lines(running))[-1]["cost"]
    for each in (project, other["id"]):
        assert (await workspace.call("POST", f"/projects/{each}/summaries", {"id": key}))[0] == 409
    assert await figures(workspace) == (INCLUDED - cost, 0, cost)


async def test_simultaneous_summaries_never_hold_more_than_there_is(workspace, project):
    async with workspace.model_waits(project, after=1):
        responses = await asyncio.gather(*(workspace.summarize(project) for _ in range(8)))
        assert sorted(response.status for response in responses) == [200] * 3 + [402] * 5
        assert await figures(workspace) == (INCLUDED - 3 * HOLD, 3 * HOLD, 0)
    cost = sum([(await lines(response))[-1]["cost"] for response in responses if response.ok])
    assert await figures(workspace) == (INCLUDED - cost, 0, cost)


async def test_a_refusal_streams_nothing_and_added_credits_lift_it(site, workspace, project):
    await workspace.spend(INCLUDED - 10)
    await workspace.hears("The balance fell below 100 AI credits")
    again = {"id": str(uuid4())}
    status, refusal = await workspace.call("POST", f"/projects/{project}/summaries", again)
    assert (status, refusal["error"]) == (402, "A summary needs 60 AI credits to start, and you have 10.")
    resets_at = (await workspace.billing())["aiCredits"]["resetsAt"]
    assert datetime.fromisoformat(refusal["resetsAt"]) == datetime.fromisoformat(resets_at)

    await command(site, "add-credits", workspace.id, "ai_credits", "1000", "--key", "gift", "--reason", "An apology")
    await workspace.hears("Received 1,000 AI credits")
    cost = (await lines(await workspace.summarize(project, **again)))[-1]["cost"]
    balance = (await workspace.billing())["aiCredits"]
    assert (balance["includedLeft"], balance["credits"], balance["available"]) == (0, 1010 - cost, 1010 - cost)


async def test_credits_that_go_reach_the_activity(site, workspace):
    add = "SELECT trueup.add_credits($1::text, 'ai_credits', $2, $3, 'why', now() + $4::text::interval)"
    await site.sql.execute(add, workspace.id, 30, "mistake", None)
    await workspace.hears("Received 30 AI credits")
    await site.sql.execute("SELECT trueup.revoke_credits($1::text, 'ai_credits', 'mistake', 'why')", workspace.id)
    await workspace.hears("Had 30 AI credits taken back")
    await site.sql.execute(add, workspace.id, 1, "brief", "1 second")
    await workspace.hears("1 AI credit expired unused")
