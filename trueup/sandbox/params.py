"""Stripe's query and form parameters, kept flat under their bracketed names, such as `items[0][price]`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from trueup.sandbox.errors import ApiError
from trueup.sandbox.records import Metadata
from trueup.sandbox.store import Store, Window

_FAR_FUTURE = 1 << 40
LATEST_TIME = 1 << 34  # Well within the calendar's years.
CURSORS = "limit starting_after ending_before"
BOUNDS = "{0} {0}[gt] {0}[gte] {0}[lt] {0}[lte]"
PAGING = f"{CURSORS} {BOUNDS.format('created')}"


def pattern(names: str) -> re.Pattern[str]:
    """In a name, `[]` stands for any place in an array, and `[*]` for any key of a table, or for none."""
    forms = (
        re.escape(name).replace(r"\[\]", r"\[\d+\]").replace(r"\[\*\]", r"(\[[^][]+\])?") for name in names.split()
    )
    return re.compile("|".join(forms))


class Params(dict[str, str]):
    @classmethod
    def parse(cls, pairs: Iterable[tuple[str, str]]) -> "Params":
        params = cls()
        for name, value in pairs:
            # Clients number the elements of an array, and curl users write `types[]`.
            if name.endswith("[]"):
                params[f"{name[:-2]}[{len(params.array(name[:-2]))}]"] = value
            else:
                params[name] = value
        return params

    def allow(self, names: re.Pattern[str]) -> None:
        """Refuses other parameters: one that was silently dropped would let a wrong caller pass its tests."""
        for name in self:
            if not names.fullmatch(name):
                message = f"Received unknown parameter: {name}. Stripe may know it, but the sandbox does not model it."
                raise ApiError(400, message, code="parameter_unknown", param=name)

    def text(self, name: str, default: str | None = None) -> str | None:
        """An empty value removes what was there."""
        return self.get(name, default) or None

    def url(self, name: str, default: str | None = None) -> str | None:
        value = self.text(name, default)
        if value and not re.fullmatch(r"https?://[!-~]+", value):
            raise ApiError(
                400, f"Invalid URL in {name}: it must start with http:// or https://.", code="url_invalid", param=name
            )
        return value

    def required(self, name: str) -> str:
        if not (value := self.get(name)):
            raise ApiError(400, f"Missing required param: {name}.", code="parameter_missing", param=name)
        return value

    def integer(self, name: str, default: int, low: int = 0, high: int = _FAR_FUTURE) -> int:
        if (text := self.get(name)) is None:
            return default
        try:
            if low <= (value := int(text)) <= high:
                return value
        except ValueError:
            pass
        message = f"Invalid integer: {text}. It must be between {low} and {high}."
        raise ApiError(400, message, code="parameter_invalid_integer", param=name)

    def time(self, name: str, now: int) -> int | None:
        """One that is not in the past. An empty value is none."""
        return self.integer(name, 0, now, LATEST_TIME) if self.get(name) else None

    def choice(self, name: str, choices: Iterable[str]) -> str | None:
        value = self.get(name)
        if value is not None and value not in choices:
            raise ApiError(400, f"Invalid {name}: must be one of {', '.join(sorted(choices))}", param=name)
        return value

    def one_of(self, name: str, choices: Sequence[str], default: str | None = None) -> str:
        """Without a default, that is the first."""
        return self.choice(name, choices) or default or choices[0]

    def boolean(self, name: str, default: bool = False) -> bool:
        value = self.choice(name, ("true", "false", "True", "False"))
        return default if value is None else value.lower() == "true"

    def array(self, name: str) -> list[str]:
        return [value for key, value in self.items() if key.startswith(f"{name}[")]

    def elements(self, name: str) -> list[str]:
        """The prefixes of an array of objects: `items[0]`, `items[1]` and so on."""
        return list(dict.fromkeys(key[: key.find("]", len(name)) + 1] for key in self if key.startswith(f"{name}[")))

    def metadata(self, existing: Metadata = (), name: str = "metadata") -> Metadata:
        """Merges as Stripe does: an empty value removes its key, and an empty `metadata` removes all."""
        merged = {} if self.get(name) == "" else dict(existing)
        merged.update((key[len(name) + 1 : -1], value) for key, value in self.items() if key.startswith(f"{name}["))
        return tuple((key, value) for key, value in merged.items() if value)

    def limit(self) -> int:
        return self.integer("limit", 10, 1, 100)

    def cursors(self) -> tuple[str | None, str | None]:
        after, before = self.get("starting_after"), self.get("ending_before")
        if after and before:
            raise ApiError(400, "You may only specify one of these parameters: ending_before, starting_after.")
        return after, before

    def bounds(self, name: str) -> tuple[int, int]:
        """The first and last time that a filter with the parameters in BOUNDS allows."""
        since = max(self.integer(name, 0), self.integer(f"{name}[gte]", 0), self.integer(f"{name}[gt]", -1) + 1)
        until = min(
            self.integer(name, _FAR_FUTURE),
            self.integer(f"{name}[lte]", _FAR_FUTURE),
            self.integer(f"{name}[lt]", _FAR_FUTURE) - 1,
        )
        return since, until

    def window(self, store: Store[Any]) -> Window:
        after, before = self.cursors()
        return Window(
            self.limit(),
            *self.bounds("created"),
            store.get(after, "starting_after").position if after else None,
            store.get(before, "ending_before").position if before else None,
        )
