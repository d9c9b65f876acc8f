"""`demo` and `dev`, as someone new runs them."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import asyncpg
import pytest

from tests.harness import until
from tests.pricing.support import CATALOGUE
from trueup.local import programs
from trueup.local.ports import free_port, is_free
from trueup.local.process import Child
from trueup.local.service import environment

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.long
@pytest.mark.parametrize(
    ("python", "postgres", "source", "flags"), [("3.11", 15, "git", ["--kafka"]), ("3.14", 18, "wheel", [])]
)
def test_the_demo_passes_from_an_installed_package_and_leaves_nothing(tmp_path, python, postgres, source, flags):
    """On the oldest and the newest Python that need no compiler, and on the oldest and the newest Postgres."""
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    env, scratch = tmp_path / "env", tmp_path / "scratch"
    is_ours = python == sysconfig.get_python_version()
    run(sys.executable if is_ours else programs._install("python", python) / "bin/python", "-m", "venv", env)
    wheels_alone = ["--only-binary=:all:", "--no-compile", "-c", ROOT / "constraints.txt"]
    run(env / "bin/pip", "install", *wheels_alone, package)
    assert str(env) in run(env / "bin/python", "-c", "import tables; print(tables.__file__)", cwd=tmp_path)

    scratch.mkdir()
    servers = programs.find("postgres", "postgresql", major=postgres).parent
    settings = {"TMPDIR": scratch, "PATH": f"{servers}{os.pathsep}{os.environ['PATH']}"}
    story = run(env / "bin/trueup", "demo", *flags, cwd=tmp_path, env=environment(settings))
    assert "All 11 steps ended as they should." in story
    assert re.findall(r"credits=(\d+) +debt=(\d+)", story) == [("100", "0"), ("70", "0"), ("0", "30")]
    assert f"wake-ups from the {'Kafka topic' if flags else 'in-process channel'}" in story
    assert list(scratch.iterdir()) == []
    assert str(scratch) not in run("ps", "-e", "-ww", "-o", "args")


async def dev(folder, *flags):
    env = environment({"TRUEUP_PORT": free_port(), "TRUEUP_ADMIN_PORT": free_port()})
    command = [sys.executable, "-m", "trueup", "dev", "--data-dir", os.fspath(folder / "data"), *flags]
    child = Child("trueup dev", command, log=folder / "dev.log", env=env)
    await until(lambda: (folder / "data/env").exists() or not child.running)
    assert child.running, child.output()
    return child, dict(line.split("=", 1) for line in (folder / "data/env").read_text().splitlines())


async def link_and_subscribe(env, *prices):
    """The first sync is waited for, so that only a webhook can bring the subscription. Returns a connection."""
    auth = {"Authorization": f"Bearer {env['STRIPE_API_KEY']}"}
    async with aiohttp.ClientSession(env["STRIPE_API_BASE"], headers=auth, raise_for_status=True) as stripe:
        customer = (await (await stripe.post("/v1/customers")).json())["id"]
        sql = await asyncpg.connect(env["DATABASE_URL"])
        await sql.execute("SELECT trueup.link_customer('w', $1)", customer)
        await until(lambda: sql.fetchval("SELECT synced_at FROM trueup.entitlements"))
        items = {f"items[{number}][price]": price for number, price in enumerate(prices)}
        await stripe.post("/v1/subscriptions", data={"customer": customer, **items})
    return sql


async def test_dev_syncs_and_keeps_its_data_and_infra_only_starts_just_the_servers(tmp_path):
    child, env = await dev(tmp_path)
    with child:
        (link,) = await until(lambda: re.findall(r"Console +(http://127\S+)", child.output()))
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
            assert (await browser.get(link[:-1])).status == 403
            assert "Sign out" in await (await browser.get(link)).text()
        sql = await link_and_subscribe(env, "price_team_monthly")
        await until(lambda: sql.fetchval("SELECT effective_plan = 'team' FROM trueup.entitlements"))
        await sql.close()
        assert await asyncio.to_thread(child.stop) == 0

    first, (child, env) = env, await dev(tmp_path, "--infra-only", "--kafka")
    with child:
        kept = ("DATABASE_URL", "STRIPE_API_BASE", "STRIPE_API_KEY", "STRIPE_WEBHOOK_SECRET")
        assert [env[name] for name in kept] == [first[name] for name in kept]
        auth = {"Authorization": f"Bearer {env['STRIPE_API_KEY']}"}
        async with aiohttp.request("GET", f"{env['STRIPE_API_BASE']}/v1/subscriptions", headers=auth) as response:
            assert [each["status"] for each in (await response.json())["data"]] == ["active"]
        await until(lambda: f"port: {urlsplit(env['STRIPE_API_BASE']).port}," in child.output())
        assert env["STRIPE_API_KEY"] not in child.output()
        sql = await asyncpg.connect(env["DATABASE_URL"])
        assert await sql.fetchval("SELECT effective_plan FROM trueup.entitlements") == "team"
        await sql.close()
        addresses = env["DATABASE_URL"], env["STRIPE_API_BASE"], "//" + env["KAFKA_BOOTSTRAP_SERVERS"]
        ports = [urlsplit(address).port for address in addresses]
        assert [is_free(port) for port in (*ports, int(env["TRUEUP_PORT"]))] == [False, False, False, True]
        assert await asyncio.to_thread(child.stop) == 0
    assert all(map(is_free, ports))
    assert not (tmp_path / "data/env").exists()


async def test_dev_gives_the_sandbox_the_catalogues_prices(tmp_path):
    (tmp_path / "plans.toml").write_text(CATALOGUE.replace('prices = ["price_pack"]', 'products = ["prod_pack"]'))
    child, env = await dev(tmp_path, "--plans", os.fspath(tmp_path / "plans.toml"))
    with child:
        sql = await link_and_subscribe(env, "price_business", "price_pack")
        query = "SELECT effective_plan = 'business' AND addons ? 'pack' FROM trueup.entitlement_details('w')"
        await until(lambda: sql.fetchval(query))
        await sql.close()
