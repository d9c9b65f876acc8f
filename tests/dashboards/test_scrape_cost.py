"""A scrape must not cost a scan of the workspaces."""

WORKSPACES = 20_000


async def rows_read(stack, expired):
    """How many workspaces one scrape's statement reads when these entries of the cache are due."""
    await stack.sql.execute(
        "UPDATE trueup.figures_cache SET expires_at = CASE WHEN name = ANY ($1) THEN now() ELSE 'infinity' END", expired
    )
    connection = await stack.connect()
    async with connection.transaction():
        await connection.execute("SELECT trueup.cached_figures()")
        return await connection.fetchval("""
            SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE oid = 'trueup.workspaces'::regclass
                OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'trueup.workspaces'::regclass)
        """)


async def test_only_the_totals_read_every_workspace_and_they_are_kept_for_a_minute(stack):
    """The rows do not lie in the order of their syncs, which tempts the planner to read all and sort them."""
    await stack.sql.execute(f"""
        INSERT INTO trueup.workspaces (workspace_id, customer_id, plan, reason, synced_at, subscriptions)
        SELECT n, 'cus_' || n, 'team', 'subscribed', now() - n * 7919 % 1800 * interval '1 second', '[]'
        FROM generate_series(1, {WORKSPACES}) AS n;
        INSERT INTO trueup.listing (listed_at) VALUES (now());
        ANALYZE trueup.workspaces
    """)
    assert await rows_read(stack, []) == 0
    assert 0 < await rows_read(stack, ["figures"]) < 100
    assert await rows_read(stack, ["totals"]) >= WORKSPACES
    assert await stack.sql.fetchval(
        "SELECT expires_at - computed_at >= interval '1 minute' FROM trueup.figures_cache WHERE name = 'totals'"
    )
