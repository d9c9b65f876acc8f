"""The hot reads skip the resolution for a plain workspace, and for no other."""

from tests.pricing.support import CATALOGUE, store

TEAM = {"price_team_monthly": 1}
PAUSABLE = """
    [plans.pausable]
    extends = "free"
    prices = ["price_pausable"]
    when.collection_paused.limits = { members = 1 }
"""
MOVE = """
    INSERT INTO trueup.moves SELECT workspace_id, customer_id, synced_revision, NULL, NULL, NULL, NULL, 'unknown_price'
    FROM trueup.workspaces WHERE workspace_id = 'moved'
"""
READ = """
    SELECT EXISTS (SELECT FROM trueup.if_plain($1)), to_jsonb(d) @> to_jsonb(trueup.entitlement($1)),
        d.limits @> jsonb_build_object('members', trueup.limit_of($1, 'members')),
        d.quotas = jsonb_build_object('api_calls', (trueup.allowance($1, 'api_calls')).included)
    FROM trueup.entitlement_details($1::text) AS d
"""


async def test_any_one_thing_makes_a_workspace_not_plain(stack):
    await stack.apply(CATALOGUE + PAUSABLE)
    for name in ("paying", "stale", "overridden", "moved", "adjusted", "granted", "once_granted"):
        await store(stack, name, ("active", TEAM))
    await store(stack, "seats", ("active", {"price_business": 4}))
    await store(stack, "cancelled", ("canceled", TEAM))
    await store(stack, "in_grace", ("past_due", TEAM))
    await store(stack, "trialing", ("trialing", TEAM))
    await store(stack, "paused", ("active", {"price_pausable": 1}, {"collection_paused": True}))
    await store(stack, "add_on", ("active", TEAM | {"price_pack": 1}))
    await stack.age("stale", "cancelled", hours=73)
    await stack.sql.execute(f"""
        {MOVE};
        SELECT trueup.set_override('overridden', 'free', NULL, 'why', NULL),
            trueup.adjust('adjusted', '{{"members": 4}}', 'why'),
            trueup.grant_plan('granted', 'business', 'why', seats => 1),
            trueup.grant_plan('once_granted', 'business', 'why', seats => 1);
        UPDATE trueup.grants SET until = now() WHERE workspace_id = 'once_granted'
    """)
    names = [row[0] for row in await stack.sql.fetch("SELECT workspace_id FROM trueup.workspaces")]
    reads = {name: tuple(await stack.sql.fetchrow(READ, name)) for name in (*names, "unknown")}
    plain = {"paying", "seats", "cancelled", "once_granted", "unknown"}
    assert len(reads) == 14
    assert reads == {name: (name in plain, True, True, True) for name in reads}
