"""trueup alone, on a large account in which every workspace pays."""

import asyncio
import gc
import json
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import median

import asyncpg
import click

from benchmarks import machine
from benchmarks.ours import LIFTED_BUDGET, Trueup
from benchmarks.report import number, table, verdict
from runtime.errors import TrueupError
from tables.database import SQL
from trueup.local.kafka import Kafka
from trueup.local.process import run
from trueup.local.service import Service, environment

IMPORT_ROWS = 100_000

_SILENT_CANCELLATIONS = 20
_PROJECTS_EACH = 50
_SAMPLES = 1000
# What a worker passes at default settings.
_PERIODS = {
    "sweep": 60,
    "prune": 3600,
    "scan": 2700,
    "renewals": 2700,
    "catch_up": 600,
    "sales_scan": 43_200,
    "overage": 5,
}
_TICK = (200, 40, json.dumps(_PERIODS))
_SWEEP_CAP = 1800
# "Does not grow" and "linear" allow this factor for caches and noise.
_SLACK = 1.5


@dataclass
class Figures:
    tick_ms: float
    idle_sweep_ms: float
    full_sweep_ms: float
    entitlement_ms: float
    insert_ms: float
    guard_ms: float
    covered_guard_ms: float
    recount_ms: float
    scrape_ms: float
    scan_reads_per_100: float
    scan_seconds: float
    quiet_scan_bytes: float
    idle_transactions: float
    worker_megabytes: float
    import_seconds: float


class Filled(Trueup):
    """With rows as syncs would have left them over the last half hour, and no process yet."""

    async def start(self) -> None:
        await self.install()
        year_ago = self.sandbox.account.subscriptions.get("sub_seed_0").created
        await self.sql.execute(
            """
            INSERT INTO trueup.workspaces (
                workspace_id, customer_id, subscriptions, synced_at, plan, seats, subscription_id, status, reason,
                revision, synced_revision
            )
            SELECT 'workspace_' || n, 'cus_seed_' || n,
                jsonb_build_array(jsonb_build_object(
                    'id', 'sub_seed_' || n, 'status', 'active', 'created', $2 + 365 * 86400 * n / $1,
                    'items', '[{"price": "price_team_monthly", "product": "prod_team", "quantity": 1}]'::jsonb
                )),
                now() - random() * interval '30 minutes', 'team', 1, 'sub_seed_' || n, 'active', 'subscribed', 1, 1
            FROM generate_series(0, $1::bigint - 1) AS n
            """,
            self.customers,
            year_ago,
        )
        await self.sql.execute("SELECT nextval('trueup.revisions')")
        await self.sql.execute("VACUUM ANALYZE")


async def measure(folder: Path, kafka: Kafka | None, size: int, import_rows: int, idle_seconds: float) -> Figures:
    def say(step: str) -> None:
        click.echo(f"{size:,} workspaces: {step}...", err=True)

    say("filling")
    async with Filled(folder / f"scale-{size}", size, kafka, **LIFTED_BUDGET) as system:
        gc.freeze()
        say("queries")
        chance = random.Random(size)
        sql = system.sql
        tick = await _median_ms(sql, SQL["tick"], [_TICK] * _SAMPLES)
        idle_sweep = await _median_ms(sql, "SELECT trueup.sweep($1, $2)", [(timedelta(hours=1), _SWEEP_CAP)] * _SAMPLES)
        workspaces = [(f"workspace_{chance.randrange(size)}",) for _ in range(_SAMPLES)]
        entitlement = await _median_ms(sql, "SELECT * FROM trueup.entitlement($1::text)", workspaces)
        full_sweep = median([await _full_sweep_ms(sql, size) for _ in range(5)])
        say("guarded inserts")
        insert, guard, covered_guard = await _guard_ms(sql, size, chance)
        await sql.execute("VACUUM ANALYZE")
        await sql.execute("CHECKPOINT")

        say("account scan")
        worker, scan_seconds = await _scan(system, chance)
        reads = system.reads
        say("a scan that finds nothing")
        quiet_scan_bytes = await _quiet_scan_bytes(system)
        idle_transactions = await _transactions_a_second(sql, idle_seconds)
        recount = await _scrape_ms(system, worker, expired=["figures", "totals"])
        scrape = await _scrape_ms(system, worker, expired=["figures"])
        peak = machine.peak_megabytes(worker.pid)
        await asyncio.to_thread(worker.stop)

        say("import")
        import_seconds = await _import_seconds(system, import_rows)
        gc.unfreeze()
    return Figures(
        tick_ms=tick,
        idle_sweep_ms=idle_sweep,
        full_sweep_ms=full_sweep,
        entitlement_ms=entitlement,
        insert_ms=insert,
        guard_ms=guard,
        covered_guard_ms=covered_guard,
        recount_ms=recount,
        scrape_ms=scrape,
        scan_reads_per_100=reads / size * 100,
        scan_seconds=scan_seconds,
        quiet_scan_bytes=quiet_scan_bytes / size,
        idle_transactions=idle_transactions,
        worker_megabytes=peak,
        import_seconds=import_seconds,
    )


