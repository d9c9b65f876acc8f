"""Results as Markdown, and the verdict on each target."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from benchmarks.loads import STRIPE_LATENCY, Load, Round
from benchmarks.speed import SYSTEMS, Rounds

_PEERS = ("sync-engine", "sync-engine-refetch", "dj-stripe")
# In its default mode sync-engine stores the payload and never asks Stripe, which is less work.
_PEERS_THAT_READ = ("sync-engine-refetch", "dj-stripe")
_ROW_ALLOWANCE = 0.1

Figure = Callable[[Round], float]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"


def spread(values: Iterable[float]) -> str:
    """The median and, if there are several, the range."""
    ordered = sorted(values)
    return number(median(ordered)) + (f" ({number(ordered[0])} to {number(ordered[-1])})" if ordered[1:] else "")


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1] if values else math.inf


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _acknowledged(result: Round) -> float:
    return result.events / result.acknowledged_in


def _applied(result: Round) -> float:
    return result.events / result.applied_in


def _cpu(result: Round) -> float:
    return result.cpu_ms_an_event


def _row_ms(rounds: list[Round], share: float) -> float:
    """Over all rounds together, since one has too few events for a 99th percentile."""
    return percentile([seconds for result in rounds for seconds in result.row_times], share) * 1000


def _flood_cells(rounds: list[Round]) -> dict[str, str]:
    answers = (median(percentile(r.answer_times, share) for r in rounds) * 1000 for share in (0.5, 0.99))
    parts = (median(r.cpu[part] / r.events for r in rounds) * 1000 for part in rounds[0].cpu)
    return {
        "Acknowledged a second": spread(map(_acknowledged, rounds)),
        "Applied a second": spread(map(_applied, rounds)),
        "Answer p50 / p99, ms": " / ".join(map(number, answers)),
        "CPU ms an event": spread(map(_cpu, rounds)),
        "Application / Postgres / Kafka": " / ".join(map(number, parts)),
    }


def _schedule_cells(rounds: list[Round]) -> dict[str, str]:
    return {
        "p50, ms": number(_row_ms(rounds, 0.5)),
        "p99, ms": number(_row_ms(rounds, 0.99)),
        "Slowest, ms": number(_row_ms(rounds, 1)),
        "CPU ms an event": spread(map(_cpu, rounds)),
    }


def load_section(load: Load, results: Rounds) -> str:
    rows = [
        {
            "System": SYSTEMS[name],
            **(_schedule_cells if load.per_second else _flood_cells)(rounds),
            "Reads an event": number(median(r.reads / r.events for r in rounds)),
            "Wrong rows": str(sum(r.wrong for r in rounds)),
            "Rounds": str(len(rounds)),
        }
        for name, rounds in results.items()
    ]
    pace = f"{load.connections} connections, request budget lifted"
    if load.per_second:
        pace = (
            f"{load.per_second:g} a second {'at random times' if load.at_random else 'evenly spaced'}, default settings"
        )
    every_round = [result for rounds in results.values() for result in rounds]
    others = [result.other_cores for result in every_round]
    return (
        f"### {load.title}\n\n"
        f"{load.events:,} events over {load.customers:,} customers, {pace}, Stripe {load.latency * 1000:g} ms away.\n\n"
        f"{table(list(rows[0]), [list(row.values()) for row in rows])}\n"
        f"The load generator and the sandbox used up to {max(r.own_cores for r in every_round):.1f} cores, "
        f"and other processes {min(others):.1f} to {max(others):.1f}.\n"
    )


def targets(results: dict[str, Rounds]) -> str:
    """Judged against the best peer of this same run, never against a stored figure."""
    rows = []
    if "trueup" in (main := results.get("main", {})):
        rows += [
            _against(main, "Webhooks acknowledged a second", _acknowledged, _PEERS, 2),
            _against(main, "Events applied a second", _applied, _PEERS_THAT_READ, 6),
            _against(main, "CPU ms per applied event", _cpu, _PEERS_THAT_READ, 0.5),
        ]
    if "trueup" in (steady := results.get("steady", {})):
        p99, allowed = _row_ms(steady["trueup"], 0.99), (STRIPE_LATENCY + _ROW_ALLOWANCE) * 1000
        peers = [(_row_ms(steady[name], 0.99), name) for name in _PEERS_THAT_READ if name in steady]
        met = p99 <= allowed and not any(r.wrong for r in steady["trueup"])
        best = _peer(*min(peers)) if peers else "not run"
        rows.append(["Webhook to row, p99, ms", number(p99), best, "", f"at most {allowed:g}", verdict(met)])
    if "trueup-in-process" in steady:
        measure = "CPU ms an event at a steady rate, in-process"
        rows.append(_against(steady, measure, _cpu, _PEERS_THAT_READ, 1, "trueup-in-process"))
    header = ["Measure", "trueup", "Best peer", "Ratio", "Target", "Verdict"]
    return f"### Targets\n\n{table(header, rows)}" if rows else ""


def _against(
    results: Rounds, measure: str, figure: Figure, peers: Sequence[str], ratio: float, system: str = "trueup"
) -> list[str]:
    """A ratio of up to 1 is a ceiling, and any other a floor."""
    medians = {name: median(map(figure, rounds)) for name, rounds in results.items()}
    ours, target = medians[system], f"at {'most' if ratio <= 1 else 'least'} {ratio:g}"
    # dj-stripe alone is far too easy to beat.
    if peers[0] not in medians:
        return [measure, number(ours), "not run", "", target, f"needs `{peers[0]}`"]
    best, name = (min if ratio <= 1 else max)((medians[name], name) for name in peers if name in medians)
    met = (ours / best <= ratio if ratio <= 1 else ours / best >= ratio) and not any(r.wrong for r in results[system])
    return [measure, number(ours), _peer(best, name), number(ours / best), target, verdict(met)]


def _peer(value: float, name: str) -> str:
    return f"{number(value)} ({SYSTEMS[name]})"
