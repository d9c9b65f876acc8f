-- A delete is never refused, although a foreign key's ON DELETE SET NULL or SET DEFAULT reaches a guard as an update.
--
-- Postgres does not tell a trigger that a key made the update, so the data must: this session has deleted from the table
-- that the key refers to, and the row that it referred to is gone. Such a row is an orphan. What it adds is not growth.
-- All of this runs as the guard's owner, and reads the keys when it runs, so one that is added later counts too.

-- By Postgres's statistics, which a role cannot raise without deleting. Otherwise a row could be made to look like an
-- orphan by changing its parent's key, or by naming a parent that never was while the key is deferred.
CREATE OR REPLACE FUNCTION trueup.has_deleted_from(relation oid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_stat_get_xact_tuples_deleted(relation) > 0 OR NOT current_setting('track_counts')::boolean
        OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation AND trueup.has_deleted_from(inhrelid));
END $$;

-- The table's keys that may have left orphans. Postgres repeats a key for each partition that it refers to.
CREATE OR REPLACE FUNCTION trueup.orphaning_keys(relation oid) RETURNS SETOF pg_catalog.pg_constraint LANGUAGE sql AS $$
    SELECT * FROM pg_catalog.pg_constraint AS k
    WHERE conrelid = relation AND CASE WHEN confdeltype IN ('n', 'd') THEN trueup.has_deleted_from(confrelid) END
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE oid = k.conparentid AND conrelid = relation)
$$;

CREATE OR REPLACE FUNCTION trueup.columns_set_by(key pg_catalog.pg_constraint) RETURNS name[] LANGUAGE sql STABLE RETURN ARRAY(
    SELECT attname FROM pg_catalog.pg_attribute
    WHERE attrelid = (key).conrelid AND attnum = ANY (coalesce((key).confdelsetcols, (key).conkey))
);

-- Being VOLATILE, it sees what the statement has deleted. With no lookup, the statistics alone decide.
CREATE OR REPLACE FUNCTION trueup.is_gone(lookup text, key text[]) RETURNS boolean LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    is_there boolean := false;
BEGIN
    IF lookup IS NOT NULL THEN
        EXECUTE lookup INTO is_there USING key;
    END IF;
    RETURN NOT is_there;
END $$;

-- `value` is the key of a row `s`, as an array of texts. `lookup` asks whether the row that $1 refers to exists, and is
-- NULL if the guard's owner may not see all of that table.
CREATE OR REPLACE FUNCTION trueup.key_texts(key pg_catalog.pg_constraint, OUT value text, OUT lookup text)
LANGUAGE sql STABLE AS $$
    SELECT
        format('ARRAY[%s]', string_agg(format('s.%I::text COLLATE "C"', own.attname), ', ' ORDER BY place)),
        CASE WHEN has_table_privilege(t.oid, 'SELECT') AND has_schema_privilege(t.relnamespace, 'USAGE')
            AND NOT row_security_active(t.oid)
        THEN format(
            'SELECT EXISTS (SELECT FROM %s %s WHERE %s)', CASE t.relkind WHEN 'r' THEN 'ONLY' END, t.oid::regclass,
            string_agg(format(
                '%I OPERATOR(%s.%s) $1[%s]::%s',
                other.attname, oprnamespace::regnamespace, oprname, place, format_type(own.atttypid, -1)
            ), ' AND ')
        ) END
    FROM unnest(key.conkey, key.confkey, key.conpfeqop) WITH ORDINALITY AS part (own_number, other_number, equals, place)
    JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (key.conrelid, own_number)
    JOIN pg_attribute AS other ON (other.attrelid, other.attnum) = (key.confrelid, other_number)
    JOIN pg_operator AS o ON o.oid = equals
    JOIN pg_class AS t ON t.oid = key.confrelid
    GROUP BY t.oid, t.relnamespace, t.relkind
$$;

