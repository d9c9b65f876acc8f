-- Limits, enforced in the application's own transaction.
--
-- enforce_limit generates a guard in the schema trueup_limits. A guard belongs to whoever called for it, so trueup
-- needs no right on the application's tables, and cannot replace one: lock_limit and refuse_growth, which guards call,
-- must keep their shapes.

-- Takes the workspace's row in trueup.guards until commit, and returns the limit. Writing that row, unlike locking it,
-- also stops a REPEATABLE READ transaction whose snapshot is older than a rival's commit.
CREATE OR REPLACE FUNCTION trueup.lock_limit(workspace_id text, resource text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    limits jsonb;
BEGIN
    PERFORM trueup.check_workspace_id(workspace_id);
    -- One write a transaction is enough, and a COPY would otherwise leave a version of the guard for each row.
    INSERT INTO trueup.guards AS g VALUES (lock_limit.workspace_id, lock_limit.resource, pg_current_xact_id(), now())
    ON CONFLICT ON CONSTRAINT guards_pkey DO UPDATE SET written_by = excluded.written_by, written_at = now()
    WHERE (g.written_by, g.written_at) <> (excluded.written_by, now());
    -- Read after the wait for the guard, so that READ COMMITTED sees a plan that changed meanwhile.
    limits := (trueup.entitlement(workspace_id)).limits;
    IF NOT limits ? resource THEN
        RAISE EXCEPTION 'the plan catalogue has no resource %', quote_literal(resource)
            USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(limits);
    END IF;
    RETURN (limits ->> resource)::bigint;
END $$;

CREATE OR REPLACE FUNCTION trueup.refuse_growth(workspace_id text, resource text, allowed bigint, attempted bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    plan text := (trueup.entitlement(workspace_id)).effective_plan;
BEGIN
    RAISE EXCEPTION 'the % plan allows % %', plan, allowed, resource USING
        ERRCODE = 'TU001',
        DETAIL = jsonb_build_object('resource', resource, 'limit', allowed, 'plan', plan, 'attempted', attempted),
        HINT = 'Upgrade the workspace, or remove some first.';
END $$;

-- Read from the triggers themselves, so that it cannot disagree with them after a DROP TABLE or a restore.
CREATE OR REPLACE VIEW trueup.enforced_limits AS
SELECT t.tgrelid::regclass AS relation, substr(t.tgname, length('trueup_limit_') + 1) AS resource, p.proname AS guard
FROM pg_catalog.pg_trigger AS t
JOIN pg_catalog.pg_proc AS p ON p.oid = t.tgfoid AND p.pronamespace = 'trueup_limits'::regnamespace
WHERE t.tgparentid = 0 AND starts_with(t.tgname, 'trueup_limit_');

-- A NULL resource means all of the table's. Returns whether anything was enforced.
CREATE OR REPLACE FUNCTION trueup.stop_enforcing_limit(relation regclass, resource text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    guard name;
BEGIN
    FOR guard IN
        SELECT e.guard FROM trueup.enforced_limits AS e
        WHERE e.relation = stop_enforcing_limit.relation
            AND e.resource = coalesce(stop_enforcing_limit.resource, e.resource)
    LOOP
        EXECUTE format('DROP FUNCTION trueup_limits.%I() CASCADE', guard);
        EXECUTE format('DROP FUNCTION IF EXISTS trueup_limits.%I(%s)', guard, relation);
        EXECUTE format('DROP VIEW IF EXISTS trueup_limits.%I', guard);
    END LOOP;
    RETURN FOUND;
END $$;

-- Raises unless a trigger on this table can hold the limit. Returns the workspace column's type.
CREATE OR REPLACE FUNCTION trueup.check_enforceable(relation regclass, workspace_column text, resource text) RETURNS regtype
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t pg_class := (SELECT c FROM pg_class AS c WHERE c.oid = relation);
    limits jsonb := (trueup.entitlement('')).limits;
    id_type regtype;
    id_column smallint;
    problem text;
    advice text;
BEGIN
    SELECT coalesce(nullif(y.typbasetype, 0), y.oid), a.attnum INTO id_type, id_column
    FROM pg_attribute AS a JOIN pg_type AS y ON y.oid = a.atttypid
    WHERE a.attrelid = relation AND a.attname = workspace_column AND a.attnum > 0;

    IF t.relkind IS NULL OR t.relkind NOT IN ('r', 'p') OR t.relpersistence = 't' THEN
        problem := 'it is not a permanent table';
        advice := 'Name the table that holds the rows.';
    ELSIF t.relispartition THEN
        problem := 'it is a partition, and rows in the others would not be counted';
        advice := format('Name %s instead.', pg_partition_root(relation));
    ELSIF t.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation) THEN
        problem := 'other tables inherit from it, and its triggers would not fire for them';
        advice := 'Use declarative partitioning.';
    ELSIF id_type IS NULL THEN
        problem := format('it has no column %s', quote_nullable(workspace_column));
        advice := 'Give the name exactly as it is stored, without quotes.';
    ELSIF id_type <> ALL ('{text,varchar,uuid,smallint,integer,bigint}'::regtype[]) THEN
        problem := format('column %I is of type %s', workspace_column, id_type);
        advice := 'Workspace ids must be text, uuid or integers.';
    ELSIF (limits ? resource) IS NOT TRUE THEN
        problem := format('the plan catalogue has no resource %s', quote_nullable(resource));
        advice := 'Add it to the limits of every plan and run `trueup plans apply`.';
    ELSIF row_security_active(relation) THEN
        problem := format('row-level security would hide rows from the count made as role %I', current_user);
        advice := 'Call this as the owner of a table without FORCE ROW LEVEL SECURITY, or as a role with BYPASSRLS.';
    END IF;
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION 'cannot enforce a limit on %: %', relation, problem
            USING ERRCODE = 'invalid_parameter_value', HINT = advice;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indkey[0] = id_column) THEN
        RAISE WARNING 'no index on % starts with %, so each insert will read the whole table',
            relation, quote_ident(workspace_column);
    END IF;
    RETURN id_type;
END $$;

-- Runs with the caller's rights and search path, because counted_when is the caller's SQL. The view and the row
-- function are stored parsed, so they follow renames; the trigger's own text names nothing of the application's.
CREATE OR REPLACE FUNCTION trueup.enforce_limit(
    relation regclass, workspace_column text, resource text, counted_when text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id_type regtype := trueup.check_enforceable(relation, workspace_column, resource);
    guard text := resource || '_' || left(replace(gen_random_uuid()::text, '-', ''), 12);
    condition text := coalesce(counted_when, 'true') || E'\n';
    t pg_class := (SELECT c FROM pg_catalog.pg_class AS c WHERE c.oid = relation);
    fields text;
    other_relations bigint;
BEGIN
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', relation);
    PERFORM trueup.stop_enforcing_limit(relation, resource);
    EXECUTE format(
        'CREATE VIEW trueup_limits.%I AS SELECT %I::%s AS workspace_id FROM %s WHERE (%s)',
        guard, workspace_column, id_type, relation, condition
    );
    SELECT string_agg(DISTINCT format('($1).%I', a.attname), ', ') FILTER (WHERE a.attname IS NOT NULL),
           count(*) FILTER (WHERE d.refobjid <> relation)
    INTO fields, other_relations
    FROM pg_catalog.pg_rewrite AS r
    JOIN pg_catalog.pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> r.ev_class
    LEFT JOIN pg_catalog.pg_attribute AS a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
    WHERE r.ev_class = format('trueup_limits.%I', guard)::regclass;
    IF other_relations > 0 THEN
        RAISE EXCEPTION 'cannot enforce a limit on %: the condition reads another table, whose changes would go unseen',
            relation USING ERRCODE = 'invalid_parameter_value', HINT = 'Use only columns of the row itself.';
    END IF;

    -- The workspace that a row counts against, if any.
    EXECUTE format(
        'CREATE FUNCTION trueup_limits.%I(%s) RETURNS SETOF %s LANGUAGE sql STABLE ROWS 1 BEGIN ATOMIC '
        'SELECT %I::%3$s FROM (SELECT %5$s) AS %6$I WHERE (%7$s); END',
        guard, relation, id_type, workspace_column, fields, t.relname, condition
    );

    -- row_security = off makes a policy added later raise an error instead of hiding rows from the count.
    --
    -- An UPDATE that moves a row between partitions fires as a DELETE and an INSERT, and must not count as growth.
    -- So the BEFORE UPDATE trigger notes the row's address, the BEFORE DELETE trigger finds that same address, and it
    -- leaves a pass for the workspace, which the INSERT then uses up instead of being counted.
    EXECUTE format($function$
        CREATE FUNCTION trueup_limits.%1$I() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
        SET search_path = pg_catalog, pg_temp SET row_security = off AS $guard$
        DECLARE
            was %2$s;
            target %2$s;
            allowed bigint;
            attempted bigint;
            passes jsonb := coalesce(nullif(current_setting(%4$L, true), ''), '{}');
        BEGIN
            IF TG_OP <> 'INSERT' THEN
                SELECT * INTO was FROM trueup_limits.%1$I(OLD);
            END IF;
            IF TG_OP = 'DELETE' THEN
                IF current_setting(%5$L, true) = concat(TG_RELID, OLD.ctid) THEN
                    passes := passes || jsonb_build_object(was, coalesce((passes ->> was::text)::integer, 0) + 1);
                    PERFORM set_config(%4$L, passes::text, true), set_config(%5$L, '', true);
                END IF;
                RETURN OLD;
            END IF;
            SELECT * INTO target FROM trueup_limits.%1$I(NEW);
            IF TG_WHEN = 'BEFORE' THEN
                PERFORM set_config(%5$L, CASE WHEN target = was THEN concat(TG_RELID, OLD.ctid) ELSE '' END, true);
            ELSIF TG_OP = 'INSERT' AND (passes ->> target::text)::integer > 0 THEN
                passes := passes || jsonb_build_object(target, (passes ->> target::text)::integer - 1);
                PERFORM set_config(%4$L, passes::text, true);
            ELSIF target IS NOT NULL AND target IS DISTINCT FROM was THEN
                allowed := trueup.lock_limit(target::text, %3$L);
                IF allowed IS NOT NULL THEN
                    SELECT count(*) INTO attempted FROM trueup_limits.%1$I WHERE workspace_id = target;
                    IF attempted > allowed THEN
                        PERFORM trueup.refuse_growth(target::text, %3$L, allowed, attempted);
                    END IF;
                END IF;
            END IF;
            RETURN NEW;
        END $guard$
    $function$, guard, id_type, resource, 'trueup.passes_' || md5(guard), 'trueup.edited_' || md5(guard));
    EXECUTE format('REVOKE ALL ON FUNCTION trueup_limits.%1$I(), trueup_limits.%1$I(%2$s) FROM PUBLIC', guard, relation);

    -- AFTER, so that it sees what an upsert or another trigger really did; per row, so that partitions inherit it.
    EXECUTE format(
        'CREATE TRIGGER %I AFTER INSERT OR UPDATE ON %s FOR EACH ROW EXECUTE FUNCTION trueup_limits.%I()',
        'trueup_limit_' || resource, relation, guard
    );
    IF t.relkind = 'p' THEN
        EXECUTE format(
            'CREATE TRIGGER %I BEFORE UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION trueup_limits.%I()',
            'trueup_move_' || resource, relation, guard
        );
    END IF;
END $$;
