"""The plan catalogue's file: reading it, and saying exactly what is wrong with it."""

import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ModelWrapValidatorHandler,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from billing.catalogue import Catalogue, Plan, parse_duration
from billing.errors import TrueupError

MAX_BYTES = 1 << 20
# Ended subscriptions can never grant: the account scan does not list them.
GRANTABLE_STATUSES = ("active", "trialing", "past_due", "unpaid", "paused", "incomplete")

_MAX_LIMIT = 10**9


def _must(holds: Callable[[Any], object], problem: Callable[[Any], str]) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(problem(value))
        return value

    return AfterValidator(check)


def _or_else(problem: str) -> WrapValidator:
    """Puts our words in place of pydantic's, for the checks that stand before this one."""

    def check(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(problem.replace("VALUE", repr(value), 1)) from None

    return WrapValidator(check)


def _each(holds: Callable[[str], bool], problem: Callable[[str], str]) -> AfterValidator:
    """With a line for each name that fails."""
    return _must(
        lambda names: all(map(holds, names)),
        lambda names: "\n".join(problem(name) for name in names if not holds(name)),
    )


def _not_starting(prefix: str, right_key: str) -> AfterValidator:
    return _each(lambda id_: not id_.startswith(prefix), lambda id_: f"{id_} belongs under {right_key}")


def _whole(least: int) -> str:
    return f"write a whole number from {least} to {_MAX_LIMIT:,}"


_Name = Annotated[
    str,
    _must(
        re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}").fullmatch,
        lambda _: "use 1 to 40 letters, digits, - and _ in a name",
    ),
]
_Names = Annotated[
    list[Annotated[str, _must(lambda text: text.isprintable() and text.strip(), repr), AfterValidator(str.strip)]],
    _or_else('VALUE is not a list of names; write ["first", "second"]'),
    AfterValidator(lambda names: list(dict.fromkeys(names))),
]
_Statuses = Annotated[
    _Names,
    _must(bool, lambda _: "with none, nobody could have this plan"),
    _each(
        lambda status: status in GRANTABLE_STATUSES,
        lambda status: f"{status!r} cannot grant a plan; {_suggest(status, GRANTABLE_STATUSES)}",
    ),
]
_Freshness = Annotated[
    timedelta,
    Field(gt=timedelta(0), le=timedelta(days=3650)),
    WrapValidator(lambda text, handler: handler(parse_duration(text))),
    _or_else('VALUE is not a time from "1s" to "3650d", such as "72h"'),
]
_Count = Annotated[int, Field(strict=True, ge=0, le=_MAX_LIMIT)]
_PLAIN_LIMIT: TypeAdapter[int | str] = TypeAdapter(
    Annotated[
        _Count | Literal["unlimited", "seats"],
        _or_else(f'VALUE is not allowed; {_whole(0)}, "unlimited", "seats" or {{ per_seat = N }}'),
    ]
)


class _Table(BaseModel, extra="forbid", strict=True):
    @model_validator(mode="wrap")
    @classmethod
    def _advise_on_keys(cls, written: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        """Only the table itself knows which keys it has."""
        try:
            return handler(written)
        except ValidationError as error:
            raise ValidationError.from_exception_data(cls.__name__, list(map(cls._reword, error.errors()))) from None

    @classmethod
    def _reword(cls, error: ErrorDetails) -> InitErrorDetails:
        words, (*within, key) = error["msg"], error["loc"] or ("",)
        if error["type"] == "extra_forbidden" and not within:
            words = f"unknown key; {_suggest(str(key), cls.model_fields)}"
        elif error["type"] == "missing" and not within:
            words = f"it is missing; {cls.model_fields[str(key)].description}"
        reworded = PydanticCustomError(error["type"], "{words}", {"words": words})
        return {"type": reworded, "loc": error["loc"], "input": error["input"]}


class _BySeat(_Table):
    per_seat: Annotated[_Count, Field(ge=1, description=_whole(1)), _or_else(f"VALUE is not allowed; {_whole(1)}")]
    base: Annotated[_Count, _or_else(f"VALUE is not allowed; {_whole(0)}")] = 0


class _Limit(NamedTuple):
    base: int | None
    per_seat: int = 0


def _limit(written: object) -> _Limit:
    if isinstance(written, dict):
        return _Limit(**dict(_BySeat.model_validate(written)))
    plain = _PLAIN_LIMIT.validate_python(written)
    return _Limit(plain) if isinstance(plain, int) else {"unlimited": _Limit(None), "seats": _Limit(0, 1)}[plain]


class _Plan(_Table):
    prices: Annotated[_Names, _not_starting("prod_", "products")] = []
    products: Annotated[_Names, _not_starting("price_", "prices")] = []
    statuses: _Statuses = ["active", "trialing"]
    limits: dict[_Name, Annotated[_Limit, PlainValidator(_limit)]] = {}

    def named(self, name: str) -> Plan:
        return Plan(
            name,
            tuple(self.prices),
            tuple(self.products),
            tuple(self.statuses),
            limits={resource: limit.base for resource, limit in self.limits.items()},
            per_seat={resource: limit.per_seat for resource, limit in self.limits.items() if limit.per_seat},
        )


class _File(_Table):
    freshness: _Freshness = timedelta(hours=72)
    ignore: _Names = []
    plans: Annotated[
        dict[_Name, _Plan],
        _must(bool, lambda _: "there are none; start with [plans.free], the plan without payment"),
        Field(validate_default=True),
    ] = {}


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
        file = _File.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise TrueupError(f"{source} is not valid TOML: {error}.") from None
    except ValidationError as error:
        problems = [problem for each in error.errors() for problem in _problems(each)]
    else:
        plans = tuple(plan.named(name) for name, plan in file.plans.items())
        catalogue = Catalogue(file.freshness, plans, tuple(file.ignore))
        if not (problems := list(_conflicts(catalogue))):
            return catalogue
    raise TrueupError(f"Fix {source}:\n  " + "\n  ".join(problems))


def _problems(error: ErrorDetails) -> list[str]:
    place = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] in ("dict_type", "model_type"):
        return [f"{place}: {error['input']!r} is not a table; write [{place}] or {{ key = value }}"]
    return [f"{place}: {line}" for line in error["msg"].removeprefix("Value error, ").split("\n")]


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
