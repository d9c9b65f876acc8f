-- Generating a guard. It is made in the schema trueup_limits and belongs to whoever called for it, so trueup needs no
-- right on the application's tables. For a guard named G:
--
--   view G            the rows that count: workspace_id, amount and, with `per`, parent
--   G_row(row)        the same for one row, with ids as text
--   G_count(.., row)  a workspace's total for each parent. The last argument is never given: its type records the
--                     table, and its name whether the guard is pooled. A comment in it has the guard's form and stamp
--   G_list(after, n)  the next n workspaces, in the order of their column, each with its greatest total
--   G()               the function of the triggers, which triggers.sql writes, with what they need
--
-- The view and G_row are stored parsed, so they follow renames. The other texts name nothing of the application's.

CREATE OR REPLACE FUNCTION trueup.cannot_enforce(relation regclass, problem text, advice text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'cannot enforce a limit on %: %', relation, problem
        USING ERRCODE = 'invalid_parameter_value', HINT = advice;
END $$;

-- The column's type, under any domain, if that is among those `allowed`.
CREATE OR REPLACE FUNCTION trueup.column_type(relation regclass, column_name text, allowed regtype[], advice text)
RETURNS regtype LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    y pg_type;
BEGIN
    SELECT base.* INTO y FROM pg_attribute AS a
    JOIN pg_type AS own ON own.oid = a.atttypid JOIN pg_type AS base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
    WHERE a.attrelid = relation AND a.attname = column_name AND a.attnum > 0;
    IF NOT FOUND THEN
        PERFORM trueup.cannot_enforce(
            relation, format('it has no column %s', quote_nullable(column_name)),
            'Give the name exactly as it is stored, without quotes.'
        );
    ELSIF (CASE y.typtype WHEN 'e' THEN 'anyenum'::regtype ELSE y.oid::regtype END) <> ALL (allowed) THEN
        PERFORM trueup.cannot_enforce(relation, format('column %I is of type %s', column_name, y.oid::regtype), advice);
    END IF;
    RETURN y.oid;
END $$;

CREATE OR REPLACE FUNCTION trueup.row_security_advice(relation regclass, role name) RETURNS text LANGUAGE sql STABLE RETURN (
    SELECT CASE
        WHEN pg_has_role(role, relowner, 'USAGE') THEN format('Run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', relation)
        ELSE format('Guard it as its owner, %s', relowner::regrole)
    END || format(', or have a superuser run ALTER ROLE %I BYPASSRLS', role)
    FROM pg_catalog.pg_class WHERE oid = relation
);

-- Raises unless a trigger on this table can hold the limit. Returns the workspace column's type.
CREATE OR REPLACE FUNCTION trueup.check_enforceable(relation regclass, workspace_column text, resource text) RETURNS regtype
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t pg_class := (SELECT c FROM pg_class AS c WHERE c.oid = relation);
    problem text;
    advice text;
BEGIN
    IF t.relkind IS NULL OR t.relkind NOT IN ('r', 'p') OR t.relpersistence = 't' THEN
        problem := 'it is not a permanent table';
        advice := 'Name the table that holds the rows.';
    ELSIF t.relispartition THEN
        problem := 'it is a partition, and rows in the others would not be counted';
        advice := format('Name %s instead.', pg_partition_root(relation));
    ELSIF t.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation) THEN
        problem := 'other tables inherit from it, and its triggers would not fire for them';
        advice := 'Use declarative partitioning.';
    ELSIF ((trueup.entitlement('')).limits ? resource) IS NOT TRUE THEN
        problem := format('the plan catalogue has no resource %s', quote_nullable(resource));
        advice := 'Add it to the limits of every plan and run `trueup plans apply`. A quota is counted by trueup.consume.';
    ELSIF row_security_active(relation) THEN
        problem := format('row-level security would hide rows from the count made as role %I', current_user);
        advice := trueup.row_security_advice(relation, current_user) || '.';
    END IF;
    PERFORM trueup.cannot_enforce(relation, problem, advice) WHERE problem IS NOT NULL;
    RETURN trueup.column_type(
        relation, workspace_column, '{text,varchar,uuid,int2,int4,int8}', 'Workspace ids must be text, uuid or integers.'
    );
END $$;

