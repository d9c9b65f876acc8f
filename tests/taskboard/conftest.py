"""Taskboard as its users run it: a fresh copy, started by its one command against a real `trueup dev`."""

import shutil

import pytest

from tests.harness import made_once
from tests.taskboard.rig import EXAMPLE, NODE, Site


@pytest.fixture(scope="session")
async def site(tmp_path_factory):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("Taskboard needs node and npm on PATH")
    # All pytest processes share the copy, so that only the first start installs packages.
    async with Site(tmp_path_factory.mktemp("dev")) as site:
        with made_once(tmp_path_factory, "taskboard example") as site.example:
            if not site.example.exists():
                shutil.copytree(EXAMPLE, site.example, ignore=shutil.ignore_patterns("node_modules"))
            await site.start()
        yield site


@pytest.fixture(scope="session")
def role_url(site):
    """What the start command gives the server, from a second set-up while that server runs."""
    ran = site.run(*NODE, "src/setup.ts", **site.settings)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


@pytest.fixture
async def workspace(site):
    return await site.workspace()
