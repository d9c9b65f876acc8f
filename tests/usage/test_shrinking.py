"""Whoever is over a limit must be able to get under it, and a delete is never refused."""

import pytest

from tests.usage.support import over_limit, table, used

FOLDERS = "CREATE TABLE folders (id integer PRIMARY KEY); INSERT INTO folders SELECT generate_series(0, 4);"
PER_FOLDER = "SELECT trueup.enforce_limit('tasks', 'w', 'tasks', per => 'folder_id');"
TWO_IN_EACH = "INSERT INTO tasks (w, folder_id) SELECT 'w', n / 2 FROM generate_series(2, 9) AS n;"


@pytest.mark.parametrize("action", ["SET NULL", "SET DEFAULT"])
@pytest.mark.parametrize("deferred", ["", "DEFERRABLE INITIALLY DEFERRED"])
async def test_a_folder_can_be_deleted_though_its_tasks_pile_up_elsewhere(stack, partitioned, action, deferred):
    sql = await stack.connect()
    columns = f"w text, folder_id integer DEFAULT 0 REFERENCES folders ON DELETE {action} {deferred}"
    await sql.execute(FOLDERS + table("tasks", columns, partitioned) + PER_FOLDER + TWO_IN_EACH)
    await sql.execute("DELETE FROM folders WHERE id = 1")
    await sql.execute("DELETE FROM folders WHERE id IN (2, 3)")
    assert await used(sql, "tasks") == 6

    pile = "NULL" if action == "SET NULL" else "0"
    for by_hand in (f"UPDATE tasks SET folder_id = {pile}", f"INSERT INTO tasks (w, folder_id) VALUES ('w', {pile})"):
        with over_limit():
            await sql.execute(f"INSERT INTO folders VALUES (9); DELETE FROM folders WHERE id = 9; {by_hand}")


async def test_nor_is_a_delete_refused_that_makes_rows_count(stack, partitioned):
    columns = "w text, folder_id integer REFERENCES folders ON DELETE SET NULL"
    await stack.sql.execute(
        FOLDERS + table("tasks", columns, partitioned) + TWO_IN_EACH + "ALTER TABLE tasks RENAME TO projects;"
        "SELECT trueup.enforce_limit('projects', 'w', 'projects', 'folder_id IS NULL')"
    )
    await stack.sql.execute("DELETE FROM folders")
    assert await used(stack.sql, "projects") == 8


@pytest.fixture
async def files(stack, partitioned):
    """300 bytes of 100."""
    await stack.sql.execute(
        table("files", "w text, name text, bytes bigint", partitioned) + "CREATE UNIQUE INDEX ON files (name, region);"
        "INSERT INTO files VALUES ('w', 'a', 200), ('w', 'b', 100);"
        "SELECT trueup.enforce_limit('files', 'w', 'storage', amount => 'bytes')"
    )
    return await stack.connect()


WRITES = {
    "upsert": "INSERT INTO files VALUES {} ON CONFLICT (name, region) DO UPDATE SET bytes = excluded.bytes",
    "merge": "MERGE INTO files USING (VALUES {}) AS given (w, name, bytes) ON files.name = given.name "
    "WHEN MATCHED THEN UPDATE SET bytes = given.bytes WHEN NOT MATCHED THEN INSERT VALUES (w, name, bytes)",
    "replace": "WITH gone AS (DELETE FROM files WHERE name = 'a' RETURNING 1) "
    "INSERT INTO files SELECT * FROM (VALUES {}) AS given WHERE EXISTS (TABLE gone)",
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("added", "total"), [(20, 170), (150, 300), (151, None)])
async def test_a_statement_is_judged_by_its_net_effect(files, write, order, added, total):
    statement = WRITES[write].format(", ".join(["('w', 'a', 50)", f"('w', 'c', {added})"][::order]))
    if total:
        await files.execute(statement)
    else:
        with over_limit(attempted=301):
            await files.execute(statement)
    assert await used(files, "storage") == (total or 300)


async def test_room_that_an_earlier_statement_made_lets_nothing_in_over_the_limit(files):
    with over_limit(attempted=151):
        await files.execute("UPDATE files SET bytes = 50 WHERE name = 'a'; INSERT INTO files VALUES ('w', 'c', 1)")
