"""trueup, as its own processes."""

from pathlib import Path

from benchmarks.machine import CpuMeter
from benchmarks.system import System
from runtime.settings import Settings
from trueup.local.kafka import Kafka
from trueup.local.service import Service
from trueup.local.stack import install_example, sandbox_settings

LIFTED_BUDGET = {"TRUEUP_STRIPE_RATE": 1_000_000}


class Trueup(System):
    """A gateway and workers on Kafka or, given none, one `trueup run`. Settings are the defaults but for `settings`."""

    # A row counts only if the application would also read the right plan from it.
    ROWS = """
        SELECT e.subscription_id AS id, e.status, (w.subscriptions #>> '{0,items,0,quantity}')::integer AS quantity
        FROM trueup.workspaces AS w JOIN trueup.entitlements AS e USING (workspace_id)
        WHERE w.customer_id = ANY ($2) AND e.subscription_id = ANY ($1)
            AND e.effective_plan = CASE e.status WHEN 'active' THEN 'team' ELSE 'free' END
    """
    PERIOD_ENDS = "SELECT subscription_id, date_part('epoch', period_end) FROM trueup.entitlement_details"

    def __init__(self, folder: Path, customers: int, kafka: Kafka | None, workers: int = 1, **settings: object) -> None:
        super().__init__(folder, customers)
        self.settings = settings
        self._kafka = kafka
        self._workers = workers

    async def start(self) -> None:
        await self.install()
        await self.sql.execute(
            "SELECT trueup.link_customer('workspace_' || n, 'cus_seed_' || n) FROM generate_series(0, $1 - 1) AS n",
            self.customers,
        )
        await self.launch()
        await self.until(self.has_scanned, "the first account scan")
        await self.until(self.is_idle, "the first syncs")

    async def launch(self) -> None:
        roles = ["gateway", *["worker"] * self._workers] if self._kafka else ["run"]
        first, *workers = services = [self.spawn(role) for role in roles]
        self.webhook_url = first.webhook_url
        for service in services:
            await service.ready()

        async def on_kafka() -> bool:
            owned = [len(await worker.samples("trueup_kafka_lag_records")) for worker in workers]
            shared = all(owned) and sum(owned) == Settings.model_fields["topic_partitions"].default
            return shared and bool(await first.metric("trueup_kafka_connected"))

        if self._kafka:
            await self.until(on_kafka, "the workers to share the topic")

    async def install(self) -> None:
        await install_example({"DATABASE_URL": self.postgres.url})
        self.settings |= {"DATABASE_URL": self.postgres.url, **sandbox_settings(self.sandbox)}
        if self._kafka:
            self.settings |= {
                "KAFKA_BOOTSTRAP_SERVERS": self._kafka.bootstrap_servers,
                "TRUEUP_TOPIC": self.folder.name,
            }

    def spawn(self, role: str) -> Service:
        service = Service(role, self.settings, self.folder / f"{role}-{len(self.processes)}.log")
        self.processes.append(service)
        return service

    async def has_scanned(self) -> bool:
        return bool(await self.sql.fetchval("SELECT succeeded_at FROM trueup.timers WHERE name = 'scan'"))

    async def feed_is_out(self) -> bool:
        return bool(await self.sql.fetchval("SELECT bool_and(since IS NULL) FROM trueup.feed_backlog"))

    async def is_idle(self) -> bool:
        # The order makes it an index scan whatever the statistics say, so that polling takes little of the cores.
        query = """
            SELECT NOT EXISTS (SELECT FROM trueup.inbox)
                AND (SELECT true FROM trueup.queue ORDER BY workspace_id LIMIT 1) IS NULL
        """
        return bool(await self.sql.fetchval(query))

    def meters(self) -> list[tuple[str, CpuMeter]]:
        return super().meters() + ([("kafka", CpuMeter(self._kafka.pid))] if self._kafka else [])
