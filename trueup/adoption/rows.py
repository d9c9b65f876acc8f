"""From the cells of a sheet to checked rows. A row that is wrong joins the sheet's problems, under its number."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from billing.catalogue import Catalogue, Plan
from billing.ids import is_customer_id, is_name
from tables.adoption import Link
from trueup.adoption.sheet import Sheet, is_null
from trueup.adoption.times import TimeError, TimeReader

T = TypeVar("T")

_is_count = re.compile(r"([0-9]{1,9})([.,]0{1,2})?").fullmatch


class _RowError(Exception):
    pass


def read_links(
    sheet: Sheet, catalogue: Catalogue, times: TimeReader, now: datetime, *, chosen_ids: bool = False
) -> tuple[list[Link], int]:
    """The links to make, and how many workspaces have no customer and so need none."""

    def read(number: int, row: dict[str, str]) -> Link | None:
        workspace, customer, plan = _workspace(row), _cell(row, "customer_id"), _plan(row, catalogue)
        paid = plan if plan is not catalogue.plans[0] else None
        if not customer:
            if paid:
                raise _RowError(f"{workspace} is on {paid.name} with no customer; give one, or use `trueup grant-plan`")
            return None
        if not is_customer_id(customer, may_be_chosen=chosen_ids):
            raise _RowError(f"customer_id {_quote(customer)} is not a Stripe customer id, {_id_advice(customer)}")
        synced_at = _time(row, times, now)
        if not paid:
            return Link(number, workspace, customer)
        return Link(number, workspace, customer, paid.name, _seats(row, paid), synced_at)

    rows = _read_each(sheet, read)
    links = [link for link in rows if link]
    return _without_clashes(sheet, links), len(rows) - len(links)


def read_plans(sheet: Sheet, catalogue: Catalogue) -> dict[str, str]:
    """Each workspace's plan in the application. An empty cell is the plan without payment."""
    plans: dict[str, str] = {}

    def read(_: int, row: dict[str, str]) -> None:
        workspace, plan = _workspace(row), _plan(row, catalogue).name
        if plans.setdefault(workspace, plan) != plan:
            raise _RowError(f"{workspace} is listed earlier with plan {plans[workspace]}; keep one")

    _read_each(sheet, read)
    return plans


def _read_each(sheet: Sheet, read: Callable[[int, dict[str, str]], T]) -> list[T]:
    results = []
    for number, row in sheet.rows:
        try:
            results.append(read(number, row))
        except _RowError as error:
            sheet.problems.append((number, str(error)))
    return results


def _without_clashes(sheet: Sheet, links: list[Link]) -> list[Link]:
    """A repeated row counts once. Of rows that disagree none is taken, since nothing says which is right."""
    by_workspace: dict[str, Link] = {}
    by_customer: dict[str, Link] = {}
    clashes: dict[int, str] = {}
    for link in links:
        for shared, first in (
            (f"workspace {link.workspace_id}", by_workspace.setdefault(link.workspace_id, link)),
            (f"customer {link.customer_id}", by_customer.setdefault(link.customer_id, link)),
        ):
            if first[1:] != link[1:]:
                for here, there in ((link, first), (first, link)):
                    clashes.setdefault(here.line, f"{shared} is also on {sheet.unit} {there.line}, which differs")
    sheet.problems += clashes.items()
    return [link for link in by_workspace.values() if link.line not in clashes]


def _id_advice(text: str) -> str:
    if text.startswith("acct_"):
        return "but an account's; use the cus_ id, which is the customer of that account's subscription"
    could_be = is_customer_id(text, may_be_chosen=True)
    return "like cus_NffrFeUfNV2Hib" + ("; if your application chose that id, add --chosen-ids" if could_be else "")


def _quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "...")


def _cell(row: dict[str, str], column: str) -> str:
    text = row.get(column, "").strip()
    return "" if is_null(text) else text


def _workspace(row: dict[str, str]) -> str:
    if not is_name(row["workspace_id"]):
        raise _RowError("workspace_id must have 1 to 255 characters of text")
    return row["workspace_id"]


def _plan(row: dict[str, str], catalogue: Catalogue) -> Plan:
    name = row.get("plan", "").strip()
    alike = [plan for plan in catalogue.plans if plan.name.lower() == name.lower()]
    if found := alike if len(alike) == 1 else [plan for plan in alike if plan.name == name]:
        return found[0]
    if _cell(row, "plan"):
        names = ", ".join(plan.name for plan in catalogue.plans)
        raise _RowError(
            f"plan {_quote(name)} is not in the catalogue; use one of {names}, or a price that it lists, with a status"
        )
    return catalogue.plans[0]


def _seats(row: dict[str, str], plan: Plan) -> int | None:
    if not (text := _cell(row, "seats")):
        if plan.follows_seats:
            raise _RowError(f"the limits of plan {plan.name} follow its seats; give them in a column named seats")
        return None
    if (count := whole_number(text)) is None:
        raise _RowError(f"seats {_quote(text)} is not a whole number in plain digits")
    return count


def whole_number(text: str) -> int | None:
    return int(count[1]) if (count := _is_count(text.strip())) else None


def _time(row: dict[str, str], times: TimeReader, now: datetime) -> datetime | None:
    if not (text := _cell(row, "synced_at")):
        return None
    try:
        time = times.read(text)
    except TimeError as error:
        raise _RowError(f"synced_at {_quote(text)} {error}") from None
    if time > now:
        raise _RowError(f"synced_at {_quote(text)} is in the future; correct it, or give its zone with --timezone")
    return time
