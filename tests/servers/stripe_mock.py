"""Stripe's stripe-mock, as a judge of requests that were made to the sandbox."""

import aiohttp

from trueup.local.ports import HOST, free_port
from trueup.local.process import Child


class StripeMock(Child):
    def __init__(self, program, folder):
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        # Without both addresses, it binds every interface.
        command = [program, "-http-addr", f"{HOST}:{port}", "-https-addr", f"{HOST}:{free_port()}"]
        super().__init__("stripe-mock", command, log=folder / "stripe-mock.log")
        self.wait_until(lambda: "Listening for HTTP at" in self.output(), 60)

    async def refusals(self, requests):
        assert requests
        refused = []
        async with aiohttp.ClientSession(self.url, headers={"Authorization": "Bearer sk_test_mock"}) as http:
            for each in requests:
                fields = {"data" if each.method == "POST" else "params": dict(each.query)}
                async with http.request(each.method, each.path, **fields) as response:
                    if not response.ok:
                        refused.append((each.method, each.path, await response.text()))
        return refused
