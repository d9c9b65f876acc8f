import pytest

from tests.pricing.support import CATALOGUE


@pytest.fixture
async def stack(stack):
    assert (await stack.apply(CATALOGUE)).applied
    return stack


@pytest.fixture
def topic_stack(kafka_stack):
    kafka_stack.settings["TRUEUP_CHANGES_TOPIC"] = f"{kafka_stack.settings['TRUEUP_TOPIC']}.changes"
    return kafka_stack