-- A subquery for the rows of `source` as the keys' actions would leave them. `written` is the table or its partition.
CREATE OR REPLACE FUNCTION trueup.as_orphaned(relation regclass, written oid, source text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key pg_constraint;
    texts record;
    result text := source;
BEGIN
    FOR key IN SELECT * FROM trueup.orphaning_keys(written) LOOP
        texts := trueup.key_texts(key);
        SELECT format(
            '(WITH keys AS MATERIALIZED (SELECT DISTINCT %s AS key FROM %s AS s), '
            'gone AS MATERIALIZED (SELECT key FROM keys WHERE array_position(key, NULL) IS NULL AND trueup.is_gone(%L, key)) '
            'SELECT %s FROM %s AS s)',
            texts.value, source, texts.lookup,
            string_agg(CASE WHEN attname = ANY (trueup.columns_set_by(key)) THEN format(
                'CASE WHEN %s IN (TABLE gone) THEN %s ELSE s.%3$I END AS %3$I', texts.value,
                coalesce(CASE key.confdeltype WHEN 'd' THEN
                    '(' || coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) || ')::' || format_type(atttypid, -1)
                END, 'NULL'),
                attname
            ) ELSE format('s.%I', attname) END, ', ' ORDER BY attnum),
            result
        ) INTO result
        FROM pg_attribute JOIN pg_type AS y ON y.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped;
    END LOOP;
    -- Generated columns follow.
    RETURN (
        SELECT format('(SELECT %s FROM %s AS s)', string_agg(
            CASE attgenerated WHEN '' THEN '' ELSE pg_get_expr(adbin, adrelid) || ' AS ' END || quote_ident(attname),
            ', ' ORDER BY attnum
        ), result)
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
    );
END $$;

-- For a statement trigger: a query for the workspaces and parents that an update has added to, both as it is and with
-- its orphans left out. NULL if it can have none.
CREATE OR REPLACE FUNCTION trueup.grown_without_orphans(guard text, relation regclass) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM trueup.orphaning_keys(relation)) THEN
        RETURN NULL;
    END IF;
    RETURN format($query$
        SELECT workspace, array_agg(parent) FROM (
            SELECT workspace, parent FROM (
                SELECT r.workspace, r.parent, r.amount AS plain, r.amount AS adjusted FROM added AS s, %1$s(s.*) AS r
                UNION ALL
                SELECT r.workspace, r.parent, -r.amount, 0 FROM removed AS s, %1$s(s.*) AS r
                UNION ALL
                SELECT r.workspace, r.parent, 0, -r.amount FROM %2$s AS s, %1$s(s.*) AS r
            ) AS change
            GROUP BY 1, 2 HAVING sum(plain) > 0 AND sum(adjusted) > 0
        ) AS sums GROUP BY 1 ORDER BY 1
    $query$, format('trueup_limits.%I', guard || '_row'), trueup.as_orphaned(relation, relation, 'removed'));
END $$;

-- For a row trigger, whose row has left a total over the limit: that total without the statement's orphans, or NULL
-- if the row is one. An orphan that has changed partitions comes with no `was`, so those are found in the snapshot.
CREATE OR REPLACE FUNCTION trueup.total_without_orphans(
    guard text, written oid, was anyelement, workspace text, parent text, total numeric
) RETURNS numeric LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off AS $$
DECLARE
    relation regclass := coalesce(pg_partition_root(written), written);
    workspace_column text;
    source text;
    gained numeric;
BEGIN
    IF NOT trueup.statement_is('trueup.updating') OR NOT EXISTS (SELECT FROM trueup.orphaning_keys(written)) THEN
        RETURN total;
    END IF;
    workspace_column := (trueup.guard_arguments(format('trueup_limits.%I', guard)::regclass)).workspace_column;
    source := CASE
        WHEN NOT was IS NULL THEN '(SELECT ($3).*)'
        WHEN EXISTS (
            SELECT FROM trueup.orphaning_keys(written) AS key
            WHERE key.confdeltype = 'd' AND workspace_column = ANY (trueup.columns_set_by(key))
        ) THEN relation::text -- They may come from any workspace.
        ELSE format('(SELECT * FROM %s WHERE %I = %L)', relation, workspace_column, workspace)
    END;
    EXECUTE format($query$
        SELECT sum(amount) FROM (
            SELECT r.* FROM %2$s AS s, %1$s(s.*) AS r
            UNION ALL
            SELECT r.workspace, r.parent, -r.amount FROM %3$s AS s, %1$s(s.*) AS r
        ) AS change WHERE workspace = $1 AND parent IS NOT DISTINCT FROM $2
    $query$,
        format('trueup_limits.%I', guard || '_row'), trueup.as_orphaned(relation, written, source),
        trueup.as_orphaned(relation, NULL, source)
    ) INTO gained USING workspace, parent, was;
    RETURN CASE WHEN (gained > 0) IS NOT TRUE THEN total WHEN was IS NULL THEN total - gained END;
END $$;
