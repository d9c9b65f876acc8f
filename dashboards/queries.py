"""PromQL for each kind of metric, so that each is aggregated in one way only."""


def series(name: str, *matchers: str) -> str:
    return f"trueup_{name}{{" + ", ".join(['job="trueup"', *matchers]) + "}"


def figure(name: str, *matchers: str, by: str = "") -> str:
    """Every process reports the same value from Postgres, so a sum would grow with the replicas."""
    return _aggregate("max", by, series(name, *matchers))


def total(name: str, *matchers: str, by: str = "") -> str:
    return _aggregate("sum", by, series(name, *matchers))


def rate(name: str, *matchers: str, by: str = "") -> str:
    return _aggregate("sum", by, f"rate({series(f'{name}_total', *matchers)}[$__rate_interval])")


def count(name: str, window: str, *matchers: str, by: str = "") -> str:
    """For rare events, whose rate a second would be unreadably small."""
    return "round(" + _aggregate("sum", by, f"increase({series(f'{name}_total', *matchers)}[{window}])") + ")"


def quantile(name: str, share: float, window: str = "$__rate_interval") -> str:
    """The comparison drops the NaN of a window in which nothing was observed."""
    return f"histogram_quantile({share}, sum by (le) (rate({series(f'{name}_bucket')}[{window}]))) >= 0"


def quantiles(name: str) -> dict[str, str]:
    return {"p50": quantile(name, 0.5), "p99": quantile(name, 0.99)}


def _aggregate(how: str, by: str, what: str) -> str:
    return f"{how} by ({by}) ({what})" if by else f"{how}({what})"
