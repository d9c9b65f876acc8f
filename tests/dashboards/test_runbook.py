"""The runbook has an entry for each alert, and what it says to type still works."""

import re

import pytest

from tests.dashboards.boards import ROOT, rules
from tests.dashboards.test_dashboards import check_query
from tests.docs.markdown import blocks

RUNBOOK = (ROOT / "docs/runbook.md").read_text()
MONITORING = (ROOT / "docs/monitoring.md").read_text()


def examples(language):
    found = [text for _, text in blocks(ROOT / "docs/runbook.md", language)]
    assert found
    return found


def explained(runbook):
    """The alerts whose entries say both what to check and what to do."""
    entries = re.findall(r"^### (Trueup\w+)\n(.*?)(?=^##)", runbook, re.DOTALL | re.MULTILINE)
    return {alert for alert, text in entries if "**Check**" in text and re.search(r"\*\*Do:?\*\*", text)}


def test_every_alert_links_to_its_entry():
    assert explained(RUNBOOK) == rules().keys()
    for alert, rule in rules().items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{alert.lower()}"
        assert f"[{alert}](runbook.md#{alert.lower()}) | {rule['labels']['severity']} |" in MONITORING
        assert re.search(rf"\[{alert}\].*\| {rule.get('for', '0')} \|$", MONITORING, re.MULTILINE)


@pytest.mark.parametrize("lost", ["### TrueupLapseApproaching", "**Check**", "**Do:**"])
def test_an_incomplete_entry_is_found(lost):
    assert rules().keys() - explained(RUNBOOK.replace(lost, "", 1)) == {"TrueupLapseApproaching"}


def test_promql_names_real_series():
    for query in examples("promql"):
        check_query(query)


async def test_sql_runs(stack):
    await stack.link("WORKSPACE", "cus_wrong")
    for statement in examples("sql"):
        await stack.sql.execute(statement)
    assert (await stack.entitlement("WORKSPACE"))["customer_id"] == "cus_CUSTOMER"