-- Looks at the resource's guards on other tables.
CREATE OR REPLACE FUNCTION trueup.check_pool(relation regclass, resource text, pooled boolean, has_per boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other record;
BEGIN
    FOR other IN
        SELECT e.relation, c.pooled IS TRUE AS pooled,
               EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.view AND attname = 'parent') AS has_per
        FROM trueup.enforced_limits AS e LEFT JOIN trueup.guard_counts AS c USING (guard)
        WHERE e.resource = $2 AND e.relation <> $1
    LOOP
        IF NOT (pooled AND other.pooled) THEN
            RAISE WARNING '% and % both have a guard for %, and each gets the whole limit', relation, other.relation, resource
                USING HINT = 'To count them together, give both pooled => true.';
        ELSIF has_per <> other.has_per THEN
            PERFORM trueup.cannot_enforce(
                relation, format('it is pooled with %s, and only one of them has `per`', other.relation),
                'Give it to all of a pool or to none. To change that, stop enforcing on all of them first.'
            );
        END IF;
    END LOOP;
END $$;

-- row_security = off makes a policy added later raise an error instead of hiding rows from the count. An id that
-- another table of the pool holds may not fit this one's column, and then counts nothing here. A few parents are
-- looked up one by one, and many in one pass over the workspace. Sequential scans are off because a session keeps its
-- plan, and one made while the table was small must survive its growth.
CREATE OR REPLACE FUNCTION trueup.write_count(guard text, relation regclass, pooled boolean, has_per boolean, stamp text)
RETURNS text LANGUAGE sql STABLE RETURN format($function$
    CREATE FUNCTION trueup_limits."%1$s_count"(workspace text, parents text[], %2$s %3$s DEFAULT NULL)
    RETURNS TABLE (parent text, total numeric) LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET enable_seqscan = off AS $guard$
    -- form %6$s, stamp %7$s
    DECLARE
        wanted trueup_limits.%1$I;
    BEGIN
        BEGIN
            wanted.workspace_id := workspace;
        EXCEPTION WHEN data_exception THEN
            RETURN;
        END;
        IF wanted.workspace_id::text = workspace COLLATE "default" THEN
            %4$s
        END IF;
    END $guard$;
    REVOKE ALL ON FUNCTION trueup_limits."%1$s_count" FROM PUBLIC;
    GRANT EXECUTE ON FUNCTION trueup_limits."%1$s_count" TO %5$s
$function$,
    guard, CASE WHEN pooled THEN 'pooled' ELSE 'alone' END, relation,
    format(CASE WHEN NOT has_per THEN 'RETURN QUERY SELECT NULL::text, %1$s;' ELSE $by_parent$
            IF parents IS NULL OR cardinality(parents) > 8 THEN
                RETURN QUERY SELECT g.parent::text, %1$s GROUP BY g.parent
                HAVING parents IS NULL OR g.parent::text COLLATE "default" IN (SELECT unnest(parents))
                    OR (g.parent IS NULL AND array_position(parents, NULL) IS NOT NULL);
                RETURN;
            END IF;
            FOREACH parent IN ARRAY parents LOOP
                BEGIN
                    wanted.parent := parent;
                EXCEPTION WHEN data_exception THEN
                    CONTINUE;
                END;
                IF parent IS NULL THEN
                    RETURN QUERY SELECT NULL::text, %1$s AND g.parent IS NULL;
                ELSE
                    RETURN QUERY SELECT wanted.parent::text, %1$s AND g.parent = wanted.parent;
                END IF;
            END LOOP;$by_parent$
    END, format('sum(g.amount)::numeric FROM trueup_limits.%I AS g WHERE g.workspace_id = wanted.workspace_id', guard)),
    trueup.owner(), trueup.guard_form(), stamp
);

-- For over_limits, which has no other way to learn of a workspace that trueup has never heard of.
CREATE OR REPLACE FUNCTION trueup.write_list(guard text, has_per boolean) RETURNS text LANGUAGE sql STABLE RETURN format($function$
    CREATE FUNCTION trueup_limits."%1$s_list"(after text, cap integer) RETURNS TABLE (workspace text, total numeric)
    LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET enable_seqscan = off SET plan_cache_mode = force_custom_plan AS $guard$
    DECLARE
        last trueup_limits.%1$I;
    BEGIN
        last.workspace_id := after;
        RETURN QUERY SELECT t.id::text COLLATE "default", max(t.total) FROM (
            SELECT g.workspace_id, sum(g.amount)::numeric FROM trueup_limits.%1$I AS g
            WHERE g.workspace_id > last.workspace_id OR (after IS NULL AND g.workspace_id IS NOT NULL)
            GROUP BY g.workspace_id%2$s ORDER BY g.workspace_id
        ) AS t (id, total)
        GROUP BY t.id ORDER BY t.id LIMIT cap;
    END $guard$;
    REVOKE ALL ON FUNCTION trueup_limits."%1$s_list" FROM PUBLIC;
    GRANT EXECUTE ON FUNCTION trueup_limits."%1$s_list" TO %3$s
$function$, guard, CASE WHEN has_per THEN ', g.parent' END, trueup.owner());

