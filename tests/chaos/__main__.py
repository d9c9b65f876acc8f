"""`make chaos`. See docs/contributing.md."""

import logging
import shutil
import signal
import statistics
import tempfile
import textwrap
import time
from collections import Counter
from pathlib import Path

import click
import orjson
import uvloop

from runtime.errors import TrueupError
from tests.chaos import takeover
from tests.chaos.checker import RULES
from tests.chaos.faults import FAULTS
from tests.chaos.removals import REMOVALS
from tests.chaos.run import run_seed
from tests.servers.killable import Kafka, Postgres
from trueup.local.stack import Servers

_EXAMPLES = 2


@click.command()
@click.option("--seeds", type=click.IntRange(1), help="How many seeds to run.  [default: 20, or 3 with --takeover]")
@click.option("--first-seed", default=1, show_default=True)
@click.option("--events", type=click.IntRange(500), default=5000, show_default=True, help="At least, in each seed.")
@click.option("--fault", "faults", type=click.Choice(FAULTS), multiple=True, help="Only this fault; may be repeated.")
@click.option("--remove", type=click.Choice(list(REMOVALS)), multiple=True, help="Run without this safeguard.")
@click.option("--takeover", "time_takeover", is_flag=True, help="Instead, time the recovery from a killed worker.")
@click.option("--keep", is_flag=True, help="Keep the logs and the history of seeds that pass, too.")
def main(seeds, first_seed, events, faults, remove, time_takeover, keep):
    """Run trueup under faults, on Postgres and Kafka servers of its own, and check what it stored.

    Exits with 1 on a violation, on a seed that exercised too little, or on a takeover that misses its target.
    """
    if time_takeover and (faults or remove):
        raise click.UsageError("--takeover has one fault and every safeguard. Leave out --fault and --remove.")
    chosen = range(first_seed, first_seed + (seeds or (3 if time_takeover else 20)))
    logs = Path(tempfile.mkdtemp(prefix="trueup-chaos-"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The run's own consumer would report each failed attempt while the broker or its topic is away.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="trueup-") as data,
            Postgres(Path(data, "postgres")) as postgres,
            Kafka(Path(data, "kafka")) as kafka,
        ):
            servers = Servers(Path(data), postgres, kafka)
            if time_takeover:
                passed = _time_takeovers(servers, logs, chosen, keep)
            else:
                passed = _run_seeds(servers, logs, chosen, keep, events, faults or FAULTS, remove)
    except TrueupError as error:
        raise click.ClickException(str(error)) from None
    finally:
        if any(logs.iterdir()):
            click.echo(f"Logs are in {logs}")
        else:
            logs.rmdir()
    raise SystemExit(0 if passed else 1)


def _run_seeds(servers, logs, seeds, keep, events, faults, remove):
    counts, struck, broken, failed = Counter(), Counter(), Counter(), []
    started = time.monotonic()
    for seed in seeds:
        began, folder = time.monotonic(), logs / f"seed-{seed}"
        outcome = uvloop.run(run_seed(servers.postgres, servers.kafka, folder, seed, events, faults, remove))
        rules = Counter(violation.rule for violation in outcome.violations)
        verdict = "VIOLATED" if rules else "TOO LITTLE EXERCISED" if outcome.gaps else "passed"
        click.echo(f"\nSeed {seed}: {verdict} in {time.monotonic() - began:.0f} s")
        _show(outcome.counts, outcome.faults, rules)
        for rule in rules:
            for evidence in [each.evidence for each in outcome.violations if each.rule == rule][:_EXAMPLES]:
                click.echo(f"  ! {rule}: {evidence}")
        for gap in outcome.gaps:
            click.echo(f"  ? {gap}")

        counts.update(outcome.counts)
        struck.update(outcome.faults)
        broken.update(rules)
        if verdict != "passed":
            failed.append(seed)
        if keep or verdict != "passed" or outcome.counts["workers that exited"]:
            (folder / "history.json").write_bytes(orjson.dumps(outcome.history))
            (folder / "violations.log").write_text("".join(f"{r}: {evidence}\n" for r, evidence in outcome.violations))
        else:
            shutil.rmtree(folder)

    click.echo(
        f"\nTotal: {len(seeds) - len(failed)} of {len(seeds)} seeds passed in {time.monotonic() - started:.0f} s"
    )
    _show(counts, struck, broken)
    if failed:
        click.echo(f"Failed seeds: {', '.join(map(str, failed))}. Repeat one with --seeds 1 --first-seed N.")
    return not failed


def _show(counts, struck, broken):
    for title, figures in (
        ("counts", counts),
        ("faults", dict(sorted(struck.items()))),
        ("violations", {rule.__name__: broken[rule.__name__] for rule in RULES}),
    ):
        # Lines break between figures only.
        text = ", ".join(f"{name} {count:,}".replace(" ", "~") for name, count in figures.items())
        wrapped = textwrap.fill(
            text, 120, initial_indent=f"  {title:<12}", subsequent_indent=" " * 14, break_on_hyphens=False
        )
        click.echo(wrapped.replace("~", " "))


def _time_takeovers(servers, logs, seeds, keep):
    longest = 0
    for seed in seeds:
        folder = logs / f"seed-{seed}"
        took = uvloop.run(takeover.measure(servers.postgres, servers.kafka, folder, seed))
        click.echo(f"\nSeed {seed}")
        for name, times in (
            ("claims in flight, kill to write", took.claims),
            ("new webhooks, change to write", took.webhooks),
        ):
            click.echo(f"  {len(times)} {name}: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
        click.echo(f"  partitions consumed again {took.partitions:.1f} s after the kill")
        wait = max(*took.claims, *took.webhooks)
        longest = max(longest, wait)
        if not keep and wait <= takeover.TARGET_SECONDS:
            shutil.rmtree(folder)
    click.echo(f"\nLongest wait: {longest:.1f} s. The target is {takeover.TARGET_SECONDS} s.")
    return longest <= takeover.TARGET_SECONDS


if __name__ == "__main__":
    main()
