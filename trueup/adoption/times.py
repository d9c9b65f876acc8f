"""A column of times, as databases and spreadsheets spell them. Nothing ambiguous is guessed."""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import parser

_numeric_date = re.compile(r"([0-9]{1,2})([./-]) ?([0-9]{1,2})\2 ?([0-9]{4}|[0-9]{2})(?![0-9])(.*)").fullmatch
_is_number = re.compile(r"[0-9]+([.,][0-9]+)?").fullmatch
# JavaScript writes "GMT+0100 (Central European Time)", and dateutil would read that sign the POSIX way round.
_ZONE_WORDS = re.compile(r"(GMT|UTC)(?=[+-])|\([^()]*\)$")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_NO_DATE = datetime.min  # noqa: DTZ901


class TimeError(Exception):
    """Completes a sentence that starts with the value."""


class TimeReader:
    def __init__(self, column: Iterable[str], zone: tzinfo, date_order: str | None = None) -> None:
        self.assumed_zone = False
        self._zone = zone
        self._order = date_order or _order_shown_by(column)

    def read(self, text: str) -> datetime:
        try:
            time = self._parse(text)
            if time.tzinfo is None:
                self.assumed_zone = True
                time = time.replace(tzinfo=self._zone)
            if time.year < 1970:
                raise ValueError
            return time.astimezone(UTC)
        except (ValueError, ArithmeticError):
            raise TimeError("is not a time; write it like 2026-03-31 14:00:00Z") from None

    def _parse(self, text: str) -> datetime:
        if _is_number(text):
            number = float(text.replace(",", "."))
            if 20_000 < number < 100_000:
                return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400))
            if 1e9 <= number < 1e10 or 1e12 <= number < 1e13:
                return datetime.fromtimestamp(number if number < 1e10 else number / 1000, UTC)
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
        if match := _numeric_date(text):
            first, _, second, year, rest = match.groups()
            if self._order is None and int(first) != int(second):
                raise TimeError("could have the day or the month first; add --date-order dmy or --date-order mdy")
            day, month = (first, second) if self._order == "dmy" else (second, first)
            text = f"{year if len(year) == 4 else '20' + year}-{month}-{day} {rest}"
        return parser.parse(_ZONE_WORDS.sub("", text[:100]), default=_NO_DATE, tzinfos=_known_offset)


def _order_shown_by(column: Iterable[str]) -> str | None:
    dates = [(int(match[1]), int(match[3])) for text in column if (match := _numeric_date(text))]
    day_first, month_first = any(first > 12 for first, _ in dates), any(second > 12 for _, second in dates)
    return None if day_first == month_first else "dmy" if day_first else "mdy"


def _known_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise TimeError(f"has the zone {name}, which is not the same everywhere; write an offset such as -05:00")
    return offset
