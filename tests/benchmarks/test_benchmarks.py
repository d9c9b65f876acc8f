"""The harness at a small size, on trueup alone. Nothing here asserts a speed."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks import feed, report
from benchmarks.__main__ import main
from benchmarks.changes import Changes
from benchmarks.loads import LOADS, Round, run_round
from benchmarks.machine import CpuMeter
from benchmarks.ours import LIFTED_BUDGET, Trueup
from runtime.errors import TrueupError
from tests.harness import reaches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def bench(*args):
    """The rows of each table printed, by their first cell."""
    ran = subprocess.run(
        [sys.executable, "-m", "benchmarks", *args], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return tables(ran.stdout)


def tables(markdown):
    found = []
    for block in markdown.split("\n\n"):
        if block.startswith("|"):
            header, _, *rows = (line[2:-2].split(" | ") for line in block.strip().splitlines())
            found.append({row[0]: dict(zip(header, row, strict=True)) for row in rows})
    return found


@pytest.mark.long
def test_a_run_prints_a_table_for_each_load():
    flood, steady = bench("--systems=trueup-in-process", "--loads=main,steady", "--size=0.04", "--rounds=1")

    for row in (flood["trueup, in-process"], steady["trueup, in-process"]):
        assert (row["Wrong rows"], row["Rounds"]) == ("0", "1")
    application, postgres, kafka = map(float, flood["trueup, in-process"]["Application / Postgres / Kafka"].split("/"))
    assert application > 0
    assert postgres > 0
    assert kafka == 0
    assert steady["trueup, in-process"]["Reads an event"] == "1.00"


@pytest.mark.long
def test_the_upgrade_run_watches_both_commands(released_python):
    rows = bench("upgrade", "--workspaces=1000")[0]
    assert all(
        float(row["1,000 workspaces"].replace(",", "")) > 0 for name, row in rows.items() if "preview," not in name
    )
    assert len(rows) == 7


@pytest.mark.long
def test_the_reads_run_sets_each_read_beside_a_lookup():
    [rows] = bench("reads", "--workspaces=1000")
    assert rows["A lookup by primary key"]["Server at 1,000, µs"].endswith("(1.0 times)")
    assert [row["Target"] for row in rows.values() if row["Target"]] == [f"at most {n} times" for n in (10, 18, 50)]


@pytest.mark.long
def test_the_quotas_run_sets_consume_beside_a_bare_update():
    [rows] = bench("quotas", "--workspaces=1000", "--seconds=0.2")
    assert rows["A bare `UPDATE`, ms"]["1,000 workspaces"].endswith("(1.00 times)")
    assert float(rows["`consume`, one workspace, a second"]["1,000 workspaces"].replace(",", "")) > 0


@pytest.mark.long
def test_the_bulk_run_judges_only_the_stated_size():
    [rows] = bench("bulk", "--rows=1000")
    assert all(row["Unlimited"].endswith(" times)") and not row["Verdict"] for row in rows.values())
    assert "A move between partitions, ms" in rows


@pytest.mark.long
def test_the_scale_run_counts_the_reads_of_a_scan():
    [rows] = bench("scale", "--workspaces=1000", "--import-rows=100", "--idle-seconds=0.1", "--in-process")

    # Ten pages, twenty cancellations and a poll of the event list.
    assert 3 <= float(rows["Account scan, reads per 100 subscriptions"]["1,000 workspaces"]) <= 3.5
    assert rows["Timer tick, ms"]["Verdict"] == "needs two sizes, far apart"


@pytest.mark.long
def test_a_wave_leaves_no_wrong_row_and_costs_less_than_a_read_an_event():
    rows, *_ = bench("wave", "--renewals=1000", "--rounds=1", "--in-process")
    assert rows["trueup, 1,000"]["Wrong rows"] == "0"
    assert float(rows["trueup, 1,000"]["Reads an event"]) < 1


@pytest.mark.long
def test_a_busy_workspaces_changes_are_timed():
    [rows] = bench("busy", "--changes=2", "--in-process")
    assert float(rows["2"]["Longest, s"]) > 0.075


@pytest.mark.long
def test_purchases_are_timed_until_their_credits_are_there():
    rows, *_ = bench("purchases", "--renewals=300", "--seconds=3", "--rounds=1", "--in-process")
    assert float(rows["On a quiet account"]["p50 / p99, ms (count)"].split()[0].replace(",", "")) > 150


@pytest.mark.long
def test_overage_is_timed_until_stripe_has_it():
    [rows] = bench("overage", "--workspaces=200")
    assert 0 < float(rows["Most meter events in one second"]["Result"]) <= 200


@pytest.mark.long
def test_the_console_run_finds_on_each_list_what_was_filled_in():
    pages, others = bench("console", "--workspaces=1000")
    assert pages["List `trials`"]["Of"] == "40 of 40 rows, whole"
    assert pages["Every payer about to lapse: `lapsing`"]["Of"] == "50 of 411 rows, full"
    assert int(others["Most connections, with 30 roles at once"]["Result"]) > 1


@pytest.mark.long
async def test_the_feed_run_follows_single_changes_to_the_topic(tmp_path, kafka):
    figures = await feed.measure(tmp_path, kafka, 1000)
    assert 0 < figures.to_feed[0] < figures.to_topic[0] < figures.seconds
    assert "Workspaces a second" in tables(feed.section({1000: figures}))[0]


@pytest.mark.long
async def test_only_a_written_row_counts(tmp_path):
    load = replace(LOADS["main"], events=20, customers=10, latency=0)
    async with Trueup(tmp_path, load.customers, None, **LIFTED_BUDGET) as system:
        changes = Changes(system.sandbox, system.webhook_url)

        stall = system.sandbox.faults.stall(customer="cus_seed_3")
        measuring = asyncio.create_task(run_round(system, changes, load, "stalled"))
        await stall.reached()
        await reaches(system.processes[0], "trueup_webhooks_total", load.events, outcome="accepted")
        assert not measuring.done()
        stall.release()
        assert (await measuring).wrong == 0

        # Its events are still answered with 200.
        await system.sql.execute("SELECT trueup.unlink_customer('workspace_3')")
        assert (await run_round(system, changes, load, "unlinked")).wrong == 1

        system.sandbox.webhooks.secret = "whsec_other"
        with pytest.raises(TrueupError, match="400"):
            await run_round(system, changes, load, "refused")


def test_cpu_of_a_child_that_has_ended_is_counted():
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    script = 'read -r _; "$0" -c "$1"; echo done; read -r _'
    with subprocess.Popen(
        ["sh", "-c", script, sys.executable, burn], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as shell:
        meter = CpuMeter(shell.pid)
        shell.stdin.write(b"\n")
        shell.stdout.readline()
        # /proc rounds user and system time down to hundredths.
        assert meter.seconds() >= 0.18


def a_round(acknowledged_in=1.0, applied_in=1.0, cpu=1.0, row_time=0.2, wrong=0):
    parts = {"application": cpu / 4, "postgres": cpu / 4, "kafka": cpu / 2}
    return [Round(1000, acknowledged_in, applied_in, [0.01], [row_time], parts, 0, wrong, 0, 0)]


@pytest.mark.parametrize(
    ("ours", "verdicts"),
    [
        (a_round(), ["met"] * 4),
        (a_round(acknowledged_in=1.1), ["**missed**", "met", "met", "met"]),
        (a_round(applied_in=1.1), ["met", "**missed**", "met", "met"]),
        (a_round(cpu=1.1), ["met", "met", "**missed**", "met"]),
        (a_round(row_time=0.26), ["met", "met", "met", "**missed**"]),
        (a_round(wrong=1), ["**missed**"] * 4),
    ],
)
def test_targets_are_judged_against_the_best_peer(ours, verdicts):
    results = {
        "trueup": ours,
        "sync-engine": a_round(2, 2, cpu=1),
        "sync-engine-refetch": a_round(6, 6, cpu=2),
        "dj-stripe": a_round(50, 50, cpu=40),
    }
    [rows] = tables(report.targets({"main": results, "steady": results}))
    assert [row["Verdict"] for row in rows.values()] == verdicts


def test_no_verdict_without_the_peer_to_beat():
    [rows] = tables(report.targets({"main": {"trueup": a_round(), "dj-stripe": a_round(50, 50, cpu=40)}}))
    assert [row["Best peer"] for row in rows.values()] == ["not run"] * 3


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--loads=mian"], "Choose from main"),
        (["--loads=workers", "--systems=dj-stripe"], "None of these systems"),
    ],
)
def test_a_wrong_choice_is_explained(args, message):
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 2
    assert message in result.output
