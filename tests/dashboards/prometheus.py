"""A real Prometheus with the committed rules, asked what the committed panels would show."""

import re
import time

import aiohttp
import yaml

from tests.dashboards.boards import RULES_FILE, panels
from tests.harness import until
from trueup.local.ports import HOST, free_port
from trueup.local.process import Child
from trueup.local.programs import find

# Stands for $__rate_interval. It is longer than any run, so a rate is a count divided by it.
RATE_SECONDS = 3600
NOTHING = "nothing"


class Between:
    def __init__(self, low, high=float("inf")):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low <= value <= self.high

    def __repr__(self):
        return f"from {self.low:g} to {self.high:g}"


class Prometheus(Child):
    def __init__(self, folder, services):
        """`services` are keyed by the instance label that each is to have."""
        self.url = f"http://{HOST}:{free_port()}"
        self.panels = panels()
        # Each query of each panel, until it has given an expected value other than zero.
        self.unproven = {
            (title, target["refId"]) for title, panel in self.panels.items() for target in panel["targets"]
        }
        targets = [
            {"targets": [service.admin_url.removeprefix("http://")], "labels": {"instance": name}}
            for name, service in services.items()
        ]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES_FILE)],
            "scrape_configs": [{"job_name": "trueup", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(yaml.dump(config))
        command = [
            find("prometheus", "prometheus"),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
        ]
        super().__init__("Prometheus", command, log=folder / "prometheus.log")

    async def ready(self):
        async def look():
            assert self.running, self.output()
            try:
                async with aiohttp.request("GET", f"{self.url}/-/ready") as response:
                    return response.ok
            except aiohttp.ClientError:
                return False

        await until(look, "Prometheus to start")

    async def query(self, expr, **span):
        """An instant query, or a range query when given start, end and step."""
        form = {"query": expr.replace("$__rate_interval", f"{RATE_SECONDS}s"), **span}
        async with aiohttp.request("POST", f"{self.url}/api/v1/query{'_range' * bool(span)}", data=form) as response:
            answer = await response.json()
        assert answer["status"] == "success", (expr, answer)
        return answer["data"]["result"]

    async def values(self, expr):
        return [float(series["value"][1]) for series in await self.query(expr)]

    async def lines(self, title, **span):
        """A panel's series by legend, each with the refId of its query."""
        lines = {}
        for target in self.panels[title]["targets"]:
            for series in await self.query(target["expr"], **span):
                legend = re.sub(r"\{\{(\w+)\}\}", r"{\1}", target["legendFormat"]).format(**series["metric"])
                assert legend not in lines, f"{title} has two lines named {legend}"
                lines[legend] = series | {"refId": target["refId"]}
        return lines

    async def shows(self, expected):
        """Wait until these panels show these values: a number, values by legend (others being 0), or NOTHING."""
        for title, wanted in expected.items():
            by_legend = wanted if isinstance(wanted, dict) else {} if wanted is NOTHING else {title: wanted}

            async def difference(title=title, by_legend=by_legend):
                lines = await self.lines(title)
                shown = {legend: float(line["value"][1]) for legend, line in lines.items()}
                if (dict.fromkeys(shown, 0) | by_legend if by_legend else {}) != shown:
                    return f"{title} shows {shown}, not {by_legend}"
                self.unproven -= {(title, line["refId"]) for legend, line in lines.items() if shown[legend]}
                return None

            await _until_none(difference)

    async def alerts(self, *names):
        """Wait until the conditions of these alerts hold, and no other's. Most then wait minutes more to fire."""

        async def difference():
            # Groups of rules take turns, so one look could catch a state on its way to another.
            for expr in ("ALERTS", "ALERTS offset 2s"):
                active = {series["metric"]["alertname"].removeprefix("Trueup") for series in await self.query(expr)}
                if active != set(names):
                    return f"the active alerts are {sorted(active)}, not {sorted(names)}"
            return None

        await _until_none(difference)


async def _until_none(difference, timeout=60):
    deadline = time.monotonic() + timeout

    async def look():
        problem = await difference()
        assert not problem or time.monotonic() < deadline, problem
        return not problem

    await until(look)