def check(holds: object, problem: str) -> None:
    if not holds:
        raise TrueupError(f"{problem}, so its figure would mean nothing. Fix trueup or the benchmark.")


async def milliseconds(sql: asyncpg.Connection, query: str, *args: object) -> float:
    began = time.perf_counter()
    await sql.fetch(query, *args)
    return (time.perf_counter() - began) * 1000


async def _median_ms(sql: asyncpg.Connection, query: str, calls: Sequence[tuple[object, ...]]) -> float:
    return median([await milliseconds(sql, query, *args) for args in calls])


async def _full_sweep_ms(sql: asyncpg.Connection, size: int) -> float:
    """With every workspace stale."""
    await sql.execute("BEGIN")
    took = await milliseconds(sql, "SELECT trueup.sweep($1, $2)", timedelta(0), _SWEEP_CAP)
    asked = await sql.fetchval("SELECT count(*) FROM trueup.workspaces WHERE due_at IS NOT NULL")
    await sql.execute("ROLLBACK")
    check(asked == min(size, _SWEEP_CAP), f"The sweep asked for {asked} syncs")
    return took


async def _guard_ms(sql: asyncpg.Connection, size: int, chance: random.Random) -> tuple[float, float, float]:
    """A committed insert, and what the guard adds with an index on the workspace and with one that has the condition.

    Each workspace is half-way to its limit, with every row on a different page.
    """
    owners = size // _PROJECTS_EACH
    times: dict[str, list[float]] = {"plain": [], "guarded": [], "covered": []}
    for name in times:
        await sql.execute(f"""
            CREATE TABLE {name} (id bigint GENERATED ALWAYS AS IDENTITY, workspace_id text NOT NULL, archived_at date);
            INSERT INTO {name} (workspace_id) SELECT 'workspace_' || n % {owners} FROM generate_series(1, {size}) AS n;
            CREATE INDEX ON {name} (workspace_id) {"WHERE archived_at IS NULL" if name == "covered" else ""};
        """)
    await sql.execute("""
        SELECT trueup.enforce_limit('guarded', 'workspace_id', 'projects', 'archived_at IS NULL');
        SELECT trueup.enforce_limit('covered', 'workspace_id', 'projects', 'archived_at IS NULL');
        INSERT INTO trueup.guards SELECT workspace_id, 'projects', pg_current_xact_id(), now() FROM trueup.workspaces;
    """)
    await sql.execute("VACUUM ANALYZE plain, guarded, covered, trueup.guards")
    for _ in range(min(_SAMPLES, owners * 10)):
        for name, taken in times.items():
            # Drawn for each table, so that no insert finds its plan and its lock's row warmed by the one before.
            workspace = f"workspace_{chance.randrange(owners)}"
            taken.append(await milliseconds(sql, f"INSERT INTO {name} (workspace_id) VALUES ($1)", workspace))
    for name in ("guarded", "covered"):
        refusal = None
        try:
            await sql.execute(f"INSERT INTO {name} (workspace_id) SELECT 'workspace_0' FROM generate_series(1, 100)")
        except asyncpg.PostgresError as error:
            refusal = error.sqlstate
        check(refusal == "TU001", "The guard let a workspace past its limit")
    plain, guarded, covered = map(median, times.values())
    return plain, guarded - plain, covered - plain


async def _scan(system: Trueup, chance: random.Random) -> tuple[Service, float]:
    """A new worker scans at once. It must renew every workspace and find the cancellations that sent no webhook."""
    cancelled = {f"sub_seed_{n}" for n in chance.sample(range(system.customers), _SILENT_CANCELLATIONS)}
    with system.sandbox.account.quietly():
        for subscription in cancelled:
            system.sandbox.account.cancel_subscription(subscription)
    worker = system.spawn("worker")
    await system.until(system.has_scanned, "the account scan", every=0.25, timeout=120 + system.customers / 500)
    await system.until(system.is_idle, "the syncs that the scan asked for")
    [(began, ended)] = await system.sql.fetch("SELECT started_at, succeeded_at FROM trueup.timers WHERE name = 'scan'")
    left = await system.sql.fetchval(
        "SELECT count(*) FROM trueup.workspaces AS w, trueup.last_sync(w) WHERE at < $1", began
    )
    free = await system.sql.fetch("SELECT subscription_id FROM trueup.entitlements WHERE effective_plan = 'free'")
    check(not left, f"The scan left {left} workspaces unconfirmed")
    check({row[0] for row in free} == cancelled, "The scan did not find exactly the cancellations")
    return worker, (ended - began).total_seconds()


