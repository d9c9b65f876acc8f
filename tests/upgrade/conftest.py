"""Databases that earlier releases have filled, through their own commands and processes."""

import pytest

from tests.harness import until

CATALOGUE = """
[plans.free]
limits = { members = 3, projects = 3 }
[plans.team]
prices = ["price_team_monthly", "price_team_yearly"]
limits = { members = { base = 2, per_seat = 3 }, projects = "unlimited" }
"""
CATALOGUES = {
    9: CATALOGUE,
    15: '[quotas]\ncalls = { resets = "month", warn_at = [50] }'
    + CATALOGUE.replace("limits =", "quotas = { calls = 10 }\nlimits =")
    + 'trial = "14d"\ngrace = "7d"\n[addons.pack]\nprices = ["price_pack"]\nlimits = { members = 1 }\n',
}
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
SINCE_15 = """
    SELECT trueup.start_trial('trying', 'team'), trueup.grant_plan('friend', 'team', 'a friend', seats => 2),
           trueup.adjust('payer', '{{"calls": 12}}', 'a contract'), trueup.consume('payer', 'calls', 7, 'job'),
           trueup.suspend_limits();
    CREATE VIEW details AS TABLE trueup.entitlement_details;
    CREATE VIEW lapsing AS SELECT workspace_id, lapses_at, needs_extension FROM trueup.standing;
    CREATE VIEW copied AS TABLE trueup.latest_changes;
    GRANT SELECT ON details, lapsing, copied TO {stranger};
"""


@pytest.fixture(params=[9, 15])
def version(request):
    return request.param


@pytest.fixture
async def released(bare_stack, released_python, version):
    """No process is left running. `roles` has the URL of a role for each profile, and of a stranger to trueup."""
    stack, old = bare_stack, released_python(version)
    stack.old = old

    async def command(*words):
        ran = await stack.cli(*words, python=old)
        assert ran.code == 0, ran

    (stack.folder / "plans.toml").write_text(CATALOGUES[version])
    await command("migrate")
    await command("plans", "apply", stack.folder / "plans.toml")
    assert await stack.sql.fetchval("SELECT max(version) FROM trueup.migrations") == version
    stack.names, stack.roles = {}, {}
    for profile in ("application", "migrations", "monitoring", "stranger"):
        stack.names[profile], stack.roles[profile] = await stack.role()
        if profile != "stranger":
            await stack.sql.execute("SELECT trueup.grant_access($1, $2)", stack.names[profile], profile)

    await stack.add("payer", "leaver", "lapsed", "unlinked")
    await stack.add("seats", quantity=4)
    await stack.add("unpaid", status=None)
    await stack.add("late", status="past_due")
    service = await stack.start(python=old)
    await until(lambda: stack.sql.fetchval("SELECT count(due_at) = 0 FROM trueup.workspaces"))
    stack.account.cancel_subscription("sub_leaver")
    await stack.until("SELECT reason = 'inactive' FROM trueup.entitlement('leaver')")
    service.stop()

    await stack.sql.execute("""
        SELECT trueup.unlink_customer('unlinked'),
               trueup.set_override('partner', 'team', 7, 'a deal', now() + '30 days');
        UPDATE trueup.workspaces SET synced_at = now() - '80 h'::interval WHERE workspace_id = 'lapsed'
    """)
    await command("extend", "--until", "2d", "--reason", "an outage")
    await stack.sql.execute(f"GRANT CREATE ON SCHEMA public TO {stack.names['migrations']}")
    await (await stack.connect(stack.roles["migrations"])).execute(APPLICATION.format(**stack.names))
    await stack.sql.execute(
        SINCE_15.format(**stack.names) if version == 15 else f"GRANT {stack.names['migrations']} TO trueup"
    )
    return stack
