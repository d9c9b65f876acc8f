"""A database that the last release has filled, through its own commands and processes."""

import pytest

from benchmarks import release
from tests.harness import until

CATALOGUE = """
[plans.free]
limits = { members = 3, projects = 3 }
[plans.team]
prices = ["price_team_monthly", "price_team_yearly"]
limits = { members = { base = 2, per_seat = 3 }, projects = "unlimited" }
"""
APPLICATION = """
    CREATE TABLE projects (workspace_id text, archived_at date);
    CREATE INDEX ON projects (workspace_id);
    CREATE TABLE members (workspace_id text, region text) PARTITION BY LIST (region);
    CREATE TABLE members_anywhere PARTITION OF members DEFAULT;
    CREATE INDEX ON members (workspace_id);
    SELECT trueup.enforce_limit('projects', 'workspace_id', 'projects', 'archived_at IS NULL');
    SELECT trueup.enforce_limit('members', 'workspace_id', 'members');
    CREATE VIEW billing AS SELECT * FROM trueup.entitlements;
    GRANT SELECT, INSERT ON projects, members TO {application};
    GRANT SELECT ON billing TO {stranger};
    GRANT SELECT ON projects, billing TO trueup;
    INSERT INTO projects VALUES ('unpaid'), ('unpaid'), ('unpaid'), ('partner');
    INSERT INTO members SELECT 'seats', 'eu' FROM generate_series(1, 14);
"""


@pytest.fixture
async def released(bare_stack, old):
    """No process is left running. `roles` has the URL of a role for each profile, and of a stranger to trueup."""
    stack = bare_stack

    async def command(*words):
        ran = await stack.cli(*words, python=old)
        assert ran.code == 0, ran

    (stack.folder / "plans.toml").write_text(CATALOGUE)
    await command("migrate")
    await command("plans", "apply", stack.folder / "plans.toml")
    assert await stack.sql.fetchval("SELECT max(version) FROM trueup.migrations") == release.SCHEMA_VERSION
    names, stack.roles = {}, {}
    for profile in ("application", "migrations", "monitoring", "stranger"):
        names[profile], stack.roles[profile] = await stack.role()
        if profile != "stranger":
            await command("grant", profile, names[profile])

    await stack.add("payer", "leaver", "lapsed", "unlinked")
    await stack.add("seats", quantity=4)
    await stack.add("unpaid", status=None)
    service = await stack.start(python=old)
    await until(lambda: stack.sql.fetchval("SELECT count(due_at) = 0 FROM trueup.workspaces"))
    stack.account.cancel_subscription("sub_leaver")
    await stack.until("SELECT reason = 'inactive' FROM trueup.entitlement('leaver')")
    service.stop()

    await stack.sql.execute("SELECT trueup.unlink_customer('unlinked')")
    await command("override", "partner", "team", "--seats", 7, "--reason", "a deal", "--until", "30d")
    await command("extend", "--until", "2d", "--reason", "an outage")
    await stack.sql.execute(
        "UPDATE trueup.workspaces SET synced_at = now() - '80 h'::interval WHERE workspace_id = 'lapsed'"
    )
    await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {names['migrations']}")
    await (await stack.connect(stack.roles["migrations"])).execute(APPLICATION.format(**names))
    return stack
