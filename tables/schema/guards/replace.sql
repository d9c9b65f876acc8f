-- Dropping, replacing and restoring guards, with the caller's rights.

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
