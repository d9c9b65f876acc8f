"""Files as people save them."""

import csv
import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.errors import TrueupError
from trueup.adoption import sheet as sheets
from trueup.adoption.rows import read_links
from trueup.adoption.times import TimeError, TimeReader
from trueup.local.stack import EXAMPLE_CATALOGUE

NOW = datetime(2026, 6, 1, tzinfo=UTC)
TIME = datetime(2026, 3, 31, 14, 30, tzinfo=UTC)
CLEAN = "workspace_id,customer_id,plan,synced_at\ncafé,cus_1,team,2026-03-31T14:30:00Z\n007,cus_2,free,\n"
LINKS = [("café", "cus_1", "team", None, TIME), ("007", "cus_2", None, None, None)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("files") / "links.csv"

    def read(data):
        file.write_bytes(data if isinstance(data, bytes) else data.encode())
        sheet = sheets.read_file(file, sheets.Wanted(("workspace_id", "customer_id"), ("plan", "synced_at", "seats")))
        times = TimeReader([row.get("synced_at", "") for _, row in sheet.rows], UTC)
        links, _ = read_links(sheet, EXAMPLE_CATALOGUE, times, NOW)
        return [link[1:] for link in links], sorted(sheet.problems)

    return read


FORMS = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "Windows": CLEAN.encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": 'Workspaces, 31" March\n,,,\n' + CLEAN,
    "header spelling": CLEAN.replace("workspace_id,customer_id", " Workspace ID ,stripeCustomerId"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "spaces and case": CLEAN.replace(",", " , ").replace("team", "TEAM"),
    "spare separators": CLEAN.replace("\n", ",,\n"),
    "psql": CLEAN.replace(",", " | ").replace("\n", "\n------+------+----+---\n", 1) + "(2 rows)\n\n",
    "psql, unaligned": CLEAN.replace(",", "|") + "(2 rows)\n",
    "psql, with a border": "+---+---+\n" + "".join(f"| {x.replace(',', ' | ')} |\n+---+---+\n" for x in CLEAN.split()),
    "short row": CLEAN.replace("free,", "free"),
    "NULL": CLEAN.replace("free,", "NULL,\\N"),
    "text formula": CLEAN.replace("007", '="007"'),
    "joined to itself": CLEAN * 2,
}


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_like_the_clean_file(read, form):
    assert read(FORMS[form]) == (LINKS, [])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("w,sub_3,,", "is not a Stripe customer id"),
        (",cus_3,,", "it has no workspace_id"),
        ("w" * 256 + ",cus_3,,", "workspace_id must have 1 to 255 characters"),
        ("w,cus_3,gold,", "plan 'gold' is not in the catalogue; use one of free, team"),
        ("w,,team,", "w is on team with no customer"),
        ("w,cus_3,team,2026-06-01T00:00:01Z", "is in the future"),
        ("w,cus_3,team,03/04/2026", "--date-order"),
        ("w,cus_3,team,yesterday", "is not a time"),
        ("1.23457E+11,cus_3,,", "reformatted by a spreadsheet"),
        ("Acme, Inc,cus_3,team,2026-01-01", "more cells than the header's 4"),
    ],
)
def test_a_bad_row_is_reported_by_line(read, line, problem):
    links, ((number, found),) = read(f"A title\n{CLEAN}\n{line}\n")
    assert (links, number) == (LINKS, 6)
    assert problem in found


def test_of_rows_that_disagree_none_is_taken(read):
    assert read(CLEAN + "other,cus_1,,\n") == (
        LINKS[1:],
        [
            (2, "customer cus_1 is also on line 4, which differs"),
            (4, "customer cus_1 is also on line 2, which differs"),
        ],
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no header that names workspace_id and customer_id"),
        ("a,cus_1\n", "no header that names"),
        (b"PK\x03\x04", "Save it as CSV"),
        ("workspace_id,customer_id,plan,Plan\n", "Two columns"),
        (CLEAN + '"w,cus_3\nx,cus_4\n', "line 4: unexpected end of data"),
        (CLEAN * 100, "larger than"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(read, data, message, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_BYTES", 1000)
    with pytest.raises(TrueupError, match=message):
        read(data)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-31 16:30:00+02",
        "2026-03-31 14:30:00 UTC",
        "2026/03/31 14:30",
        "31.03.2026 14:30",
        "31/3/26 14:30",
        "3/31/2026 2:30 PM",
        "31-Mar-2026 14:30",
        "March 31, 2026, 2:30 pm",
        "Tue Mar 31 2026 16:30:00 GMT+0200 (Central European Summer Time)",
        "1774967400",
        "1774967400000",
        "46112,6041666667",
    ],
)
def test_spellings_of_a_time(text):
    assert TimeReader([text], UTC).read(text) == TIME


def test_the_column_or_an_option_settles_day_and_month_and_zone():
    assert TimeReader(["03/04/2026", "31/03/2026"], UTC).read("03/04/2026").month == 4
    assert TimeReader([], UTC, "mdy").read("03/04/2026").month == 3
    assert TimeReader([], ZoneInfo("Europe/Berlin")).read("2026-03-31 16:30") == TIME
    for text in ("03/04/2026", "2026-03-31 14:30 CST", "14:30", "March 31", "12"):
        with pytest.raises(TimeError):
            TimeReader(["31/03/2026", "03/31/2026"], UTC).read(text)


ids = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n,;"'), max_size=12).map(
    "w{}w".format
)


@given(
    st.lists(ids, unique=True, min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_ids_survive_any_dialect(read, workspaces, delimiter, encoding, quoting):
    rows = [(workspace, f"cus_{number}") for number, workspace in enumerate(workspaces)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("workspace_id", "customer_id"), *rows])
    links, problems = read(text.getvalue().encode(encoding))
    assert ([link[:2] for link in links], problems) == (rows, [])


@given(st.text("0123456789 :./-+TZamp", max_size=25) | st.text())
def test_any_text_is_a_time_or_a_message(text):
    try:
        assert TimeReader([text], UTC).read(text).tzinfo is UTC
    except TimeError as error:
        assert ";" in str(error), "it says what to do"  # noqa: PT017


@pytest.mark.parametrize(
    "null", ["", "NULL", "null", r"\N", "(null)", "<null>", "[NULL]", "None", "nil", "NaN", "<NA>"]
)
def test_a_null_is_no_workspace(read, null):
    links, [(line, problem)] = read(f"{CLEAN}{null},cus_3,team,\n")
    assert (links, line, problem.startswith("it has no workspace_id")) == (LINKS, 4, True)
