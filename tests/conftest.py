"""Real servers, and a database and a sandbox of its own for each test."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from uuid import uuid4

import asyncpg
import pytest
from hypothesis import settings

from benchmarks import release
from runtime.settings import Settings
from tests.harness import Stack
from tests.servers.killable import Postgres
from tests.servers.shared_kafka import shared_kafka
from tests.servers.stripe_mock import StripeMock
from trueup.local.stack import install_example

MEMORY = Path("/dev/shm")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("needs_real_stripe"):
        report.outcome, report.longrepr = "failed", f"Skipping is not allowed here: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _no_real_settings():
    """No test may see the developer's own database, key or broker."""
    with pytest.MonkeyPatch.context() as patch:
        for field in Settings.model_fields.values():
            patch.delenv(field.validation_alias, raising=False)
            patch.delenv(f"{field.validation_alias}_FILE", raising=False)
        yield


@pytest.fixture(scope="session")
def samples():
    if not (folder := os.environ.get("STRIPE_SAMPLES_DIR")):
        pytest.skip("STRIPE_SAMPLES_DIR does not name a folder of Stripe's sample objects and events")
    return Path(folder)


@pytest.fixture
def stripe_mock(tmp_path):
    if not (program := shutil.which("stripe-mock")):
        pytest.skip("stripe-mock is not on PATH")
    with StripeMock(program, tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def released_python():
    """Gives the interpreter of the release with a schema version, to pass as `python`."""
    if not release.is_in_history():
        pytest.skip("this checkout does not have the commits of earlier releases")
    return release.python


@pytest.fixture(scope="session")
def postgres():
    # On a disk, copying a database for each test takes a third of the time. A container's /dev/shm may be tiny.
    has_room = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 4 << 30
    with tempfile.TemporaryDirectory(dir=MEMORY if has_room else None) as folder, Postgres(Path(folder)) as server:
        server.take_md5_passwords()
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    with shared_kafka(own if worker_id == "master" else own.parent) as server:
        yield server


@pytest.fixture(scope="session")
async def template(postgres):
    """The database `trueup`, migrated and with the example catalogue. Tests get copies."""
    await install_example({"DATABASE_URL": postgres.url})
    return "trueup"


@pytest.fixture(scope="session")
async def new_stack(postgres, template, tmp_path_factory):
    @contextlib.asynccontextmanager
    async def create(*, migrated=True):
        name, source = f"test_{uuid4().hex[:12]}", template if migrated else "template0"
        await administrator.execute(f"CREATE DATABASE {name} OWNER trueup TEMPLATE {source} STRATEGY FILE_COPY")
        try:
            async with Stack(postgres.url.removesuffix("trueup") + name, tmp_path_factory.mktemp("stack")) as stack:
                yield stack
        finally:
            await administrator.execute(f"DROP DATABASE {name} WITH (FORCE)")

    url = postgres.superuser_url.removesuffix("trueup") + "postgres"
    async with asyncpg.create_pool(url, min_size=1, max_size=2) as administrator:
        yield create


@pytest.fixture
async def stack(new_stack):
    async with new_stack() as stack:
        yield stack


@pytest.fixture
async def bare_stack(new_stack):
    """With an empty database."""
    async with new_stack(migrated=False) as stack:
        yield stack


@pytest.fixture
def kafka_stack(kafka, stack):
    stack.use_kafka(kafka)
    return stack
