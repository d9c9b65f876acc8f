"""The plan catalogue file: reading it, and saying exactly what is wrong with it."""

import math
import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path
from typing import Any

from billing.errors import TrueupError

MAX_BYTES = 1 << 20
DEFAULT_STATUSES = ("active", "trialing")
# Ended subscriptions can never grant: the account scan does not list them.
GRANTABLE_STATUSES = ("active", "trialing", "past_due", "unpaid", "paused", "incomplete")

_MAX_LIMIT = 10**9
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Plan:
    name: str
    prices: tuple[str, ...]
    products: tuple[str, ...]
    statuses: tuple[str, ...]
    limits: dict[str, int | None]  # None is unlimited
    per_seat: dict[str, int]  # added to the limit for each seat

    def allowance(self, resource: str, seats: int | None) -> float:
        count = self.limits[resource]
        return math.inf if count is None else count + self.per_seat.get(resource, 0) * (1 if seats is None else seats)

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


def read_catalogue(path: Path) -> Catalogue:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise TrueupError(f"{path} is larger than 1 MiB. Is it the plan catalogue?")
        return parse_catalogue(data.decode("utf-8-sig"), str(path))
    except UnicodeError:
        raise TrueupError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except OSError as error:
        raise TrueupError(f"Cannot read {path}: {error.strerror}.") from None


def parse_catalogue(text: str, source: str = "the catalogue") -> Catalogue:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TrueupError(f"{source} is not valid TOML: {error}.") from None
    reader = _Reader()
    catalogue = reader.catalogue(document)
    problems = reader.problems or list(_conflicts(catalogue))
    if problems:
        raise TrueupError(f"Fix {source}:\n  " + "\n  ".join(problems))
    return catalogue


class _Reader:
    """Notes each problem with its place and goes on, so that one run reports them all."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def catalogue(self, document: dict[str, Any]) -> Catalogue:
        self._keys("", document, ("freshness", "ignore", "plans"))
        written = document.get("freshness", "72h")
        freshness = parse_duration(written)
        if not freshness or freshness > timedelta(days=3650):
            self.problems.append(f'freshness: {written!r} is not a time from "1s" to "3650d", such as "72h"')
        plans = self._table("plans", document.get("plans", {}))
        if not plans:
            self.problems.append("plans: there are none; start with [plans.free], the plan without payment")
        return Catalogue(
            freshness or timedelta(),
            tuple(self._plan(name, plan) for name, plan in plans.items()),
            self._strings("ignore", document.get("ignore", [])),
        )

    def _plan(self, name: str, written: object) -> Plan:
        place = f"plans.{name}"
        self._name(place, name)
        plan = self._table(place, written)
        self._keys(f"{place}.", plan, ("prices", "products", "statuses", "limits"))
        prices = self._strings(f"{place}.prices", plan.get("prices", []))
        products = self._strings(f"{place}.products", plan.get("products", []))
        for key, ids, prefix, right in (
            ("prices", prices, "prod_", "products"),
            ("products", products, "price_", "prices"),
        ):
            self.problems += [f"{place}.{key}: {id_} belongs under {right}" for id_ in ids if id_.startswith(prefix)]
        statuses = self._strings(f"{place}.statuses", plan.get("statuses", list(DEFAULT_STATUSES)))
        self.problems += [
            f"{place}.statuses: {status!r} cannot grant a plan; {_suggest(status, GRANTABLE_STATUSES)}"
            for status in statuses
            if status not in GRANTABLE_STATUSES
        ]
        if plan.get("statuses") == []:
            self.problems.append(f"{place}.statuses: with none, nobody could have this plan")

        limits, per_seat = {}, {}
        for resource, value in self._table(f"{place}.limits", plan.get("limits", {})).items():
            self._name(f"{place}.limits.{resource}", resource)
            limits[resource], each = self._limit(f"{place}.limits.{resource}", value)
            if each:
                per_seat[resource] = each
        return Plan(name, prices, products, statuses, limits, per_seat)

    def _limit(self, place: str, value: object) -> tuple[int | None, int]:
        if value == "unlimited":
            return None, 0
        if value == "seats":
            return 0, 1
        if isinstance(value, dict):
            self._keys(f"{place}.", value, ("per_seat", "base"))
            base = self._count(f"{place}.base", value.get("base", 0), 0)
            return base, self._count(f"{place}.per_seat", value.get("per_seat"), 1)
        return self._count(place, value, 0, ', "unlimited", "seats" or { per_seat = N }'), 0

    def _count(self, place: str, value: object, least: int, others: str = "") -> int:
        if type(value) is int and least <= value <= _MAX_LIMIT:
            return value
        found = "it is missing" if value is None else f"{value!r} is not allowed"
        self.problems.append(f"{place}: {found}; write a whole number from {least} to {_MAX_LIMIT:,}{others}")
        return least

    def _table(self, place: str, value: object) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        self.problems.append(f"{place}: {value!r} is not a table; write [{place}] or {{ key = value }}")
        return {}

    def _strings(self, place: str, value: object) -> tuple[str, ...]:
        if isinstance(value, list) and all(isinstance(v, str) and v.isprintable() and v.strip() for v in value):
            return tuple(dict.fromkeys(v.strip() for v in value))
        self.problems.append(f'{place}: {value!r} is not a list of names; write ["first", "second"]')
        return ()

    def _name(self, place: str, name: str) -> None:
        if not _NAME.fullmatch(name):
            self.problems.append(f"{place}: use 1 to 40 letters, digits, - and _ in a name")

    def _keys(self, prefix: str, table: dict[str, Any], known: Collection[str]) -> None:
        self.problems += [f"{prefix}{key}: unknown key; {_suggest(key, known)}" for key in table if key not in known]


def _conflicts(catalogue: Catalogue) -> Iterator[str]:
    base, *paid = catalogue.plans
    if base.prices or base.products or base.per_seat:
        yield (
            f"plans.{base.name}: the first plan is the one without payment, so it has no prices, products or seats; "
            "list plans lowest first"
        )
    for plan in paid:
        # An omitted limit could only mean "unlimited" or "none", and a misspelt one would then go unnoticed.
        for resource in sorted(plan.limits.keys() - base.limits.keys()):
            close = get_close_matches(resource, base.limits.keys() - plan.limits.keys(), 1)
            advice = f"did you mean {close[0]}?" if close else "every plan lists the same resources"
            yield f"plans.{plan.name}.limits.{resource}: plans.{base.name} has no such limit; {advice}"
        for resource in sorted(base.limits.keys() - plan.limits.keys()):
            yield f'plans.{plan.name}.limits: {resource} is missing; give a number or "unlimited"'
        for id_ in sorted({*plan.prices, *plan.products} & set(catalogue.ignored)):
            yield f"ignore: {id_} is also in plans.{plan.name}; remove one"
    for low, high in combinations(paid, 2):
        if set(low.statuses) & set(high.statuses):
            for id_ in sorted({*low.prices, *low.products} & {*high.prices, *high.products}):
                yield f"plans.{high.name}: {id_} is also in plans.{low.name}, for the same status; remove one"


def _suggest(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word.lower(), known, 1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