-- Tells a repeated call of enforce_limit without parsing its condition, which would lock the table. After a column has
-- been renamed the same words may mean another, so the columns' present names are part of it.
CREATE OR REPLACE FUNCTION trueup.stamp(
    workspace_column text, counted_when text, amount text, per text, pooled boolean, view oid
) RETURNS text LANGUAGE sql STABLE RETURN left(encode(sha256(convert_to(
    ROW(workspace_column, counted_when, amount, per, pooled IS TRUE, trueup.columns_used(view))::text, 'UTF8'
)), 'hex'), 32);

-- Runs with the caller's rights and search path, because counted_when is the caller's SQL. A guard that is being
-- restored keeps its `stamp`.
CREATE OR REPLACE FUNCTION trueup.generate_guard(
    guard text, relation regclass, resource text, workspace_column text, id_type regtype, counted_when text,
    amount text, per text, pooled boolean, stamp text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    condition text := coalesce(counted_when, 'true') || E'\n';
    t pg_class := (SELECT c FROM pg_catalog.pg_class AS c WHERE c.oid = relation);
    weight text := '1';
    parent text;
    fields text;
    other_relations bigint;
BEGIN
    IF amount IS NOT NULL THEN
        PERFORM trueup.column_type(relation, amount, '{int2,int4,int8}', 'Amounts must be integers, in the limit''s unit.');
        weight := format('greatest(%I, 0)', amount); -- A negative row would lift the limit.
    END IF;
    IF per IS NOT NULL THEN
        -- Parents travel as text, which no session's settings change for these types.
        parent := format('%I::%s', per, trueup.column_type(
            relation, per, '{text,varchar,uuid,int2,int4,int8,bool,anyenum}', 'Use text, uuid, an integer or an enum.'
        ));
    END IF;
    PERFORM trueup.check_pool(relation, resource, pooled IS TRUE, per IS NOT NULL);
    IF NOT EXISTS (
        SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
        WHERE indrelid = relation AND attname = workspace_column
    ) THEN
        RAISE WARNING 'no index on % starts with %, so each insert will read the whole table',
            relation, quote_ident(workspace_column);
    END IF;
    EXECUTE format(
        'CREATE VIEW trueup_limits.%I AS SELECT %I::%s AS workspace_id, %s AS amount%s FROM %s WHERE (%s)',
        guard, workspace_column, id_type, weight, ', ' || parent || ' AS parent', relation, condition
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
        PERFORM trueup.cannot_enforce(
            relation, 'the condition reads another table, whose changes would go unseen', 'Use only columns of the row itself.'
        );
    END IF;

    -- The argument has a name because pg_dump would otherwise write a text that cannot be restored.
    EXECUTE format($function$
        CREATE FUNCTION trueup_limits.%1$I(given %2$s) RETURNS TABLE (workspace text, parent text, amount bigint)
        LANGUAGE sql STABLE ROWS 1 BEGIN ATOMIC
            SELECT %3$I::text COLLATE "C", %4$s::text COLLATE "C", %5$s::bigint FROM (SELECT %6$s) AS %7$I
            WHERE %3$I IS NOT NULL AND (%8$s);
        END;
        REVOKE ALL ON FUNCTION trueup_limits.%1$I FROM PUBLIC
    $function$, guard || '_row', relation, workspace_column, coalesce(parent, 'NULL'), weight, fields, t.relname, condition);
    stamp := coalesce(stamp, trueup.stamp(
        workspace_column, counted_when, amount, per, pooled, format('trueup_limits.%I', guard)::regclass
    ));
    EXECUTE trueup.write_count(guard, relation, pooled, per IS NOT NULL, stamp);
    EXECUTE trueup.write_list(guard, per IS NOT NULL);
    PERFORM trueup.add_triggers(guard, relation, resource, pooled, workspace_column, id_type, per);
END $$;
