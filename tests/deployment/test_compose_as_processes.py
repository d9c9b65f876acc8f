"""The Compose file's commands, settings and health checks, run in its order as processes on loopback."""

import asyncio
import contextlib
import graphlib
import re
import shutil
import sys
from urllib.parse import urlsplit

import pytest
import yaml

from runtime.settings import Settings
from tests.console.support import Desk
from tests.deployment.loopback import IMAGE_ENV, ROOT, ComposeKafka, Network, on_host
from tests.harness import until
from trueup.local.ports import HOST, free_port
from trueup.local.process import Child
from trueup.local.programs import find
from trueup.local.service import environment

pytestmark = [
    pytest.mark.skipif(not shutil.which("wget"), reason="Prometheus's health check needs wget"),
    pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed; it comes with Prometheus"),
]


class Installation:
    def __init__(self, services, stack, exits):
        self.services, self.stack, self.exits = services, stack, exits
        self.children = {}
        self.network = Network(services)
        self.kafka = ComposeKafka(stack.folder / "kafka", self.network)
        ports = self.network.ports
        ports["postgres", 5432] = urlsplit(stack.url).port
        ports["prometheus", 9090] = free_port()
        for name, service in services.items():
            if "build" in service:
                for port in self._listens_on(service).values():
                    ports[name, port] = free_port()

    def _listens_on(self, service):
        settings, command = Settings(**IMAGE_ENV | service["environment"]), service["command"]
        if command[0] == "sandbox":
            return {"--port": int(command[command.index("--port") + 1])}
        if command[0] == "console":
            return {"TRUEUP_CONSOLE_PORT": settings.console_port}
        admin = {"TRUEUP_ADMIN_PORT": settings.admin_port}
        return {"gateway": admin | {"TRUEUP_PORT": settings.port}, "worker": admin}.get(command[0], {})

    def trueup(self, name, command=None):
        service = self.services[name]
        env = {key: self.network.translate(name, value) for key, value in service["environment"].items()}
        assert "STRIPE_API_KEY" not in env or urlsplit(env["STRIPE_API_BASE"]).hostname == HOST
        env |= {"DATABASE_URL": self._database(env["DATABASE_URL"]), "TRUEUP_HOST": HOST}
        words = [self.network.translate(name, word) for word in command or service["command"]]
        for setting, port in self._listens_on(service).items():
            if setting in words:
                words[words.index(setting) + 1] = str(self.network.ports[name, port])
            else:
                env[setting] = self.network.ports[name, port]
        return self._spawn(name, [sys.executable, "-P", "-m", "trueup", *words], environment(env))

    def _database(self, url):
        """This test's database. The owner has its password here, and any other role that of the Compose file."""
        given, ours = urlsplit(url), urlsplit(self.stack.url)
        assert given.port == ours.port
        return self.stack.url if given.username == ours.username else given._replace(path=ours.path).geturl()

    def roles(self):
        program, url, *words = (self.network.translate("roles", word) for word in self.services["roles"]["command"])
        return self._spawn("roles", [find(program, "postgresql"), self._database(url), *words])

    def _spawn(self, name, command, env=None):
        child = Child(name, command, log=self.stack.folder / f"{name}-{len(self.stack.services)}.log", env=env)
        self.stack.services.append(child)
        return child

    async def _prometheus(self):
        text = on_host(self.services["prometheus"], "/etc/prometheus/prometheus.yml").read_text()
        file = self.stack.folder / "prometheus.yml"
        file.write_text(self.network.translate("prometheus", text))
        check = self._spawn("promtool", ["promtool", "check", "config", file])
        assert await finished(check) == 0
        file.write_text(file.read_text().replace("15s", "1s"))
        options = [f"--config.file={file}", f"--storage.tsdb.path={self.stack.folder / 'tsdb'}"]
        options.append(f"--web.listen-address={HOST}:{self.network.ports['prometheus', 9090]}")
        return self._spawn("prometheus", [find("prometheus", "prometheus"), *options])

    async def is_healthy(self, name):
        _, program, *words = self.services[name]["healthcheck"]["test"]
        if program == "pg_isready":
            program = find(program, "postgresql")
        check = await asyncio.create_subprocess_exec(
            sys.executable if program == "python" else program,
            *(self.network.translate(name, word) for word in words),
            env=environment({"no_proxy": HOST}),
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
        )
        return await check.wait() == 0

    async def start(self, name):
        service = self.services[name]
        if name == "kafka":
            self.exits.callback(self.kafka.crash)
            await asyncio.to_thread(self.kafka.start)
        elif name == "prometheus":
            self.children[name] = await self._prometheus()
        elif name == "roles":
            self.children[name] = self.roles()
        elif name != "postgres":
            self.children[name] = self.trueup(name)
        if "healthcheck" not in service:
            assert await finished(self.children[name]) == 0, name
            return

        async def healthy():
            assert name not in self.children or self.children[name].running, f"{name} has exited"
            return await self.is_healthy(name) or await asyncio.sleep(0.3)

        await until(healthy, f"{name} to be healthy")

    async def up(self):
        """Each service but Grafana, as soon as those that it depends on allow."""
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items() if name != "grafana"}
        started = {}

        async def start_after(name):
            await asyncio.gather(*(started[other] for other in needs[name]))
            await self.start(name)

        async with asyncio.TaskGroup() as tasks:
            for name in graphlib.TopologicalSorter(needs).static_order():
                started[name] = tasks.create_task(start_after(name))

    async def ask_prometheus(self, path, **params):
        url = f"http://{HOST}:{self.network.ports['prometheus', 9090]}/api/v1/{path}"
        async with self.stack.http.get(url, params=params) as response:
            return (await response.json())["data"]

    async def becomes_true(self, query):
        async def look():
            return (await self.ask_prometheus("query", query=query))["result"]

        await until(look, query)


