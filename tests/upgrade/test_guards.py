"""Guards that schema 9 made, which any role that may insert could lift."""

import pytest

from tables import guards, migrate
from tests.upgrade.test_upgrade import assert_guards_hold
from tests.usage.support import over_limit, used

pytestmark = pytest.mark.parametrize("version", [9])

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


async def test_migrate_renews_them_once_it_may_act_for_their_owner(released):
    stack, name = released, released.names["migrations"]
    owner, application = [await stack.connect(stack.roles[role]) for role in ("migrations", "application")]
    await owner.execute(ODD)
    await application.execute("BEGIN; " + LIFT + "; ROLLBACK")
    await stack.sql.execute(f"REVOKE {name} FROM trueup")
    refused = await stack.cli("migrate")
    assert (refused.code, await migrate.version(stack.db)) == (1, 9)
    await stack.sql.execute(refused.err.rpartition(": ")[2])
    assert (await stack.cli("migrate")).code == 0
    await stack.sql.execute(f"REVOKE {name} FROM trueup")

    with over_limit(attempted=500):
        await application.execute(LIFT)
    assert (await guards.examine(stack.db), await guards.count(stack.db)) == (([], []), 3)
    assert await stack.sql.fetchval("SELECT array_agg(DISTINCT owner::text) FROM trueup.known_guards") == [name]
    await assert_guards_hold(stack)
    await application.execute("INSERT INTO projects VALUES ('unpaid', '2027-01-01')")
    assert await used(application, "projects", "unpaid") == 3
    odd = 'INSERT INTO "odd ""one""." SELECT 7, $1 FROM generate_series(1, 4)'
    await owner.execute(odd, "a\n  WHERE 'b;")
    with over_limit(attempted=4):
        await owner.execute(odd, "a")


async def test_one_that_has_lost_its_column_stops_the_upgrade_with_its_cure(released):
    stack = released
    owner = await stack.connect(stack.roles["migrations"])
    await owner.execute("ALTER TABLE projects DROP archived_at CASCADE")
    refused = await stack.cli("migrate")
    assert (refused.code, await migrate.version(stack.db)) == (1, 9)
    await owner.execute(refused.err.partition(", run ")[2].partition(". Enforce")[0])
    assert (await stack.cli("migrate")).code == 0
    await owner.execute("INSERT INTO projects VALUES ('w')")
