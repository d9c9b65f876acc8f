"""Named columns from a CSV file, as spreadsheets save it, or from a query."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from bs4.dammit import UnicodeDammit

from runtime.errors import TrueupError
from tables import adoption
from tables.database import Database

MAX_BYTES = 200 << 20
MAX_QUERY_ROWS = 2_000_000

_HEADER_WITHIN_LINES = 50
# The second is how Stripe's exports title a metadata key.
_ALIASES = {"stripecustomerid": "customerid", "workspaceidmetadata": "workspaceid"}
# How database tools and spreadsheets write that there is no value.
_is_null = re.compile(
    r"[(<\[]?(null|nil|none|n/?a|na[nt])[)>\]]?|undefined|#n/a|#null!|\\n|[-¤∅␀]|", re.IGNORECASE
).fullmatch
# What psql and its like draw around a table.
_is_frame = re.compile(r"[-+=|: ]*---[-+=|: ]*|\(\d+ rows?\)").fullmatch
# What a spreadsheet makes of a long or formatted number. The digits it dropped cannot be guessed.
_is_mangled = re.compile(r"\d([.,]\d+)?[Ee]\+\d+|\d+[.,]0+|\d{1,3}([,.'\s]\d{3})+").fullmatch
_as_formula = re.compile(r'="(.*)"').fullmatch


def is_null(cell: str) -> bool:
    return _is_null(cell.strip()) is not None


@dataclass(frozen=True)
class Wanted:
    required: Sequence[str]
    optional: Sequence[str] = ()
    titles: Mapping[str, str] = field(default_factory=dict)  # Of columns that the source calls something else.

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)

    def title(self, name: str) -> str:
        return self.titles.get(name, name)

    def name(self, title: str) -> str | None:
        for name, chosen in self.titles.items():
            if _key(chosen) == _key(title):
                return name
        key = _ALIASES.get(_key(title), _key(title))
        return next((name for name in self.names if _key(name) == key and name not in self.titles), None)

    def missing(self, header: Sequence[str]) -> list[str]:
        found = set(map(self.name, header))
        return [name for name in self.names if name in (*self.required, *self.titles) and name not in found]


@dataclass
class Sheet:
    unit: str  # What its numbers count: lines of a file, or rows of a query.
    columns: dict[str, int]
    ignored: list[str]
    rows: list[tuple[int, dict[str, str]]] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)


def read_file(path: Path, wanted: Wanted) -> Sheet:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TrueupError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise TrueupError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it, or use --query.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TrueupError(f"{path} is a workbook or an archive. Save it as CSV.")
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None:
        raise TrueupError(f"{path} is not text. Save it as CSV in UTF-8.")
    return parse_csv(text, wanted, str(path))


def parse_csv(text: str, wanted: Wanted, source: str = "the file") -> Sheet:
    lines = io.StringIO(text, newline="")
    header_line, delimiter, header = _find_header(lines, wanted, source)
    sheet = _sheet("line", header, wanted, source)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            if cells != header:  # Files joined end to end repeat it.
                _add_line(sheet, number, [cell.strip() for cell in cells], len(header))
            number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise TrueupError(f"{source}, line {number}: {error}. Look there for a quote that is out of place.") from None
    return sheet


async def read_query(db: Database, query: str, wanted: Wanted) -> Sheet:
    """Ids from a query are exact, so unlike a file's they are neither trimmed nor doubted."""
    titles, records = await adoption.select(db, query, MAX_QUERY_ROWS + 1)
    if not records:
        raise TrueupError("The query gave no rows. Check its conditions, and that row-level security hides none.")
    if len(records) > MAX_QUERY_ROWS:
        raise TrueupError(f"The query gives more than {MAX_QUERY_ROWS:,} rows. Split it with a WHERE clause.")
    sheet = _sheet("row", titles, wanted, "the query")
    sheet.rows = [
        (number, {name: "" if record[at] is None else str(record[at]) for name, at in sheet.columns.items()})
        for number, record in enumerate(records, 1)
    ]
    return sheet


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _find_header(lines: Iterator[str], wanted: Wanted, source: str) -> tuple[int, str, list[str]]:
    """The first line that names the required columns decides the separator. What is above it is a title."""
    missing = wanted.missing([])
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            if not (missing := min(missing, wanted.missing(cells), key=len)):
                return number, delimiter, cells
    raise TrueupError(
        f"{source} has no header that names {' and '.join(map(wanted.title, missing))} in its first "
        f"{_HEADER_WITHIN_LINES} lines. Start it with {','.join(wanted.required)}, or give a column's own title with "
        f"--column {missing[0]}=TITLE."
    )


def _sheet(unit: str, header: list[str], wanted: Wanted, source: str) -> Sheet:
    sheet = Sheet(unit, {}, [title.strip() for title in header if _key(title) and not wanted.name(title)])
    for at, title in enumerate(header):
        if (name := wanted.name(title)) and sheet.columns.setdefault(name, at) != at:
            raise TrueupError(f"Two columns of {source} are {name}. Remove one, or choose with --column {name}=TITLE.")
    if missing := list(map(wanted.title, wanted.missing(header))):
        raise TrueupError(f"{source.capitalize()} has no column {missing[0]}. Name one so: SELECT id AS {missing[0]}")
    return sheet


def _add_line(sheet: Sheet, number: int, cells: list[str], width: int) -> None:
    if not any(cells) or _is_frame("".join(cells)):
        return
    if any(cells[width:]):
        sheet.problems.append((number, f"it has more cells than the header's {width}; quote any with a separator"))
        return
    cells += [""] * (width - len(cells))
    row = {name: cells[at] for name, at in sheet.columns.items()}
    workspace = row["workspace_id"]
    if is_null(workspace):
        advice = f"; if {workspace} is really its id, use --query" if workspace else ""
        sheet.problems.append((number, f"it has no workspace_id{advice}"))
        return
    if formula := _as_formula(workspace):
        row["workspace_id"] = formula[1]
    elif _is_mangled(workspace):
        problem = f"workspace_id {workspace} looks reformatted by a spreadsheet; export it as text, or use --query"
        sheet.problems.append((number, problem))
        return
    sheet.rows.append((number, row))
