"""What docs/architecture.md says of the source."""

import re

from tables.database import SQL
from tests.docs.markdown import ROOT


def source(*packages):
    return {path: path.read_text() for package in packages for path in (ROOT / package).rglob("*.py")}


def test_only_tables_speaks_sql():
    speaks = re.compile(r"import asyncpg|SQL\[|(db|transaction)\.(fetch|run|rows?|values?|optional|script)\(")
    found = [
        path.name
        for path, text in source("trueup", "agents", "streams", "billing", "runtime").items()
        if speaks.search(text)
    ]
    assert sorted(found) == ["demo.py", "template.py"], "the demo and the client are the application's side"


def test_every_named_query_is_used():
    text = "".join(source("tables").values())
    assert [name for name in SQL if f'"{name}"' not in text] == []


def test_the_path_of_a_webhook_names_functions_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    steps = re.findall(r"^\| \d+ \| `(\S+)` \| (.*?) \|", page, re.MULTILINE)
    assert len(steps) >= 10
    for file, functions in steps:
        for name in re.findall(r"`(?:\w+\.)?(\w+)`", functions):
            assert re.search(rf"(def |FUNCTION trueup\.|VIEW trueup\.){name}\b", (ROOT / file).read_text()), name
