import pytest
import stripe

from trueup.sandbox import Sandbox

stripe.enable_telemetry = False


@pytest.fixture
async def sb():
    async with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def connect(sb):
    http = stripe.AIOHTTPClient()
    yield lambda key: stripe.StripeClient(key, base_addresses={"api": sb.url}, http_client=http).v1
    await http.close_async()


@pytest.fixture
def api(sb, connect):
    return connect(sb.api_key)
