"""Guards that the last release made."""

import pytest

from tables import guards
from tests.upgrade.test_upgrade import assert_guards_hold
from tests.usage.support import over_limit, used

ODD = """
    CREATE TABLE "odd ""one""." ("Work space"".x" varchar(9), note text);
    SELECT trueup.enforce_limit(
        '"odd ""one""."', 'Work space".x', 'projects', $$note <> E'a\\n  WHERE \\'b;' OR note IS NULL$$
    );
    ALTER TABLE projects RENAME archived_at TO "end"
"""
LIFT = """
    SELECT set_config('trueup.passes_' || md5(proname), '{"w": 1000}', true)
    FROM pg_proc WHERE prorettype = 'trigger'::regtype;
    INSERT INTO projects SELECT 'w' FROM generate_series(1, 500)
"""


async def test_they_can_be_suspended_and_one_statement_renews_them(released):
    stack = released
    owner, application = [await stack.connect(stack.roles[role]) for role in ("migrations", "application")]
    await owner.execute(ODD)
    assert (await stack.cli("migrate")).code == 0
    await owner.execute("SELECT trueup.suspend_limits(); INSERT INTO projects SELECT 'big' FROM generate_series(1, 9)")
    with over_limit(attempted=10, reason="unlinked"):
        await application.execute("INSERT INTO projects VALUES ('big')")
    assert await used(application, "projects", "big") is None

    checks = (await stack.cli("doctor", "--json", DATABASE_URL=stack.roles["monitoring"])).json["checks"]
    (check,) = (check for check in checks if check["name"] == "guards")
    assert check["result"] == "warning"
    assert "SELECT trueup.restore_limits()" in (await stack.cli("doctor")).out
    assert await owner.fetchval("SELECT trueup.restore_limits()") == 3

    assert (await guards.examine(stack.db), await guards.count(stack.db)) == (([], []), 3)
    await assert_guards_hold(stack)
    await application.execute("INSERT INTO projects VALUES ('big', '2027-01-01')")
    assert await used(application, "projects", "big") == 9
    odd = 'INSERT INTO "odd ""one""." SELECT 7, $1 FROM generate_series(1, 4)'
    await owner.execute(odd, "a\n  WHERE 'b;")
    with over_limit(attempted=4):
        await owner.execute(odd, "a")
    with over_limit(attempted=500):
        await application.execute(LIFT)


async def test_one_that_has_lost_its_column_is_reported_with_its_cure(released):
    stack = released
    owner = await stack.connect(stack.roles["migrations"])
    await owner.execute("ALTER TABLE projects DROP archived_at CASCADE")
    assert (await stack.cli("migrate")).code == 0
    with pytest.raises(Exception, match="does not exist"):
        await owner.execute("INSERT INTO projects VALUES ('w')")
    (broken,) = await guards.broken(stack.db)
    assert "every insert fails" in broken.problem
    await owner.execute(broken.remedy.partition("give it up: ")[2] + "; INSERT INTO projects VALUES ('w')")
    assert (await stack.cli("uninstall", "--yes")).err.splitlines()[1:] == ["  view billing"]
    await owner.execute("DROP VIEW billing")
    assert (await stack.cli("uninstall", "--yes")).code == 0
    await owner.execute("INSERT INTO members VALUES ('seats', 'us')")
