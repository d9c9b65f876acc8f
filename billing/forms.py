"""pydantic's checks, in words that name the next step."""

from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ModelWrapValidatorHandler,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError


def must(holds: Callable[[Any], object], problem: Callable[[Any], str]) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(problem(value))
        return value

    return AfterValidator(check)


def or_else(problem: str) -> WrapValidator:
    """Puts our words in place of pydantic's, for the checks that stand before this one."""

    def check(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(problem.replace("VALUE", repr(value), 1)) from None

    return WrapValidator(check)


def each(holds: Callable[[str], bool], problem: Callable[[str], str]) -> AfterValidator:
    """With a line for each name that fails."""
    return must(
        lambda names: all(map(holds, names)),
        lambda names: "\n".join(problem(name) for name in names if not holds(name)),
    )


def one_of(known: Collection[str]) -> AfterValidator:
    return must(lambda word: word in known, lambda word: f"{word!r} is not known; {suggest(word, known)}")


def suggest(word: str, known: Collection[str], otherwise: str = "") -> str:
    close = get_close_matches(word.lower(), known, 1) or [name for name in known if name in word.lower().split("_")]
    return f"did you mean {close[0]}?" if close else otherwise or f"use one of {', '.join(known)}"


class Table(BaseModel, extra="forbid", strict=True):
    """A required field's description says what to write."""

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
            words = f"unknown key; {suggest(str(key), cls.model_fields)}"
        elif error["type"] == "missing" and not within:
            words = f"it is missing; {cls.model_fields[str(key)].description}"
        reworded = PydanticCustomError(error["type"], "{words}", {"words": words})
        return {"type": reworded, "loc": error["loc"], "input": error["input"]}


def problems(failure: ValidationError) -> list[str]:
    """Each starts with its place."""
    lines = []
    for error in failure.errors():
        place = ".".join(str(part) for part in error["loc"] if part != "[key]")
        if error["type"] in ("dict_type", "model_type"):
            lines.append(f"{place}: {error['input']!r} is not a table; write [{place}] or {{ key = value }}")
        else:
            lines += (f"{place}: {line}" for line in error["msg"].removeprefix("Value error, ").split("\n"))
    return lines
