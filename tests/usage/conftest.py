import pytest

from tests.usage.support import CATALOGUE


@pytest.fixture
async def stack(stack):
    assert (await stack.apply(CATALOGUE)).applied
    return stack


@pytest.fixture(params=[False, True], ids=["plain", "partitioned"])
def partitioned(request):
    return request.param
