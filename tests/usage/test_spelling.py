"""A guard knows a workspace by its column's own spelling. Another would make a second workspace, which has no rows."""

import asyncpg
import pytest

from tables import guards
from tests.usage.support import table

ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
GIFTS = [
    "link_customer($1::text, 'cus_a')",
    "grant_plan($1::text, 'team', 'why')",
    """adjust($1::text, '{"projects": 9}', 'why')""",
    "set_override($1::text, 'team', NULL, 'why', NULL)",
]


async def guard(stack, id_type):
    enforce = "SELECT trueup.enforce_limit('projects', 'w', 'projects')"
    await stack.sql.execute(table("projects", f"w {id_type}", False) + enforce)


@pytest.mark.parametrize(
    ("id_type", "right", "wrong"),
    [
        ("uuid", ID, [ID.upper(), ID.replace("-", ""), f"{{{ID}}}"]),
        ("bigint", "42", ["042", "+42", " 42", "42 "]),
    ],
)
async def test_another_spelling_is_refused_with_the_right_one(stack, id_type, right, wrong):
    await guard(stack, id_type)
    for gift in GIFTS:
        for spelling in wrong:
            with pytest.raises(asyncpg.InvalidParameterValueError) as refusal:
                await stack.sql.execute(f"SELECT trueup.{gift}", spelling)
            assert refusal.value.hint == f"Use '{right}'."
        await stack.sql.execute(f"SELECT trueup.{gift}", right)
    await stack.link("Acme")


async def test_a_text_column_takes_any_spelling(stack):
    await guard(stack, "text")
    await stack.link(ID.upper(), "cus_a")
    await stack.link("007")
    assert await guards.examine(stack.db) == ([], [])


async def test_doctor_names_those_that_are_stored_and_its_fix_works(stack):
    await stack.link(ID.upper(), "cus_a")
    await guard(stack, "uuid")
    ran = await stack.cli("doctor", DATABASE_URL=(await stack.role("monitoring"))[1])
    assert ran.code == 3
    (line,) = (line for line in ran.out.splitlines() if ID.upper() in line)
    await stack.sql.execute(line.partition("Run: ")[2])
    assert (await stack.entitlement(ID))["customer_id"] == "cus_a"
    assert await guards.examine(stack.db) == ([], [])


async def test_an_import_names_the_row(stack):
    await guard(stack, "uuid")
    (stack.folder / "links.csv").write_text(f"workspace_id,customer_id\n{ID.upper()},cus_a\n")
    ran = await stack.cli("import", stack.folder / "links.csv")
    assert ran.code != 0
    assert f"is spelled {ID}" in ran.out + ran.err
    assert await stack.plans() == {}
