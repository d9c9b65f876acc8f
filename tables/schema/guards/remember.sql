-- Remembering guards, from enforce_limit until stop_enforcing_limit.
--
-- restore_limits runs a remembered condition, so nobody may write one: it is only ever copied from a guard that exists,
-- together with that guard's owner, as whom alone it is made again.

-- What has become of each. `named_table` is the table that has the remembered name now, and `guarded_table` the one
-- that the guard is on. They differ in the middle of a rebuild, when the names are swapped and the old table is still
-- there: that guard is lost, and not renamed.
CREATE OR REPLACE VIEW trueup.guard_fates AS
SELECT
    CASE
        WHEN (t.oid, m.resource) IN (SELECT relation::oid, resource FROM trueup.known_guards) THEN 'kept'
        WHEN t.oid IS NOT NULL THEN 'lost'
        WHEN k.guard IS NOT NULL THEN 'renamed'
        ELSE 'table dropped'
    END AS fate,
    t.oid::regclass AS named_table,
    k.relation AS guarded_table,
    (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = m.owner) AS owner_id,
    m.*
FROM trueup.remembered_guards AS m
LEFT JOIN pg_catalog.pg_namespace AS n ON n.nspname = m.schema_name
LEFT JOIN pg_catalog.pg_class AS t ON (t.relname, t.relnamespace) = (m.table_name, n.oid) AND t.relkind IN ('r', 'p')
LEFT JOIN trueup.known_guards AS k ON k.guard = m.guard;

-- Those that the reader may forget, by deleting them here: its own, those of its tables, and those whose owner is gone.
CREATE OR REPLACE VIEW trueup.forgettable_guards AS
SELECT schema_name, table_name, resource, guard FROM trueup.remembered_guards AS m
WHERE pg_has_role(trueup.owner(), 'USAGE')
    OR NOT EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = m.owner AND NOT pg_has_role(oid, 'USAGE'))
    OR EXISTS (
        SELECT FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace
        WHERE (nspname, relname) = (m.schema_name, m.table_name) AND pg_has_role(relowner, 'USAGE')
    );

-- Those that can be remembered as they are now, and whether what is remembered is plainly behind. Any role that makes
-- guards can make a thing that looks like one, so it must be that of a role which could guard the table.
CREATE OR REPLACE VIEW trueup.guards_to_remember AS
SELECT NOT EXISTS (
    SELECT FROM trueup.remembered_guards AS m
    WHERE (m.schema_name, m.table_name, m.resource, m.guard, m.owner, m.columns)
        = (k.schema_name, k.table_name, k.resource, k.guard, pg_get_userbyid(k.owner), trueup.columns_used(k.view))
) AS is_behind, k.*
FROM trueup.known_guards AS k
WHERE k.view IS NOT NULL AND has_table_privilege(k.owner::oid, k.relation::oid, 'TRIGGER')
    AND k.guard NOT IN (SELECT guard FROM trueup.guard_fates WHERE fate = 'lost');

CREATE OR REPLACE FUNCTION trueup.remember_guard(wanted name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    live trueup.remembered_guards;
BEGIN
    SELECT k.schema_name, k.table_name, k.resource, k.guard, pg_get_userbyid(k.owner), a.workspace_column, a.id_type,
           a.counted_when, a.amount, a.per, k.pooled, trueup.columns_used(k.view), k.stamp
    INTO live FROM (SELECT * FROM trueup.guards_to_remember WHERE guard = wanted OFFSET 0) AS k, trueup.guard_arguments(k.view) AS a;
    IF live.workspace_column IS NULL OR EXISTS (SELECT FROM trueup.remembered_guards AS m WHERE m = live) THEN
        RETURN;
    END IF;
    DELETE FROM trueup.remembered_guards
    WHERE guard = wanted OR (schema_name, table_name, resource) = (live.schema_name, live.table_name, live.resource);
    INSERT INTO trueup.remembered_guards VALUES (live.*) ON CONFLICT DO NOTHING; -- A rival has just done the same.
END $$;

-- Brings what is remembered up to date with renames, and takes in guards that are not remembered yet. One whose table
-- is being altered is left for the next time. With `only_behind` it locks no table unless there is something to do,
-- and misses the rename of a function or an enum's label that a condition uses.
CREATE OR REPLACE FUNCTION trueup.follow_guards(only_behind boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '50ms' AS $$
DECLARE
    wanted name;
BEGIN
    FOR wanted IN SELECT guard FROM trueup.guards_to_remember WHERE is_behind OR NOT only_behind ORDER BY guard LOOP
        BEGIN
            PERFORM trueup.remember_guard(wanted);
        EXCEPTION WHEN lock_not_available THEN
            CONTINUE;
        END;
    END LOOP;
END $$;

-- Takes in guards that have no row, as after a restore of the structure alone.
SELECT trueup.follow_guards(only_behind => true);
