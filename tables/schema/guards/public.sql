-- Enforcing limits. docs/sql.md describes each function, and the view trueup.enforced_limits, which known.sql defines.
--
-- Those that change guards run with the caller's rights, and those that may parse a condition with the caller's search
-- path too.

CREATE OR REPLACE FUNCTION trueup.enforce_limit(
    relation regclass, workspace_column text, resource text, counted_when text DEFAULT NULL,
    amount text DEFAULT NULL, per text DEFAULT NULL, pooled boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    g trueup.known_guards;
    is_locked boolean;
BEGIN
    -- The second look is for a rival that made the same call while we waited.
    FOREACH is_locked IN ARRAY ARRAY[false, true] LOOP
        SELECT * INTO g FROM trueup.known_guards AS k WHERE (k.relation, k.resource) = ($1, $3);
        -- Naming a renamed table says that the guard is to stay with it, whatever has its old name now.
        DELETE FROM trueup.forgettable_guards
        WHERE guard = g.guard AND guard IN (SELECT m.guard FROM trueup.guard_fates AS m WHERE fate = 'lost');
        IF g.form = trueup.guard_form() AND g.stamp = trueup.stamp(workspace_column, counted_when, amount, per, pooled, g.view)
            AND NOT EXISTS (SELECT FROM trueup.guard_fault(g))
        THEN
            PERFORM trueup.remember_guard(guard) FROM trueup.guards_to_remember WHERE guard = g.guard AND is_behind;
            RETURN;
        ELSIF NOT is_locked THEN
            PERFORM trueup.check_enforceable(relation, workspace_column, resource);
            PERFORM trueup.lock_tables(ARRAY[relation], array_remove(ARRAY[g.resource], NULL));
        END IF;
    END LOOP;
    PERFORM trueup.replace_guard(relation, workspace_column, resource, counted_when, amount, per, pooled, NULL);
END $$;

-- A NULL resource means all of the table's. Returns whether there was any guard, working or lost.
CREATE OR REPLACE FUNCTION trueup.stop_enforcing_limit(relation regclass, resource text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guards name[] := ARRAY(
        SELECT k.guard FROM trueup.known_guards AS k WHERE k.relation = $1 AND k.resource = coalesce($2, k.resource)
    );
    -- Taking a guard off the old table of a rebuild does not give up the new one's.
    forgotten name[] := ARRAY(SELECT guard FROM trueup.guard_fates WHERE guard = ANY (guards) AND fate <> 'lost');
    was_lost boolean;
BEGIN
    PERFORM trueup.drop_guards(guards);
    DELETE FROM trueup.forgettable_guards AS m WHERE m.guard = ANY (forgotten) AND NOT EXISTS (
        SELECT FROM trueup.known_guards AS k
        WHERE (k.schema_name, k.table_name, k.resource) = (m.schema_name, m.table_name, m.resource)
    );
    SELECT trueup.forget_guards(nspname, relname, resource) INTO was_lost
    FROM pg_class AS t JOIN pg_namespace AS n ON n.oid = relnamespace WHERE t.oid = relation;
    RETURN guards <> '{}' OR was_lost IS TRUE;
END $$;

-- Postgres takes this one for a name in quotes. The table may have been dropped.
CREATE OR REPLACE FUNCTION trueup.stop_enforcing_limit(relation text, resource text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    dropped record;
BEGIN
    IF to_regclass(relation) IS NULL THEN
        SELECT schema_name, table_name INTO dropped FROM trueup.remembered_guards
        WHERE parse_ident(relation) = ARRAY[schema_name, table_name]::text[] COLLATE "default"
            OR (parse_ident(relation) = ARRAY[table_name]::text[] COLLATE "default" AND schema_name = ANY (current_schemas(false)))
        ORDER BY array_position(current_schemas(false), schema_name) LIMIT 1;
        IF FOUND THEN
            RETURN trueup.forget_guards(dropped.schema_name, dropped.table_name, resource);
        END IF;
    END IF;
    RETURN trueup.stop_enforcing_limit(relation::regclass, resource);
END $$;

-- Returns how many guards it made again.
CREATE OR REPLACE FUNCTION trueup.restore_limits() RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    g trueup.guards_to_restore;
    restored integer := 0;
BEGIN
    PERFORM trueup.follow_guards(only_behind => true);
    PERFORM trueup.lock_tables(array_agg(t), array_agg(DISTINCT resource))
    FROM trueup.guards_to_restore, unnest(ARRAY[relation, guarded_table]) AS t
    WHERE pg_has_role(owner_id, 'MEMBER') AND has_table_privilege(t, 'UPDATE') HAVING count(*) > 0;
    FOR g IN SELECT * FROM trueup.guards_to_restore ORDER BY relation::text, resource LOOP
        IF pg_has_role(g.owner_id, 'MEMBER') THEN
            PERFORM trueup.restore_guard(g);
            restored := restored + 1;
        ELSE
            RAISE WARNING 'the guard for % on % needs restoring, and belongs to role %', g.resource, g.relation, g.owner
                USING HINT = 'Run SELECT trueup.restore_limits() as that role, or call trueup.enforce_limit for the table.';
        END IF;
    END LOOP;
    RETURN restored;
END $$;

-- The row is what suspends. The setting only spares other transactions the look for one.
CREATE OR REPLACE FUNCTION trueup.suspend_limits() RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO trueup.suspensions VALUES (pg_current_xact_id(), now()) ON CONFLICT DO NOTHING;
    SELECT set_config('trueup.may_be_suspended', 'on', true) = 'on';
$$;

CREATE OR REPLACE FUNCTION trueup.lock_limit(workspace_id text, resource text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN trueup.take_limit(workspace_id, resource, true);
END $$;