async def finished(child):
    return await asyncio.to_thread(child.wait, 90)


async def use_the_console(site):
    """With the role and the password that the guide gives."""
    [(role, password)] = re.findall(r"Sign in as `(\S+)` with `(\S+)`", (ROOT / "docs/deployment.md").read_text())
    paying = await site.stack.sql.fetchval("SELECT workspace_id FROM trueup.entitlements WHERE effective_plan = 'team'")
    async with contextlib.AsyncExitStack() as exits:
        desk = Desk(site.stack)
        exits.push_async_callback(desk.close)
        desk.url = f"http://{HOST}:{site.network.ports['console', 9465]}"
        person = await desk.visitor(role)
        page = await person.sign_in(password)
        assert (page.status, page.path) == (200, "/"), page.words()
        page = await person.search(paying)
        assert (page.status, page.words("h1 bdi"), "Grant" in page.links()) == (200, paying, True), page.words()

        async def agrees():
            return "Stripe agrees" in (await person.get(f"/workspace/stripe?id={paying}")).words()

        await until(agrees, "the console to find the same at Stripe")


@pytest.mark.long
async def test_the_installation_comes_up_works_and_goes_down(services, bare_stack):
    with contextlib.ExitStack() as exits:
        site = Installation(services, bare_stack, exits)
        await site.up()

        await site.becomes_true('sum(up{job="trueup"}) == 3 and sum(trueup_kafka_connected) == 3')
        await site.becomes_true("count(count by (instance) (trueup_kafka_lag_records)) == 2")
        await site.becomes_true('sum(trueup_webhooks_total{outcome="accepted"}) > 0')
        await site.becomes_true("sum(trueup_webhook_to_row_seconds_count) > 0")
        await site.becomes_true('sum(trueup_webhooks_total{outcome=~"bad_signature|unlinked"}) == 0')
        await site.becomes_true("sum(trueup_changes_published_total) > 0")
        assert "team" in await bare_stack.plans()
        role = urlsplit(services["gateway"]["environment"]["DATABASE_URL"]).username
        assert dict(await bare_stack.sql.fetch("TABLE trueup.profiles")) == {role: "gateway", "support": "operator"}
        assert await bare_stack.sql.fetchval("SELECT count(*) FROM pg_stat_activity WHERE usename = $1", role)
        command = services["sandbox"]["command"]
        customers = [f"cus_seed_{number}" for number in range(int(command[command.index("--customers") + 1]))]
        linked = await bare_stack.sql.fetchval("SELECT array_agg(customer_id) FROM trueup.entitlements")
        assert sorted(linked) == sorted(customers)
        await use_the_console(site)

        rules = yaml.safe_load(on_host(services["prometheus"], "/etc/prometheus/alerts.yml").read_text())
        loaded = await site.ask_prometheus("rules")
        assert sum(len(group["rules"]) for group in loaded["groups"]) == sum(len(g["rules"]) for g in rules["groups"])
        for name, service in services.items():
            for port in service.get("ports", []) if name != "grafana" else []:
                assert (name, port["target"]) in site.network.ports, "it publishes a port that it listens on"

        # A second `up` runs the set-up steps again. The manual has `doctor` run in a worker's container.
        again = [site.trueup(name) for name in ("migrate", "plans", "link")] + [site.trueup("worker-1", ["doctor"])]
        assert [await finished(child) for child in [*again, site.roles()]] == [0] * 5

        for name in ("console", "worker-1", "worker-2", "sandbox", "gateway", "prometheus"):
            assert await asyncio.to_thread(site.children[name].stop) == 0, name
            assert not await site.is_healthy(name), name
        site.kafka.crash()
        assert not await site.is_healthy("kafka")
