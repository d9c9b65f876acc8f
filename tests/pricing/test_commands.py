"""The commands, as an operator runs them."""

import asyncio
import re
import shutil
import subprocess
import sys

import pytest

from tests.docs.markdown import ROOT
from tests.pricing.support import CATALOGUE, DAY, store


def lines(ran):
    assert ran.code == 0, ran
    return [" ".join(line.split()) for line in ran.out.splitlines()]


async def test_each_takes_a_customers_or_a_subscriptions_id(stack):
    await store(stack, "w", ("active", {"price_team_monthly": 1}))
    customer, (_, url) = await stack.details("w", "customer_id"), await stack.role("operator")

    async def run(*words):
        ran = await stack.cli(*words, "--json", DATABASE_URL=url)
        assert (ran.code, ran.json["workspace_id"]) == (0, "w"), ran
        return ran.json

    assert (await run("grant-plan", customer, "business", "--seats", 2, "--reason", "why"))["limits"]["members"] == 34
    values = ("members={ per_seat = 5 }", "projects = 7", 'regions=["ap"]', "sso=false", "api_calls=unlimited")
    row = await run("adjust", "sub_w_0", *values, "--reason", "why", "--until", "1d")
    assert (row["limits"], row["quotas"]) == ({"members": 10, "projects": 7}, {"api_calls": None})
    assert row["features"] == {"sso": False, "regions": ["ap"], "retention_days": None}
    assert (await run("unadjust", customer, "sso"))["features"]["sso"]
    assert (await run("revoke-plan", "sub_w_0", "business"))["effective_plan"] == "team"
    assert (await run("override", customer, "free", "--reason", "why"))["effective_plan"] == "free"

    for words, code, said in (
        (["override", "cus_nobody", "team", "--reason", "why"], 1, "no workspace is linked to it"),
        (["grant-plan", "sub_nobody", "team", "--reason", "why"], 1, "no workspace is linked to it"),
        (["revoke-plan", "w", "team"], 1, "has no grant of team"),
        (["unadjust", "w", "sso"], 1, "has no adjustment of sso"),
        (["adjust", "w", "members", "--reason", "why"], 2, "is not NAME=VALUE"),
        (["adjust", "w", "members=1,000", "--reason", "why"], 1, "Give a whole number"),
        (["adjust", "w", "regions=[us]", "--reason", "why"], 1, "not valid TOML"),
    ):
        ran = await stack.cli(*words, DATABASE_URL=url)
        assert (ran.code, said in ran.err) == (code, True), ran
    assert await stack.sql.fetchval("SELECT array_agg(workspace_id) FROM trueup.workspaces") == ["w"]


async def test_explain_says_where_each_value_came_from_and_what_is_next(stack):
    await store(stack, "w", ("trialing", {"price_team_monthly": 1, "price_pack": 2, "price_sso": 1}))
    await stack.cli("adjust", "w", "members=40", "--reason", "a pilot", "--until", "1d")
    _, url = await stack.role("monitoring")
    said = "\n".join(lines(await stack.cli("explain", "w", DATABASE_URL=url)))
    for pattern in (
        r"members 40 plan team: 25\nadjusted by trueup at .*, until .*: a pilot\n",
        r"projects 120 plan team: 100\nadd-on pack: 2 x 10\n",
        r"api_calls 5000 plan team: 50000, stop at 100000\nwhen trialing: 5000\n",
        r"sso true plan team: false\nadd-on sso: true\n",
        r"Period price_team_monthly, from ",
        r"Next change .* \(in 24 h\): members 40 -> 25\n",
    ):
        assert re.search(pattern, said), said

    await stack.cli("grant-plan", "w", "business", "--seats", 4, "--reason", "a partner", "--until", "2h")
    report = (await stack.cli("explain", "w", "--json")).json
    assert re.match(r"It was given business by trueup at .*: a partner\. By Stripe alone: team\.", report["why"])
    assert report["values"][0]["sources"][0] == "granted business: 2 a seat plus 30, for 4 seats"
    assert "plan business (granted) -> team (subscribed)" in report["next_change"]

    await store(stack, "late", ("past_due", {"price_team_monthly": 1}), began=6 * DAY)
    assert "plan team (grace) -> free (inactive)" in (await stack.cli("explain", "late")).out


async def test_show(stack):
    _, url = await stack.role("reader")
    shown = lines(await stack.cli("plans", "show", DATABASE_URL=url))
    assert shown[:3] == [
        "free team business",
        "members (limit) 3 25 2 a seat plus 30",
        "projects (limit) 3 100 unlimited",
    ]
    assert {"sso (feature) false false true", "grace - 7d 7d", "pack projects 10 with team, business"} <= set(shown)
    (stack.folder / "plans.toml").write_text(CATALOGUE)
    of_file = await stack.cli("plans", "show", stack.folder / "plans.toml", "--json", DATABASE_URL="")
    in_force = await stack.cli("plans", "show", "--json")
    assert of_file.json == in_force.json == await stack.sql.fetchval("SELECT trueup.catalogue()")


async def test_a_misspelt_name_fails_mypy(stack):
    (stack.folder / "names.py").write_text((await stack.cli("plans", "types", "--language", "python")).out)
    (stack.folder / "app.py").write_text(
        "from names import BooleanFeature, Features, Plan\n"
        "def regions(has: Features) -> list[str]: return has['regions']\n"
        "sound: tuple[BooleanFeature, Plan] = ('sso', 'team')\n"
        "misspelt: BooleanFeature = 'soo'\n"
        "no_boolean: BooleanFeature = 'regions'\n"
        "def days(has: Features) -> float: return has['retention_days']\n"
    )
    found = await run(stack.folder, sys.executable, "-m", "mypy", "--strict", "app.py")
    assert re.findall(r"^(\S+): error", found, re.MULTILINE) == ["app.py:4", "app.py:5", "app.py:6"]


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
async def test_a_misspelt_name_fails_tsc(stack):
    (stack.folder / "names.ts").write_text((await stack.cli("plans", "types")).out)
    for file in (*(ROOT / "examples/catalogues").iterdir(), ROOT / "trueup/plans.toml"):
        (stack.folder / f"{file.stem}.ts").write_text((await stack.cli("plans", "types", file)).out)
    (stack.folder / "app.ts").write_text(
        'import type { BooleanFeature, Features, Plan } from "./names";\n'
        "export const regions = (has: Features): string[] => has.regions;\n"
        'export const sound: [BooleanFeature, Plan] = ["sso", "team"];\n'
        'export const misspelt: BooleanFeature = "soo";\n'
        "export const days = (has: Features): number => has.retention_days;\n"
    )
    tsc = ("npx", "--yes", "--prefer-offline", "--package", "typescript@5.9.3", "tsc", "--noEmit", "--strict")
    found = await run(stack.folder, *tsc, *(path.name for path in stack.folder.glob("*.ts")))
    assert re.findall(r"^(\S+)\((\d+),\d+\): error", found, re.MULTILINE) == [("app.ts", "4"), ("app.ts", "5")]


async def run(folder, *command):
    return (await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True, text=True)).stdout
