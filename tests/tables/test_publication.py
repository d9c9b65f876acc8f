"""Change capture publishes every table, and Postgres then refuses to change one whose rows it cannot identify."""

from tables import migrate
from tests.harness import PAYING

UNIDENTIFIED = """
    SELECT oid::regclass::text FROM pg_class AS c
    WHERE relnamespace::regnamespace::text IN ('trueup', 'trueup_limits') AND relkind IN ('r', 'p')
        AND relreplident <> 'f' AND NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
                AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        )
"""
CATALOGUE = '[plans.free]\n[plans.{}]\nprices = ["price_team_monthly"]'


async def test_every_table_has_a_replica_identity(stack):
    assert await stack.sql.fetch(UNIDENTIFIED) == []


async def test_installing_changing_the_catalogue_and_erasing_work_under_a_publication(bare_stack, postgres):
    stack = bare_stack
    superuser = await stack.connect(postgres.superuser_url.removesuffix("trueup") + stack.url.rpartition("/")[2])
    await superuser.execute("CREATE PUBLICATION cdc FOR ALL TABLES")
    await migrate.migrate(stack.db)
    await stack.apply(CATALOGUE.format("team"))
    await stack.store("w", PAYING)
    await stack.apply(CATALOGUE.format("business"), force=True)
    assert await stack.plan("w") == ("business", "subscribed")
    assert await stack.sql.fetchval("SELECT trueup.forget_workspace('w')")
