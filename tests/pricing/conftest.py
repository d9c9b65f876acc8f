import pytest

from tests.pricing.support import CATALOGUE


@pytest.fixture
async def stack(stack):
    assert (await stack.apply(CATALOGUE)).applied
    return stack
