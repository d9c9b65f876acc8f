"""The plan catalogue, as the rest of trueup sees it."""

import re
from dataclasses import dataclass
from datetime import timedelta

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Plan:
    name: str
    prices: tuple[str, ...]
    products: tuple[str, ...]
    statuses: tuple[str, ...]
    limits: dict[str, int | None]  # None is unlimited
    per_seat: dict[str, int]  # added to the limit for each seat

    def describe_limit(self, resource: str) -> str:
        count = self.limits[resource]
        if resource in self.per_seat:
            return f"{self.per_seat[resource]} a seat" + (f" plus {count}" if count else "")
        return "unlimited" if count is None else str(count)


@dataclass(frozen=True)
class Catalogue:
    freshness: timedelta
    plans: tuple[Plan, ...]  # lowest first; the first is the one without payment
    ignored: tuple[str, ...] = ()


def parse_duration(text: object) -> timedelta | None:
    match = re.fullmatch(r"\s*([0-9]{1,7})\s*([smhd])\s*", text.lower()) if isinstance(text, str) else None
    return timedelta(seconds=int(match[1]) * _UNITS[match[2]]) if match else None


def format_duration(duration: timedelta) -> str:
    seconds = int(duration.total_seconds())
    unit = next(unit for unit in "hms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"
