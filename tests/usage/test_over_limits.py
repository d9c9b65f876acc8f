"""Who is over their limits? tests/invariants/listing.py follows one workspace through time."""

from decimal import Decimal

import asyncpg
import pytest

from tests.console.support import CATALOGUE
from tests.customers import new_world


async def listed(sql, share=1):
    rows = await sql.fetch("SELECT workspace_id, name, used, included FROM trueup.over_limits($1)", Decimal(str(share)))
    return sorted(map(tuple, rows))


@pytest.fixture
async def sql(stack):
    await stack.apply(CATALOGUE)
    return stack.sql


async def test_a_reader_finds_workspaces_that_trueup_has_never_heard_of(stack, sql):
    owner, url = await stack.role("migrations")
    await sql.execute(f"GRANT CREATE ON SCHEMA public TO {owner}")
    await (await stack.connect(url)).execute("""
        CREATE TABLE projects (w text, archived boolean DEFAULT false);
        INSERT INTO projects SELECT unnest('{old,old,old,old,full,full,full,payer,payer,payer,payer}'::text[]);
        INSERT INTO projects VALUES ('near'), ('near');
        INSERT INTO projects VALUES ('near', true), (NULL, false), (NULL, false), (NULL, false);
        SELECT trueup.enforce_limit('projects', 'w', 'projects', 'NOT archived'), trueup.consume('busy', 'tokens', 90);
    """)
    await stack.store("payer", ("active", "price_team_monthly"))
    reader = await stack.connect((await stack.role("reader"))[1])
    over = [("full", "projects", 3, 3), ("old", "projects", 4, 3)]
    assert await listed(reader) == over
    assert await listed(reader, 0.6) == sorted([*over, ("busy", "tokens", 90, 100), ("near", "projects", 2, 3)])
    assert await reader.fetchval("SELECT count(*) FROM trueup.over_limits()") == 2

    await stack.age("payer", hours=73)
    assert ("payer", "projects", 4, 3) in await listed(reader)
    for share in (None, -1):
        with pytest.raises(asyncpg.InvalidParameterValueError, match="from 0 up"):
            await reader.fetch("SELECT * FROM trueup.over_limits($1)", share)


@pytest.mark.parametrize("kind", ["text", "bigint", "uuid", 'text COLLATE "C"'])
async def test_each_is_listed_once_however_many_steps_it_takes(sql, kind):
    as_id = "md5(n::text)::uuid" if kind == "uuid" else "n"
    await sql.execute(f"""
        CREATE TABLE projects (w {kind}); CREATE INDEX ON projects (w);
        INSERT INTO projects SELECT {as_id}
        FROM generate_series(1, 12000) AS n, generate_series(1, 1 + 2 * (n % 7 = 0)::int);
        SELECT trueup.enforce_limit('projects', 'w', 'projects');
    """)
    full = await sql.fetch("SELECT w::text FROM projects GROUP BY w HAVING count(*) = 3")
    assert [row[0] for row in await listed(sql)] == sorted(row[0] for row in full)


async def test_a_pool_is_added_up_and_a_limit_for_each_parent_is_not(sql):
    await sql.execute("""
        CREATE TABLE members (w text); CREATE TABLE invitations (w integer);
        CREATE TABLE projects (w text, folder integer);
        INSERT INTO members SELECT unnest('{1,1,2,3,3,3,4,4}'::text[]);
        INSERT INTO invitations SELECT unnest('{1,1,2,2,3,5,5,5}'::integer[]);
        INSERT INTO projects VALUES ('1', 1), ('1', 2), ('1', 3), ('2', 1), ('2', 2), ('2', 2), ('2', 2);
        SELECT trueup.enforce_limit(t, 'w', 'members', pooled => true)
        FROM unnest('{members,invitations}'::regclass[]) AS t;
        SELECT trueup.enforce_limit('projects', 'w', 'projects', per => 'folder');
    """)
    members = [(w, "members", used, 3) for w, used in (("1", 4), ("2", 3), ("3", 4), ("5", 3))]
    assert await listed(sql) == sorted([*members, ("2", "projects", 3, 3)])


async def test_a_new_catalogue_counts_before_its_rows_are_rewritten(stack, sql):
    await stack.store("w", ("active", "price_team_monthly"))
    await sql.execute("SELECT trueup.consume('w', 'tokens', 500)")
    await stack.apply(CATALOGUE.replace("price_team_monthly", "price_other"), force=True)
    assert await listed(sql) == [("w", "tokens", 500, 100)]


async def test_a_window_that_is_over_does_not_count_and_one_that_comes_back_does(stack):
    world = await new_world(stack, CATALOGUE)
    w = await world.customer()
    await w.call("start_trial", "team")
    await w.drain("tokens")
    await world.wait(days=20)
    assert await listed(world.sql) == []
    await w.consume(1, quota="tokens")
    await world.sql.execute("SELECT trueup.extend_trial('w', '7 days', 'why')")
    assert await listed(world.sql) == [("w", "tokens", 10_000, 10_000)]


async def test_a_broken_guard_hides_no_other_and_an_old_one_says_what_to_do(sql):
    await sql.execute("""
        CREATE TABLE members (w text); CREATE TABLE projects (w text);
        INSERT INTO members VALUES ('w'), ('w'), ('w'); INSERT INTO projects TABLE members;
        SELECT trueup.enforce_limit('members', 'w', 'members'), trueup.enforce_limit('projects', 'w', 'projects');
        ALTER TABLE members DROP w CASCADE;
    """)
    assert await listed(sql) == [("w", "projects", 3, 3)]
    guard = await sql.fetchval("SELECT guard FROM trueup.known_guards WHERE resource = 'projects'")
    await sql.execute(f"DROP FUNCTION trueup_limits.{guard}_list")
    with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError, match="restore_limits"):
        await listed(sql)
