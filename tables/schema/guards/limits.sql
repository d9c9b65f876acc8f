-- Checking a limit, in the application's own transaction.
--
-- A guard belongs to whoever called for it, so trueup cannot replace one. What guards call must keep its shape:
-- take_limit, counted_by_all, as_count, refuse_growth, judge_statement, and what passes.sql and deletes.sql offer them.

CREATE OR REPLACE FUNCTION trueup.limit_of(workspace text, resource text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    limits jsonb := (trueup.resolved_now(workspace)).limits;
BEGIN
    IF (limits ? resource) IS NOT TRUE THEN
        RAISE EXCEPTION 'the plan catalogue has no resource %', quote_nullable(resource)
            USING ERRCODE = 'invalid_parameter_value', HINT = trueup.it_has(limits);
    END IF;
    RETURN limits ->> resource;
END $$;

-- Locks the workspace's resource until commit, and returns the limit. The lock is a write to trueup.guards, because
-- that also stops a REPEATABLE READ transaction whose snapshot is older than a rival's commit.
CREATE OR REPLACE FUNCTION trueup.take_limit(workspace text, resource text, even_unlimited boolean) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    allowed bigint;
    read_at timestamptz;
BEGIN
    PERFORM trueup.check_workspace_id(workspace);
    IF current_setting('trueup.may_be_suspended', true) = 'on' THEN
        IF EXISTS (SELECT FROM trueup.suspensions WHERE (transaction_id, began_at) = (pg_current_xact_id(), now())) THEN
            RETURN NULL;
        END IF;
    END IF;
    allowed := trueup.limit_of(workspace, resource);
    IF allowed IS NULL AND NOT even_unlimited THEN
        RETURN NULL;
    END IF;
    read_at := clock_timestamp();
    -- One write a transaction is enough, and many statements would otherwise each leave a version of the row.
    INSERT INTO trueup.guards AS g VALUES (workspace, take_limit.resource, pg_current_xact_id(), now())
    ON CONFLICT ON CONSTRAINT guards_pkey DO UPDATE SET written_by = excluded.written_by, written_at = now()
    WHERE (g.written_by, g.written_at) <> (excluded.written_by, now());
    -- After a wait, READ COMMITTED is to see a plan that changed meanwhile.
    RETURN CASE WHEN clock_timestamp() > read_at + '1 ms' THEN trueup.limit_of(workspace, resource) ELSE allowed END;
END $$;

-- The advisory lock that is shared by whoever counts a resource by its guards' functions, and held alone to drop one.
CREATE OR REPLACE FUNCTION trueup.counting_lock(resource text) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN hashtextextended('trueup guards ' || resource COLLATE "C", 0);

-- Waits for whoever is altering these tables, and holds nothing. The function that it calls is of no interest, but that
-- it opens a table without any right to it. Opening one also makes this session notice what has been dropped.
CREATE OR REPLACE FUNCTION trueup.wait_for_tables(tables regclass[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_relation_is_updatable(relation, false) FROM unnest(tables) AS relation;
END $$;

-- A query for the totals of workspace $1 and parents $2, or NULL if no guard is chosen. Pooled guards are added up.
-- The guards that it names stay until the transaction ends.
CREATE OR REPLACE FUNCTION trueup.totals_query(resource text, only_pooled boolean, only_guard text) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    chosen trueup.guard_counts[];
    tables regclass[];
BEGIN
    SELECT array_agg(c), array_agg(c.relation) INTO chosen, tables FROM trueup.guard_counts AS c
    WHERE function >= ($1 || '_0')::name COLLATE "C" AND function < ($1 || '_g')::name COLLATE "C" -- For the index.
        AND c.resource = $1 AND (pooled OR NOT only_pooled) AND (guard = only_guard COLLATE "C") IS NOT FALSE;
    IF chosen IS NULL THEN
        RETURN NULL;
    END IF;
    -- A guard is dropped under its table's lock and then this one. Waiting first keeps us out of that one's way.
    PERFORM trueup.wait_for_tables(tables), pg_advisory_xact_lock_shared(trueup.counting_lock(resource)),
        trueup.wait_for_tables(tables);
    RETURN (
        SELECT 'SELECT parent, sum(total) AS total FROM (' || string_agg(
            format('SELECT %L::text AS pool, * FROM trueup_limits.%I($1, $2)', CASE WHEN NOT pooled THEN guard END, function),
            ' UNION ALL '
        ) || ') AS counts GROUP BY pool, parent'
        -- The snapshot may be older than a drop, which this lookup is not.
        FROM unnest(chosen) WHERE to_regclass(format('trueup_limits.%I', guard)) IS NOT NULL
    );
END $$;

-- The most that a resource's guards count for a workspace, or NULL if it has none. With `per`, only these parents are
-- looked at, or all if that is NULL.
CREATE OR REPLACE FUNCTION trueup.counted_by_all(resource text, only_pooled boolean, workspace text, parents text[])
RETURNS numeric LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    totals text := trueup.totals_query(resource, only_pooled, NULL);
    most numeric;
BEGIN
    IF totals IS NOT NULL THEN
        EXECUTE format('SELECT coalesce(max(total), 0) FROM (%s) AS totals', totals) INTO most USING workspace, parents;
    END IF;
    RETURN most;
END $$;

-- For `usage`, which is to give its other rows when a guard cannot count. `trueup doctor` says why it cannot.
CREATE OR REPLACE FUNCTION trueup.limit_used(resource text, workspace text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN trueup.as_count(trueup.counted_by_all(resource, false, workspace, NULL));
EXCEPTION
    WHEN transaction_rollback OR lock_not_available OR insufficient_resources THEN
        RAISE; -- No fault of the guard's, and a retry may succeed.
    WHEN OTHERS THEN
        RETURN NULL;
END $$;

-- TU001, for limits and quotas. A payer whose plan has lapsed is not told to upgrade: the fault is not theirs.
CREATE OR REPLACE FUNCTION trueup.refuse(
    workspace text, resource text, allowed bigint, attempted bigint, more jsonb, advice text, problem text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    e trueup.entitlements := trueup.entitlement(workspace);
BEGIN
    RAISE EXCEPTION '%', coalesce(problem, format('the %s plan allows %s %s', e.effective_plan, allowed, resource)) USING
        ERRCODE = 'TU001',
        DETAIL = more || jsonb_build_object(
            'resource', resource, 'limit', allowed, 'plan', e.effective_plan, 'attempted', attempted, 'reason', e.reason
        ),
        HINT = CASE
            WHEN e.reason = 'stale' AND coalesce(more ->> 'bound', 'plan') = 'plan'
                THEN 'Its paid plan could not be confirmed with Stripe in time. Run `trueup status`.'
            ELSE advice
        END;
END $$;

CREATE OR REPLACE FUNCTION trueup.refuse_growth(workspace_id text, resource text, allowed bigint, attempted bigint)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM trueup.refuse(workspace_id, resource, allowed, attempted, '{}', 'Upgrade the workspace, or remove some first.', NULL);
END $$;

-- Whether this statement has updated, or deleted, a row of a guarded table: 'trueup.updating' or 'trueup.deleting'.
-- A role that only pretends so gains nothing but the room that a rival makes at that very moment.
CREATE OR REPLACE FUNCTION trueup.statement_is(setting text) RETURNS boolean
LANGUAGE sql STABLE RETURN (current_setting(setting, true) = (statement_timestamp() - now())::text) IS TRUE;

-- A guard's totals, or its pool's if `guard` is NULL. A guard's trigger is STABLE, so called from there this sees the
-- rows as they were before the statement.
CREATE OR REPLACE FUNCTION trueup.totals_before(guard text, resource text, workspace text, parents text[])
RETURNS TABLE (parent text, total numeric) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE coalesce(trueup.totals_query(resource, guard IS NULL, guard), 'SELECT NULL::text, 0.0')
    USING workspace, parents;
END $$;

-- Being VOLATILE, it takes a new snapshot.
CREATE OR REPLACE FUNCTION trueup.totals_now(guard text, resource text, workspace text, parents text[])
RETURNS TABLE (parent text, total numeric) LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RETURN QUERY SELECT * FROM trueup.totals_before(guard, resource, workspace, parents);
END $$;

-- Refuses a statement whose inserts, or whose updates, have added to a total that is over the limit, unless its other
-- writes took as much away. `guard` is NULL for a pool.
CREATE OR REPLACE FUNCTION trueup.judge_statement(
    guard text, resource text, workspace text, parents text[], allowed bigint, total numeric, operation text
) RETURNS void LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    attempted numeric := total;
BEGIN
    -- A table's updates have been set against each other already.
    IF trueup.statement_is('trueup.deleting')
        OR (trueup.statement_is('trueup.updating') AND (operation = 'INSERT' OR guard IS NULL))
    THEN
        SELECT max(after) INTO attempted FROM (
            SELECT sum(t.after) AS after FROM (
                SELECT n.parent, n.total AS after, 0 AS before FROM trueup.totals_now(guard, resource, workspace, parents) AS n
                UNION ALL
                SELECT b.parent, 0, b.total FROM trueup.totals_before(guard, resource, workspace, parents) AS b
            ) AS t
            GROUP BY t.parent HAVING sum(t.after) > greatest(allowed, sum(t.before))
        ) AS grown;
    END IF;
    IF attempted IS NOT NULL THEN
        PERFORM trueup.refuse_growth(workspace, resource, allowed, trueup.as_count(attempted));
    END IF;
END $$;
