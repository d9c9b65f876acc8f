import pytest

from tests.credits.support import CATALOGUE
from tests.customers import new_world


@pytest.fixture
async def stack(stack):
    assert (await stack.apply(CATALOGUE, force=True)).applied
    return stack


@pytest.fixture
async def world(stack):
    return await new_world(stack)


@pytest.fixture
async def w(world):
    """On team."""
    customer = await world.customer()
    await customer.subscribe()
    return customer


@pytest.fixture
async def soft(world):
    """On business."""
    customer = await world.customer("soft")
    await customer.subscribe("price_business")
    return customer