async def _quiet_scan_bytes(system: Trueup) -> int:
    """All WAL that the server writes meanwhile. It follows a checkpoint, so each page touched is written whole."""
    sql = system.sql
    # The first scan dated every workspace, and the feed's rows about that are not this scan's doing.
    await system.until(system.feed_is_out, "the feed", every=0.25, timeout=120 + system.customers / 500)
    await sql.execute("VACUUM")
    await sql.execute("CHECKPOINT")
    before = await sql.fetchval("SELECT pg_current_wal_insert_lsn()")
    await sql.execute("UPDATE trueup.timers SET started_at = NULL, succeeded_at = NULL WHERE name = 'scan'")
    await system.until(system.has_scanned, "the second scan", every=0.25, timeout=120 + system.customers / 500)
    confirmed = await sql.fetchval("SELECT (state -> 'confirmed')::bigint FROM trueup.timers WHERE name = 'scan'")
    check(confirmed == system.customers, f"The second scan confirmed {confirmed} workspaces")
    return int(await sql.fetchval("SELECT pg_current_wal_insert_lsn()") - before)


async def _transactions_a_second(sql: asyncpg.Connection, seconds: float) -> float:
    """By the server's own count, which may lag, so an equal wait comes first."""
    counts = []
    for _ in range(2):
        await asyncio.sleep(seconds)
        query = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
        counts.append(await sql.fetchval(query))
    return float(counts[1] - counts[0]) / seconds


async def _scrape_ms(system: Trueup, worker: Service, expired: list[str]) -> float:
    times = []
    for _ in range(9):
        await system.sql.execute("UPDATE trueup.figures_cache SET expires_at = now() WHERE name = ANY ($1)", expired)
        began = time.perf_counter()
        _, page = await worker.get("/metrics")
        times.append((time.perf_counter() - began) * 1000)
        check("trueup_figures_up 1" in page, "A scrape could not read the figures")
    return median(times)


async def _import_seconds(system: Trueup, rows: int) -> float:
    """The whole command, from starting Python, for paying workspaces that are all new."""
    file = system.folder / "import.csv"
    synced_at = await system.sql.fetchval("SELECT now() - interval '1 minute'")
    lines = (f"imported_{n},cus_imported_{n},team,{synced_at.isoformat()}\n" for n in range(rows))
    file.write_text("workspace_id,customer_id,plan,synced_at\n" + "".join(lines))
    began = time.perf_counter()
    run(
        "trueup import",
        [sys.executable, "-P", "-m", "trueup", "import", file],
        log=system.folder / "import.log",
        next_step="Fix the cause and run again.",
        env=environment(system.settings),
    )
    took = time.perf_counter() - began
    paying = await system.sql.fetchval(
        "SELECT count(*) FROM trueup.entitlements WHERE workspace_id LIKE 'imported%' AND effective_plan = 'team'"
    )
    check(paying == rows, f"The import left {paying} of {rows} workspaces on their plan")
    return took


def section(results: dict[int, Figures], import_rows: int) -> str:
    growth = max(results) / min(results)

    def row(measure: str, field: str, target: str = "", *, under: float = 0, factor: float = 0) -> list[str]:
        values = [getattr(figures, field) for figures in results.values()]
        judged = ""
        if under:
            judged = verdict(max(values) < under)
        elif factor:
            judged = verdict(values[-1] <= values[0] * factor) if growth >= 2 * _SLACK else "needs two sizes, far apart"
        return [measure, *map(number, values), target, judged]

    whole = import_rows >= IMPORT_ROWS
    rows = [
        row("Timer tick, ms", "tick_ms", "does not grow", factor=_SLACK),
        row("Sweep with nothing stale, ms", "idle_sweep_ms", "does not grow", factor=_SLACK),
        row("Sweep with everything stale, ms", "full_sweep_ms", "does not grow", factor=_SLACK),
        row("Entitlement read, ms", "entitlement_ms", "does not grow", factor=_SLACK),
        row("Unguarded insert, ms", "insert_ms"),
        row("Added to a guarded insert, ms", "guard_ms", "under 0.5", under=0.5),
        row("The same, if the index has the guard's condition, ms", "covered_guard_ms", "under 0.5", under=0.5),
        row("Metrics scrape, ms", "scrape_ms"),
        row("Metrics scrape that recounts all workspaces, ms", "recount_ms"),
        row("Account scan, reads per 100 subscriptions", "scan_reads_per_100", "about 1", under=1.2),
        row("Account scan, s", "scan_seconds", "linear", factor=growth * _SLACK),
        row("WAL of a scan that finds nothing, bytes a workspace", "quiet_scan_bytes", "under 300", under=300),
        row("An idle worker's transactions a second", "idle_transactions", "under 5", under=5),
        row("Worker's peak memory, MB", "worker_megabytes", "under 300", under=300),
        row(
            f"Import of {import_rows:,} rows, s",
            "import_seconds",
            "under 30" if whole else "",
            under=30 if whole else 0,
        ),
    ]
    return table(["Measure", *(f"{size:,} workspaces" for size in results), "Target", "Verdict"], rows)
