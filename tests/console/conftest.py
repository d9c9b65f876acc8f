import pytest

from tests.console.support import CATALOGUE, PROJECTS, Desk


@pytest.fixture
async def closed_desk(stack):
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
