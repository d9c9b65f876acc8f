-- enforce_limit, stop_enforcing_limit and restore_limits. They run with the caller's rights, and those that may parse a
-- condition with the caller's search path too.

-- Drops whatever is left of these guards. One whose table was dropped leaves a function, and perhaps a sequence.
CREATE OR REPLACE FUNCTION trueup.drop_guards(guards name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    doomed name;
    part regprocedure;
BEGIN
    PERFORM trueup.lock_tables(array_agg(relation), array_agg(resource))
    FROM trueup.known_guards WHERE guard = ANY (guards) HAVING count(*) > 0;
    FOREACH doomed IN ARRAY guards LOOP
        FOR part IN
            SELECT oid FROM pg_proc WHERE pronamespace = 'trueup_limits'::regnamespace AND proname ^@ doomed ORDER BY pronargs
        LOOP
            EXECUTE format('DROP FUNCTION %s CASCADE', part);
        END LOOP;
        EXECUTE format('DROP VIEW IF EXISTS trueup_limits.%I', doomed);
        EXECUTE format('DROP SEQUENCE IF EXISTS trueup_limits.%I', doomed || '_writes');
    END LOOP;
END $$;

-- Forgets the guards that are remembered for a table's name, and returns whether there was any. One that has gone to
-- another name with its table stays there.
CREATE OR REPLACE FUNCTION trueup.forget_guards(in_schema name, of_table name, only_resource text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m trueup.guard_fates;
BEGIN
    FOR m IN
        SELECT * FROM trueup.guard_fates
        WHERE (schema_name, table_name) = (in_schema, of_table) AND resource = coalesce(only_resource, resource)
    LOOP
        DELETE FROM trueup.forgettable_guards WHERE (schema_name, table_name, resource) = (in_schema, of_table, m.resource);
        IF NOT FOUND THEN
            RAISE EXCEPTION 'the guard for % on %.% belongs to role %', m.resource, in_schema, of_table, m.owner
                USING ERRCODE = 'insufficient_privilege', HINT = 'Call this as that role.';
        ELSIF m.guarded_table IS NOT NULL THEN
            PERFORM trueup.remember_guard(m.guard);
        ELSIF pg_has_role(m.owner_id, 'USAGE') THEN
            PERFORM trueup.drop_guards(ARRAY[m.guard]);
        END IF;
    END LOOP;
    RETURN FOUND;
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

-- Makes a guard in place of the one that the table has, or has lost. It takes that one's name, under which a
-- transaction with an older snapshot will look for it.
CREATE OR REPLACE FUNCTION trueup.replace_guard(
    relation regclass, workspace_column text, resource text, counted_when text, amount text, per text, pooled boolean, stamp text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id_type regtype := trueup.check_enforceable(relation, workspace_column, resource);
    guard name := (SELECT k.guard FROM trueup.known_guards AS k WHERE (k.relation, k.resource) = ($1, $3));
    lost trueup.guard_fates;
BEGIN
    SELECT * INTO lost FROM trueup.guard_fates AS m
    WHERE (m.fate, m.named_table, m.resource) = ('lost', $1, $3) AND pg_has_role(m.owner_id, 'USAGE');
    IF lost.guarded_table IS NOT NULL THEN
        -- Left there, it would count the old rows a second time in a pool.
        RAISE WARNING 'the guard for % moves to % from %, which had that name', resource, relation, lost.guarded_table
            USING HINT = 'If that table is still in use, call trueup.enforce_limit for it too.';
    END IF;
    guard := coalesce(guard, lost.guard);
    PERFORM trueup.drop_guards(ARRAY[guard]) WHERE guard IS NOT NULL;
    guard := coalesce(guard, resource || '_' || left(replace(gen_random_uuid()::text, '-', ''), 12));
    PERFORM trueup.generate_guard(guard, relation, resource, workspace_column, id_type, counted_when, amount, per, pooled, stamp);
    PERFORM trueup.remember_guard(guard);
END $$;

-- The oldest release's. Beside the one below, a call would not know which to take.
DROP FUNCTION IF EXISTS trueup.enforce_limit(regclass, text, text, text);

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

-- Guards that are lost, broken or of an earlier form.
CREATE OR REPLACE VIEW trueup.guards_to_restore AS
SELECT named_table AS relation, resource, guard, owner, owner_id, guarded_table FROM trueup.guard_fates WHERE fate = 'lost'
UNION ALL
SELECT relation, resource, guard, pg_get_userbyid(owner), owner, relation FROM trueup.known_guards AS g
WHERE guard NOT IN (SELECT guard FROM trueup.guard_fates WHERE fate = 'lost')
    AND (form < trueup.guard_form() OR EXISTS (SELECT FROM trueup.guard_fault(g)));

-- As its owner, so that the condition which that role wrote never gets the caller's rights.
CREATE OR REPLACE FUNCTION trueup.restore_guard(g trueup.guards_to_restore) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    callers_role text := current_setting('role');
    is_own boolean := g.owner = current_user;
    m trueup.remembered_guards;
    advice text;
BEGIN
    PERFORM trueup.remember_guard(g.guard);
    SELECT * INTO m FROM trueup.remembered_guards WHERE (guard, owner) = (g.guard, g.owner);
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = 'it was broken before trueup could remember it';
    END IF;
    PERFORM set_config('role', g.owner, true) WHERE NOT is_own;
    PERFORM trueup.replace_guard(g.relation, m.workspace_column, m.resource, m.counted_when, m.amount, m.per, m.pooled, m.stamp);
    PERFORM set_config('role', callers_role, true) WHERE NOT is_own;
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation THEN
    GET STACKED DIAGNOSTICS advice = PG_EXCEPTION_HINT;
    RAISE EXCEPTION 'cannot restore the guard for % on %: %',
        g.resource, g.relation, replace(SQLERRM, format('cannot enforce a limit on %s: ', g.relation), '')
    USING ERRCODE = 'invalid_parameter_value', HINT = ltrim(
        advice || trueup.or_give_up(' Call trueup.enforce_limit for the table as it is now', g.relation::text, g.resource)
    );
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
