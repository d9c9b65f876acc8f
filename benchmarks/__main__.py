"""`python -m benchmarks`: tables on standard output, progress on standard error."""

import contextlib
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import click
import uvloop

from benchmarks import (
    bulk,
    busy,
    console,
    feed,
    machine,
    overage,
    purchases,
    quotas,
    reads,
    report,
    scale,
    upgrade,
    wave,
)
from benchmarks.loads import LOADS, Load
from benchmarks.peers import DjStripe, SyncEngine
from benchmarks.speed import KAFKA_WORKERS, SYSTEMS, Bench, Rounds
from runtime.errors import TrueupError
from trueup.local import programs
from trueup.local.kafka import VERSION, Kafka


def _names(text: str, known: Collection[str]) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in known]:
        raise click.BadParameter(f"there is no {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names


def _choice_of(flag: str, known: Collection[str]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        flag,
        default=",".join(known),
        callback=lambda _context, _option, text: _names(text, known),
        metavar="A,B",
        help=f"Any of {', '.join(known)}. All by default.",
    )


@contextlib.contextmanager
def _bench_room(*, kafka: bool, peers: list[str]) -> Iterator[tuple[Path, Kafka | None]]:
    """Prints what is being measured on what, and gives a scratch folder and a broker."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmarks read CPU time and memory from /proc. Run them on Linux.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="trueup-bench-") as name, contextlib.ExitStack() as stack:
            folder = Path(name)
            postgres = subprocess.check_output([programs.find("postgres", "postgresql"), "--version"], text=True)
            software = [f"PostgreSQL {postgres.split()[2]}", *([f"Kafka {VERSION}"] if kafka else []), *peers]
            command = f"make bench ARGS={shlex.quote(shlex.join(sys.argv[1:]))}" if sys.argv[1:] else "make bench"
            click.echo(f"`{command}` on {machine.hardware(folder)}, {', '.join(software)}.\n")
            yield folder, stack.enter_context(Kafka(folder / "kafka")) if kafka else None
    except TrueupError as error:
        raise click.ClickException(str(error)) from None


@click.group(invoke_without_command=True)
@_choice_of("--systems", SYSTEMS)
@_choice_of("--loads", [*LOADS, "wave"])
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--slow-rounds", type=click.IntRange(1), default=1, show_default=True, help="Those of dj-stripe.")
@click.option(
    "--size", type=click.FloatRange(0.01, 100), default=1.0, help="Multiplies the events and customers of every load."
)
@click.pass_context
def main(
    context: click.Context, systems: list[str], loads: list[str], rounds: int, slow_rounds: int, size: float
) -> None:
    """Measure trueup beside its peers. Exits with 1 if a run fails or trueup leaves a wrong row."""
    if context.invoked_subcommand:
        return
    chosen = {
        name: replace(load, events=round(load.events * size), customers=round(load.customers * size))
        for name, load in LOADS.items()
        if name in loads and set(load.systems) & set(systems)
    }
    waves = [
        wave.Wave(name, max(round(wave.RENEWALS * size), 100))
        for name in ("trueup", wave.PEER)
        if name in systems and "wave" in loads
    ]
    if not chosen and not waves:
        raise click.UsageError("None of these systems takes part in these loads. Choose others.")
    used = {name for load in chosen.values() for name in load.systems if name in systems} | {w.system for w in waves}
    peers = [SyncEngine.version()] if any(name.startswith("sync-engine") for name in used) else []
    peers += [DjStripe.version()] if "dj-stripe" in used else []
    with _bench_room(kafka=bool(used & KAFKA_WORKERS.keys()), peers=peers) as (folder, kafka):
        if waves:
            _print_waves(folder, kafka, waves, rounds)
        results = uvloop.run(_print_loads(Bench(folder, kafka, chosen, used), chosen, rounds, slow_rounds))
    if size == 1:
        click.echo(report.targets(results))
    ours = [r for load in results.values() for name in load if name.startswith("trueup") for r in load[name]]
    _insist_on_no(sum(result.wrong for result in ours))


def _insist_on_no(wrong: int) -> None:
    if wrong:
        raise click.ClickException(f"trueup left {wrong} rows wrong. That is a bug, and the figures above are void.")


def _print_waves(folder: Path, kafka: Kafka | None, waves: list[wave.Wave], rounds: int) -> None:
    results = {each: [uvloop.run(wave.measure(folder, kafka, each, seed)) for seed in range(rounds)] for each in waves}
    click.echo(wave.section(results))
    _insist_on_no(sum(result.wrong for each in waves if each.system != wave.PEER for result in results[each]))


async def _print_loads(bench: Bench, loads: dict[str, Load], rounds: int, slow_rounds: int) -> dict[str, Rounds]:
    results = {}
    async for name, measured in bench.run(rounds, slow_rounds):
        results[name] = measured
        click.echo(report.load_section(loads[name], measured))
    return results


@main.command("wave")
@click.option(
    "--renewals",
    "sizes",
    type=click.IntRange(100),
    multiple=True,
    default=(10_000, wave.RENEWALS),
    show_default=True,
    help="Once for each size.",
)
@click.option("--account", type=click.IntRange(0), default=0, help="Subscribers in all. By default, every one renews.")
@click.option(
    "--failing",
    type=click.FloatRange(0, 0.9),
    default=wave.FAILING,
    show_default=True,
    help="The share whose payment fails.",
)
@click.option("--thin", is_flag=True, help="Send every event as a thin one.")
@click.option("--slow-pages", is_flag=True, help=f"A page of 100 takes {wave.SLOW_PAGE_SECONDS:g} s.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--kafka/--in-process", default=True, help="The worker's transport.")
def in_a_wave(
    sizes: tuple[int, ...], account: int, failing: float, thin: bool, slow_pages: bool, rounds: int, kafka: bool
) -> None:
    """Measure trueup alone in waves of renewals."""
    waves = [
        wave.Wave("trueup", size, others=max(account - size, 0), failing=failing, thin=thin)
        for size in sorted(set(sizes))
    ]
    if slow_pages:
        waves = [replace(each, page_seconds=wave.SLOW_PAGE_SECONDS) for each in waves]
    with _bench_room(kafka=kafka, peers=[]) as (folder, broker):
        _print_waves(folder, broker, waves, rounds)


@main.command("busy")
@click.option("--changes", type=click.IntRange(1), default=busy.CHANGES, show_default=True)
@click.option("--kafka/--in-process", default=True, help="The worker's transport.")
def never_pausing(changes: int, kafka: bool) -> None:
    """Measure how soon a change is written while its workspace's events never pause."""
    with _bench_room(kafka=kafka, peers=[]) as (folder, broker):
        click.echo(busy.section(uvloop.run(busy.measure(folder, broker, changes))))


@main.command("purchases")
@click.option("--renewals", type=click.IntRange(100), default=wave.RENEWALS, show_default=True)
@click.option("--seconds", type=click.FloatRange(1), default=40.0, show_default=True, help="Before the wave.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--kafka/--in-process", default=True, help="The worker's transport.")
def buying(renewals: int, seconds: float, rounds: int, kafka: bool) -> None:
    """Measure how soon a pack of credits can be used, also in a wave of renewals."""
    figures = purchases.Figures()
    with _bench_room(kafka=kafka, peers=[]) as (folder, broker):
        for seed in range(rounds):
            uvloop.run(purchases.measure(folder, broker, renewals, seconds, seed, figures))
    click.echo(purchases.section(figures, renewals))
    _insist_on_no(figures.wrong)


_sizes_option = click.option(
    "--workspaces",
    "sizes",
    type=click.IntRange(1000),
    multiple=True,
    default=(100_000, 1_000_000),
    show_default=True,
    help="Once for each size.",
)


@main.command("scale")
@_sizes_option
@click.option("--import-rows", type=click.IntRange(1), default=scale.IMPORT_ROWS, show_default=True)
@click.option("--kafka/--in-process", default=True, help="The worker's transport.")
@click.option("--idle-seconds", type=click.FloatRange(0.1), default=20.0, show_default=True)
def at_scale(sizes: tuple[int, ...], import_rows: int, idle_seconds: float, kafka: bool) -> None:
    """Measure trueup alone on large accounts."""
    with _bench_room(kafka=kafka, peers=[]) as (folder, broker):
        results = {
            size: uvloop.run(scale.measure(folder, broker, size, import_rows, idle_seconds))
            for size in sorted(set(sizes))
        }
    click.echo(scale.section(results, import_rows))


@main.command("upgrade")
@_sizes_option
def upgrading(sizes: tuple[int, ...]) -> None:
    """Measure `migrate` from the last release, and `plans apply`, and how long they make others wait."""
    with _bench_room(kafka=False, peers=[]) as (folder, _):
        results = {size: uvloop.run(upgrade.measure(folder, size)) for size in sorted(set(sizes))}
    click.echo(upgrade.section(results))


@main.command("feed")
@_sizes_option
def telling(sizes: tuple[int, ...]) -> None:
    """Measure a new catalogue's way through the feed and the changes topic."""
    with _bench_room(kafka=True, peers=[]) as (folder, broker):
        results = {size: uvloop.run(feed.measure(folder, broker, size)) for size in sorted(set(sizes))}
    click.echo(feed.section(results))


@main.command("reads")
@_sizes_option
def reading(sizes: tuple[int, ...]) -> None:
    """Measure reads of entitlements beside a lookup by primary key."""
    with _bench_room(kafka=False, peers=[]) as (folder, _):
        results = {size: uvloop.run(reads.measure(folder, size)) for size in sorted(set(sizes))}
    click.echo(reads.section(results))


@main.command("overage")
@click.option("--workspaces", type=click.IntRange(10), default=overage.WORKSPACES, show_default=True)
def metering(workspaces: int) -> None:
    """Measure what a meter costs `consume`, and how soon overage is at Stripe."""
    with _bench_room(kafka=False, peers=[]) as (folder, _):
        figures = uvloop.run(overage.measure(folder, workspaces))
    click.echo(overage.section(figures, workspaces))


@main.command("console")
@click.option("--workspaces", type=click.IntRange(1000), default=console.WORKSPACES, show_default=True)
def supporting(workspaces: int) -> None:
    """Measure the support console's pages, on an ordinary day and on bad ones."""
    with _bench_room(kafka=False, peers=[]) as (folder, _):
        figures = uvloop.run(console.measure(folder, workspaces))
    click.echo(console.section(figures, workspaces))


@main.command("quotas")
@_sizes_option
@click.option("--seconds", type=click.FloatRange(0.1), default=5.0, show_default=True, help="For each rate.")
def consuming(sizes: tuple[int, ...], seconds: float) -> None:
    """Measure `consume`, `reserve` and `settle` beside a bare counter."""
    with _bench_room(kafka=False, peers=[]) as (folder, _):
        results = {size: uvloop.run(quotas.measure(folder, size, seconds)) for size in sorted(set(sizes))}
    click.echo(quotas.section(results))


@main.command("bulk")
@click.option("--rows", type=click.IntRange(1000), default=bulk.ROWS, show_default=True)
def in_bulk(rows: int) -> None:
    """Measure statements that write many rows, with a guard and without."""
    with _bench_room(kafka=False, peers=[]) as (folder, _):
        results = uvloop.run(bulk.measure(folder, rows))
    click.echo(bulk.section(results, rows))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
