"""What a guard adds to a statement that writes many rows."""

from pathlib import Path
from statistics import median

import asyncpg
import click

from benchmarks.ours import Trueup
from benchmarks.report import number, table, verdict
from benchmarks.scale import check, milliseconds

ROWS = 50_000

_ROUNDS = 5
_MOST = 5
_SPREAD = 500
# For each column of the report, the workspaces that it writes to. The unguarded one has a table of its own.
_COLUMNS = {"Unguarded": "high", "Under a high limit": "high", "Unlimited": "unlimited"}
_TABLE = "CREATE TABLE rows (id bigint GENERATED ALWAYS AS IDENTITY, workspace_id text, region text, archived_at date)"
_PARTITIONED = f"""{_TABLE} PARTITION BY LIST (region);
    CREATE TABLE rows_eu PARTITION OF rows FOR VALUES IN ('eu');
    CREATE TABLE rows_us PARTITION OF rows FOR VALUES IN ('us')"""
_INSERT = (
    "INSERT INTO rows (workspace_id, region) SELECT $1::text || n % $2, 'eu' FROM generate_series(1, $3::int) AS n"
)
# The table, how many workspaces the rows are spread over, and the statement that is timed if it is not the insert.
_CASES = {
    "An insert": (_TABLE, 1, None),
    f"An insert for {_SPREAD} workspaces": (_TABLE, _SPREAD, None),
    "An edit": (_TABLE, 1, "UPDATE rows SET region = 'us'"),
    "An insert into a partitioned table": (_PARTITIONED, 1, None),
    f"The same, for {_SPREAD} workspaces": (_PARTITIONED, _SPREAD, None),
    "A move between partitions": (_PARTITIONED, 1, "UPDATE rows SET region = 'us'"),
}


class _Installed(Trueup):
    async def start(self) -> None:
        await self.install()


async def measure(folder: Path, rows: int) -> dict[str, list[float]]:
    async with _Installed(folder / "bulk", 0, None) as system:
        sql = await asyncpg.connect(system.postgres.url)
        await sql.execute(f"""
            SELECT trueup.adjust('high' || n, '{{"projects": {rows}}}', 'a benchmark'),
                   trueup.adjust('unlimited' || n, '{{"projects": "unlimited"}}', 'a benchmark')
            FROM generate_series(0, {_SPREAD}) AS n;
            ANALYZE
        """)
        results = {}
        for name in _CASES:
            click.echo(f"{name}...", err=True)
            rounds = [[await _time(sql, name, column, rows) for column in _COLUMNS] for _ in range(_ROUNDS)]
            results[name] = list(map(median, zip(*rounds, strict=True)))
        await sql.close()
    return results


async def _time(sql: asyncpg.Connection, case: str, column: str, rows: int) -> float:
    create, spread, statement = _CASES[case]
    await sql.execute(f"DROP TABLE IF EXISTS rows CASCADE; {create}; CREATE INDEX ON rows (workspace_id)")
    if is_guarded := column != "Unguarded":
        await sql.execute("SELECT trueup.enforce_limit('rows', 'workspace_id', 'projects', 'archived_at IS NULL')")
    took = await milliseconds(sql, _INSERT, _COLUMNS[column], spread, rows)
    if statement:
        took = await milliseconds(sql, statement)
    try:
        await sql.execute(_INSERT, "free", 1, 4)
        check(not is_guarded, "The guard let a workspace past its limit")
    except asyncpg.PostgresError as error:
        check(is_guarded and error.sqlstate == "TU001", f"An insert failed with {error.sqlstate}")
    return took


def section(results: dict[str, list[float]], rows: int) -> str:
    lines = []
    for name, (bare, *guarded) in results.items():
        judged = (f"at most {_MOST} times", verdict(max(guarded) <= bare * _MOST)) if rows >= ROWS else ("", "")
        lines.append(
            [f"{name}, ms", number(bare), *(f"{number(ms)} ({ms / bare:.1f} times)" for ms in guarded), *judged]
        )
    return table([f"{rows:,} rows", *_COLUMNS, "Target", "Verdict"], lines)
