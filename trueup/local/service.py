"""A gateway or worker as a child process, for the demo and the benchmarks."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from streams.gateway import PATH
from trueup.local.ports import HOST, free_port
from trueup.local.process import Child, Launch

_START_SECONDS = 60
_OURS = ("DATABASE_URL", "STRIPE_", "KAFKA_", "TRUEUP_")


def environment(settings: Mapping[str, object]) -> dict[str, str]:
    """The caller's, but none of its trueup settings: those could name real servers."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OURS)}
    return inherited | {name: str(value) for name, value in settings.items() if value is not None}


class Service(Child):
    """`trueup ROLE`, on free ports unless the settings give some. `python` chooses the installation."""

    def __init__(
        self,
        role: str,
        settings: Mapping[str, object],
        log: Path,
        python: Path | None = None,
        launch: Launch = subprocess.Popen,
    ) -> None:
        env = environment({"TRUEUP_PORT": free_port(), "TRUEUP_ADMIN_PORT": free_port(), **settings})
        self.webhook_url = f"http://{HOST}:{env['TRUEUP_PORT']}{PATH}"
        self.admin_url = f"http://{HOST}:{env['TRUEUP_ADMIN_PORT']}"
        super().__init__(
            f"trueup {role}", [python or sys.executable, "-P", "-m", "trueup", role], log=log, env=env, launch=launch
        )

    async def get(self, path: str) -> tuple[int, str]:
        """Status and body from the admin port; status 0 if nothing answers."""
        try:
            async with aiohttp.request("GET", self.admin_url + path) as response:
                return response.status, await response.text()
        except aiohttp.ClientError:
            return 0, ""

    async def ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while (await self.get("/readyz"))[0] != 200:
            if not self.running or time.monotonic() > deadline:
                raise self.error(f"{self.name} did not become ready.", "Fix the cause and try again.")
            await asyncio.sleep(0.05)

    async def samples(self, name: str, **labels: str) -> list[float]:
        """The values of the metric's series that have these labels."""
        _, page = await self.get("/metrics")
        lines = "\n".join(line for line in page.splitlines() if line.startswith(name))
        return [
            sample.value
            for family in text_string_to_metric_families(lines + "\n")
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    async def metric(self, name: str, **labels: str) -> float:
        return sum(await self.samples(name, **labels))
