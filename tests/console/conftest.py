import pytest

from tests.console.support import CATALOGUE, PROJECTS, Desk
from trueup.console import kept


@pytest.fixture
async def closed_desk(stack, monkeypatch):
    monkeypatch.setattr(kept, "_WAIT_SECONDS", 60)  # However slow the machine is.
    await stack.apply(CATALOGUE)
    await stack.sql.execute(PROJECTS)
    desk = Desk(stack)
    yield desk
    await desk.close()


@pytest.fixture
async def desk(closed_desk):
    return await closed_desk.open()


@pytest.fixture
async def ana(desk):
    """An operator."""
    return await desk.staff()
